package clustertest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/release"
)

const (
	etcdModule       = "go.etcd.io/etcd/server/v3"
	kubernetesModule = "k8s.io/kubernetes"
)

func buildEtcd(ctx context.Context, version, prefix string) error {
	module, err := newBuildModule(ctx, prefix)
	if err != nil {
		return err
	}
	if _, err := module.run(ctx, "mod", "edit", "-require", etcdModule+"@"+version); err != nil {
		return err
	}
	return module.build(ctx, filepath.Join("bin", etcdProgram), nil, etcdModule)
}

func buildKubernetes(ctx context.Context, version release.Version, prefix string, programs []string) error {
	module, err := newBuildModule(ctx, prefix)
	if err != nil {
		return err
	}
	if err := module.requireKubernetes(ctx, version); err != nil {
		return err
	}
	// Without these, the programs take themselves for v0.0.0.
	var variables []string
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		variables = append(variables, pkg+".gitVersion="+version.String(), pkg+".gitMajor=1",
			fmt.Sprint(pkg, ".gitMinor=", version.Minor()), pkg+".gitTreeState=clean")
	}
	var packages []string
	for _, name := range programs {
		packages = append(packages, kubernetesModule+"/cmd/"+name)
	}
	return module.build(ctx, "bin/", variables, packages...)
}

// buildModule is the folder of a module that only requires the one to be built.
// "go install" would refuse both etcd and Kubernetes for their replace lines.
type buildModule string

func newBuildModule(ctx context.Context, dir string) (buildModule, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	_, err := buildModule(dir).run(ctx, "mod", "init", "programs")
	return buildModule(dir), err
}

// requireKubernetes requires Kubernetes 1.N.P. That asks for the libraries in its
// own tree at v0.0.0, so they are replaced with their published releases v0.N.P.
func (m buildModule) requireKubernetes(ctx context.Context, version release.Version) error {
	wanted := kubernetesModule + "@" + version.String()
	// "go list" names the go.mod only once it is in the cache.
	if _, err := m.run(ctx, "mod", "download", wanted); err != nil {
		return err
	}
	file, err := m.run(ctx, "list", "-m", "-f", "{{.GoMod}}", wanted)
	if err != nil {
		return err
	}
	described, err := m.run(ctx, "mod", "edit", "-json", string(bytes.TrimSpace(file)))
	if err != nil {
		return err
	}
	var goMod struct {
		Require []struct{ Path, Version string }
	}
	if err := json.Unmarshal(described, &goMod); err != nil {
		return fmt.Errorf("read the go.mod of %s: %w", kubernetesModule, err)
	}
	edit := []string{"mod", "edit", "-require", wanted}
	for _, library := range goMod.Require {
		if library.Version == "v0.0.0" {
			edit = append(edit, "-replace", library.Path+"="+library.Path+"@v0."+strings.TrimPrefix(version.String(), "v1."))
		}
	}
	_, err = m.run(ctx, edit...)
	return err
}

// build leaves out debugging information, which saves time and disk. variables
// are set by the linker, and read "package.name=value".
func (m buildModule) build(ctx context.Context, output string, variables []string, packages ...string) error {
	link := strings.Join(append([]string{"-s -w"}, variables...), " -X ")
	_, err := m.run(ctx, append([]string{"build", "-mod=mod", "-gcflags=all=-dwarf=false", "-ldflags", link, "-o", output}, packages...)...)
	return err
}

// run runs the go command, and returns its standard output.
func (m buildModule) run(ctx context.Context, args ...string) ([]byte, error) {
	var output bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stdout = string(m), &output
	cmd.Env = slices.Concat(
		[]string{"GOGC=400"}, // speeds up the compiler; a value of the user's comes later and wins
		cmd.Environ(),
		[]string{"CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false", "GOOS=" + runtime.GOOS, "GOARCH=" + runtime.GOARCH},
		[]string{"GOTMPDIR=" + string(m)}, // a build that is killed leaves nothing elsewhere
	)
	err := runTool(ctx, cmd)
	return output.Bytes(), err
}
