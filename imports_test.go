package kubeboot_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/kubeboot/kubeboot"

// layers lists the top folders. Each may use only those before it, directly or
// through internal packages.
var layers = slices.Concat(
	[]string{"endpoint", "release", "store", "upsert"},
	[]string{"pki", "token", "staticpod", "wait", "kubeconfig", "discovery", "etcd"},
	[]string{"dryrun", "secretstore", "selfhosted", "certshare", "addon", "balancer", "cri", "kubelet", "controlplane", "preflight", "diagnose"},
	[]string{"kubeadmconfig", "serving", "rotation"},
	[]string{"cluster"},
	[]string{"clustertest", "examples", "e2e"},
)

// pkg is a package as "go list" describes it, without its tests.
type pkg struct {
	ImportPath    string
	Imports, Deps []string
}

// folder returns the top folder of one of the module's packages, or else "".
func folder(importPath string) string {
	rest, ours := strings.CutPrefix(importPath, module+"/")
	if !ours {
		return ""
	}
	top, _, _ := strings.Cut(rest, "/")
	return top
}

func within(importPath string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(importPath+"/", root+"/") })
}

func goCommand(t *testing.T, goos string, args ...string) *json.Decoder {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Env, command.Stderr = append(os.Environ(), "GOOS="+goos), &stderr
	output, err := command.Output()
	require.NoError(t, err, "go %s: %s", args, &stderr)
	return json.NewDecoder(bytes.NewReader(output))
}

// packages lists the module once for each system, since files differ between them.
func packages(t *testing.T) []pkg {
	t.Helper()
	var all []pkg
	for _, goos := range []string{"linux", "darwin", "windows"} {
		for list := goCommand(t, goos, "list", "-json=ImportPath,Imports,Deps", "./..."); list.More(); {
			var p pkg
			require.NoError(t, list.Decode(&p))
			all = append(all, p)
		}
	}
	require.True(t, slices.ContainsFunc(all, func(p pkg) bool { return folder(p.ImportPath) == "pki" }))
	return all
}

// refuse fails if p depends on a package under one of the roots.
func refuse(t *testing.T, p pkg, roots ...string) {
	t.Helper()
	if i := slices.IndexFunc(p.Deps, func(dep string) bool { return within(dep, roots...) }); i >= 0 {
		t.Errorf("%s links %s", p.ImportPath, p.Deps[i])
	}
}

func TestImports(t *testing.T) {
	all := packages(t)
	each := func(rule string, check func(t *testing.T, p pkg, top string)) {
		t.Run(rule, func(t *testing.T) {
			for _, p := range all {
				check(t, p, folder(p.ImportPath))
			}
		})
	}

	each("point only to earlier layers", func(t *testing.T, p pkg, top string) {
		if top == "" || top == "internal" {
			return
		}
		rank := slices.Index(layers, top)
		require.GreaterOrEqual(t, rank, 0, "give %s a place among the layers", top)
		for _, later := range layers[rank+1:] {
			refuse(t, p, module+"/"+later)
		}
	})
	each("keep API types out of the lightest packages", func(t *testing.T, p pkg, top string) {
		if slices.Contains([]string{"endpoint", "release", "store", "pki"}, top) {
			refuse(t, p, "k8s.io/api", "k8s.io/apimachinery/pkg/apis")
		}
	})
	each("keep the clientset out of kubeconfig and staticpod", func(t *testing.T, p pkg, top string) {
		if top == "kubeconfig" || top == "staticpod" {
			refuse(t, p, "k8s.io/client-go/kubernetes")
		}
	})
	each("link gRPC only to speak to etcd or the runtime", func(t *testing.T, p pkg, top string) {
		speakers := []string{"etcd", "cri", "preflight", "diagnose", "cluster", "examples", "e2e"}
		if !slices.Contains(speakers, top) {
			refuse(t, p, "google.golang.org/grpc")
		}
	})
	each("keep test helpers out of the library", func(t *testing.T, p pkg, top string) {
		if top != "examples" && top != "e2e" && !strings.HasSuffix(p.ImportPath, "test") {
			refuse(t, p, "testing", "github.com/stretchr/testify", module+"/internal/faultytest", module+"/internal/secrettest")
		}
	})
	each("keep examples on the public API", func(t *testing.T, p pkg, top string) {
		if top == "examples" {
			refuse(t, pkg{ImportPath: p.ImportPath, Deps: p.Imports}, module+"/internal")
		}
	})
}

func TestTheModuleNeedsNoReplaceAndNoHeavyModule(t *testing.T) {
	var file struct {
		Require []struct{ Path string }
		Replace []any
	}
	require.NoError(t, goCommand(t, "linux", "mod", "edit", "-json").Decode(&file))
	assert.Empty(t, file.Replace)
	require.NotEmpty(t, file.Require)
	for _, required := range file.Require {
		assert.False(t, within(required.Path, "k8s.io/kubernetes", "go.etcd.io/etcd/server", "sigs.k8s.io/controller-runtime"), required.Path)
	}
}
