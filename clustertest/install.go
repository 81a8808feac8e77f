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

const lockPoll = 50 * time.Millisecond

// bundle is the programs of one release, which share a folder of the cache.
type bundle struct {
	name, version string
	// needed must be installed. optional are kept if a source brings them too.
	needed, optional []string
	// sources are tried in order.
	sources []source
}

type source struct {
	from, cost string
	// fill makes the folder prefix, with at least these programs in prefix/bin.
	fill func(ctx context.Context, prefix string, programs []string) error
}

// kubernetesBundle covers the names that are Kubernetes' programs. Those of the
// control plane come as a group, so that a later call does not wait for more.
func kubernetesBundle(version release.Version, names []string, opts ProgramOptions) bundle {
	b := bundle{name: "kubernetes", version: version.String()}
	for _, group := range [][]string{controlPlanePrograms(), nodePrograms()} {
		if slices.ContainsFunc(names, func(name string) bool { return slices.Contains(group, name) }) {
			b.needed = append(b.needed, group...)
		} else {
			b.optional = append(b.optional, group...)
		}
	}
	if hasMicromamba() {
		b.sources = append(b.sources, source{"conda-forge, with micromamba", "about a minute", func(ctx context.Context, prefix string, _ []string) error {
			number := strings.TrimPrefix(b.version, "v")
			return runTool(ctx, exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
				"--override-channels", "-c", "conda-forge", "kubernetes-server="+number, "kubernetes-client="+number))
		}})
	}
	base := cmp.Or(opts.KubernetesURL, "https://dl.k8s.io/release")
	b.sources = append(b.sources,
		source{base, "about 400 MB, a minute or two", func(ctx context.Context, prefix string, programs []string) error {
			return downloadKubernetes(ctx, base, b.version, filepath.Join(prefix, "bin"), programs)
		}},
		source{"its Go module", "about 7 minutes to build on two cores, and 4 GB in Go's caches", func(ctx context.Context, prefix string, programs []string) error {
			return buildKubernetes(ctx, version, prefix, programs)
		}})
	return b
}

func etcdBundle(version release.Version, opts ProgramOptions) bundle {
	base := cmp.Or(opts.EtcdURL, "https://github.com/etcd-io/etcd/releases/download")
	b := bundle{name: etcdProgram, version: etcdVersion(version), needed: []string{etcdProgram}}
	b.sources = []source{
		{base, "about 25 MB, a few seconds", func(ctx context.Context, prefix string, _ []string) error {
			return downloadEtcd(ctx, base, b.version, filepath.Join(prefix, "bin"))
		}},
		{"its Go module", "one to three minutes to build", func(ctx context.Context, prefix string, _ []string) error {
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

func hasMicromamba() bool { return isProgram("micromamba") }

// ensure returns the folder that holds the bundle's programs, and installs
// those that it lacks.
func (b bundle) ensure(ctx context.Context, opts ProgramOptions) (string, error) {
	cache, err := opts.cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, strings.Join([]string{b.name, b.version, runtime.GOOS, runtime.GOARCH}, "-"))
	bin := filepath.Join(prefix, "bin")
	if len(missingIn(bin, b.needed)) == 0 {
		return bin, nil
	}
	lock, err := b.lock(ctx, prefix+".lock", opts)
	if err != nil {
		return "", fmt.Errorf("install %s %s: %w", b.name, b.version, err)
	}
	defer lock.Close()
	if len(missingIn(bin, b.needed)) == 0 {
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
	return "", fmt.Errorf("%w: could not install %s %s; check the network, install Go, or name a folder that holds %s:\n%w",
		ErrMissingProgram, b.name, b.version, strings.Join(b.needed, ", "), errors.Join(failures...))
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

// install fills a folder of its own and then renames each program into place,
// so a program that was cut short is never used, and one in use is left alone.
func (b bundle) install(ctx context.Context, source source, prefix string) error {
	staged := prefix + ".partial"
	from, to := filepath.Join(staged, "bin"), filepath.Join(prefix, "bin")
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	wanted := missingIn(to, b.needed)
	if err := source.fill(ctx, staged, wanted); err != nil {
		return err
	}
	if missing := missingIn(from, wanted); len(missing) > 0 {
		return fmt.Errorf("it has no executable %s", strings.Join(missing, ", "))
	}
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, name := range append(missingIn(to, b.optional), wanted...) {
		if !isProgram(filepath.Join(from, name)) {
			continue
		}
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func missingIn(dir string, programs []string) []string {
	return slices.DeleteFunc(slices.Clone(programs), func(name string) bool { return isProgram(filepath.Join(dir, name)) })
}

func isProgram(file string) bool {
	_, err := exec.LookPath(file)
	return err == nil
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
