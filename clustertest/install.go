package clustertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/release"
)

const (
	etcdModule = "go.etcd.io/etcd/server/v3"
	lockPoll   = 50 * time.Millisecond
)

// bundle is programs that are installed together, into one folder of the cache.
type bundle struct {
	name, version string
	programs      []string
	// sources are tried in order.
	sources []source
	// remedy says what to install if every source fails.
	remedy string
}

type source struct {
	from, cost string
	// fill makes the folder prefix, with the programs in prefix/bin.
	fill func(ctx context.Context, prefix string) error
}

func kubernetesBundle(version release.Version, opts ProgramOptions) bundle {
	base := cmp.Or(opts.KubernetesURL, "https://dl.k8s.io/release")
	b := bundle{name: "kubernetes", version: version.String(), programs: kubernetesPrograms(), remedy: "micromamba"}
	if hasMicromamba() {
		b.sources = append(b.sources, source{"conda-forge, with micromamba", "about a minute", func(ctx context.Context, prefix string) error {
			number := strings.TrimPrefix(b.version, "v")
			return runTool(ctx, exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
				"--override-channels", "-c", "conda-forge", "kubernetes-server="+number, "kubernetes-client="+number))
		}})
	}
	b.sources = append(b.sources, source{base, "about 400 MB, a minute or two", func(ctx context.Context, prefix string) error {
		return downloadKubernetes(ctx, base, b.version, filepath.Join(prefix, "bin"))
	}})
	return b
}

func etcdBundle(version release.Version, opts ProgramOptions) bundle {
	base := cmp.Or(opts.EtcdURL, "https://github.com/etcd-io/etcd/releases/download")
	b := bundle{name: etcdProgram, version: etcdVersion(version), programs: []string{etcdProgram}, remedy: "Go"}
	b.sources = []source{
		{base, "about 25 MB, a few seconds", func(ctx context.Context, prefix string) error {
			return downloadEtcd(ctx, base, b.version, filepath.Join(prefix, "bin"))
		}},
		{"its Go module", "one to three minutes to build", func(ctx context.Context, prefix string) error {
			return buildEtcd(ctx, b.version, prefix)
		}},
	}
	// Where package managers are in use, direct downloads are often blocked.
	if hasMicromamba() {
		slices.Reverse(b.sources)
	}
	return b
}

// etcdVersion picks one patch release for each etcd minor, so that Kubernetes
// releases share an installation.
func etcdVersion(version release.Version) string {
	switch tag := version.EtcdTag(); {
	case strings.HasPrefix(tag, "3.5."):
		return "v3.5.36"
	case strings.HasPrefix(tag, "3.6."):
		return "v3.6.17"
	}
	return "v3.7.4"
}

func hasMicromamba() bool {
	_, err := exec.LookPath("micromamba")
	return err == nil
}

// ensure returns the folder that holds the bundle's programs. The folder gets
// its name last, so an installation that was cut short is never used.
func (b bundle) ensure(ctx context.Context, opts ProgramOptions) (string, error) {
	cache, err := opts.cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, strings.Join([]string{b.name, b.version, runtime.GOOS, runtime.GOARCH}, "-"))
	bin := filepath.Join(prefix, "bin")
	if b.check(prefix) == nil {
		return bin, nil
	}
	lock, err := b.lock(ctx, prefix+".lock", opts)
	if err != nil {
		return "", fmt.Errorf("install %s %s: %w", b.name, b.version, err)
	}
	defer lock.Close()
	if b.check(prefix) == nil {
		return bin, nil
	}
	var failures []error
	for _, source := range b.sources {
		opts.say("installing %s %s from %s into %s (once only: %s)", b.name, b.version, source.from, cache, source.cost)
		start := time.Now()
		err := b.install(ctx, source, prefix)
		if err == nil {
			opts.say("installed %s %s in %s", b.name, b.version, time.Since(start).Round(time.Second))
			return bin, nil
		}
		if ctx.Err() != nil {
			return "", fmt.Errorf("install %s %s: %w", b.name, b.version, retry.Ended(ctx))
		}
		failures = append(failures, fmt.Errorf("from %s: %w", source.from, err))
	}
	return "", fmt.Errorf("%w: could not install %s %s; check the network, install %s, or name a folder that holds %s:\n%w",
		ErrMissingProgram, b.name, b.version, b.remedy, strings.Join(b.programs, ", "), errors.Join(failures...))
}

func (b bundle) lock(ctx context.Context, file string, opts ProgramOptions) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(file)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		opts.say("waiting for another process to install %s %s", b.name, b.version)
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	return lock, err
}

func (b bundle) install(ctx context.Context, source source, prefix string) error {
	staged := prefix + ".partial"
	if err := errors.Join(os.RemoveAll(staged), os.RemoveAll(prefix)); err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	if err := source.fill(ctx, staged); err != nil {
		return err
	}
	if err := b.check(staged); err != nil {
		return err
	}
	return os.Rename(staged, prefix)
}

func (b bundle) check(prefix string) error {
	for _, name := range b.programs {
		if _, err := exec.LookPath(filepath.Join(prefix, "bin", name)); err != nil {
			return err
		}
	}
	return nil
}

// buildEtcd builds inside a module of its own, because "go install" refuses
// etcd's module for its replace lines.
func buildEtcd(ctx context.Context, version, prefix string) error {
	if err := os.MkdirAll(prefix, 0o755); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"mod", "init", "etcd"},
		{"get", "-tool", etcdModule + "@" + version},
		{"build", "-o", filepath.Join("bin", etcdProgram), etcdModule},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir = prefix
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
		if err := runTool(ctx, cmd); err != nil {
			return err
		}
	}
	return nil
}

func runTool(ctx context.Context, cmd *exec.Cmd) error {
	process, err := startProcess(ctx, cmd, nil)
	if err != nil {
		return err
	}
	<-process.Done()
	if !cmd.ProcessState.Success() {
		return process.Err()
	}
	return nil
}
