package clustertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/release"
)

// DefaultVersion is the Kubernetes release that runs unless another is asked for.
const DefaultVersion = "v1.34.3"

// ErrMissingProgram is matched by every error about a program that was neither
// found nor installed.
var ErrMissingProgram = errors.New("missing program")

const etcdProgram = "etcd"

func controlPlanePrograms() []string {
	return []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl"}
}

func nodePrograms() []string { return []string{"kubelet", "kube-proxy"} }

// ProgramOptions says which programs [FindPrograms] finds, and where.
type ProgramOptions struct {
	// Version is the Kubernetes release. The default is [DefaultVersion].
	Version release.Version
	// Names are the programs that are needed. The default is all of etcd,
	// kube-apiserver, kube-controller-manager, kube-scheduler, kubeadm and kubectl.
	// It may also name kubelet and kube-proxy.
	Names []string
	// Dir is a folder that holds the programs. With it, nothing is installed.
	Dir string
	// CacheDir is where programs are installed. The default is "kubeboot" in
	// [os.UserCacheDir].
	CacheDir string
	// KubernetesURL and EtcdURL name mirrors of the official downloads. The
	// defaults are https://dl.k8s.io/release and
	// https://github.com/etcd-io/etcd/releases/download.
	KubernetesURL, EtcdURL string
	// OnProgress is told what is being installed, and how long that takes. It is
	// not called when everything is there already.
	OnProgress func(message string)
}

// Programs are the executables of one Kubernetes release and its etcd.
type Programs struct {
	// Version is the Kubernetes release that was asked for.
	Version release.Version

	paths map[string]string
}

// Path returns the absolute path of a program such as "etcd" or "kubectl", or
// "" if it was not asked for.
func (p Programs) Path(name string) string { return p.paths[name] }

// FindPrograms finds the programs in opts.Dir, or else in the user's cache,
// installing them there on first use.
//
// Kubernetes comes from the first source that has it: conda-forge, if micromamba
// is on the PATH; the official downloads, checked against their published SHA-256
// sums; or a build of its Go module, which takes about 7 minutes on two cores.
// etcd is downloaded or built too. Any number of processes may call it at once:
// one installs, and the others wait.
func FindPrograms(ctx context.Context, opts ProgramOptions) (Programs, error) {
	version := versionOrDefault(opts.Version)
	if err := version.Validate(); err != nil {
		return Programs{}, err
	}
	names := opts.Names
	if len(names) == 0 {
		names = append(controlPlanePrograms(), etcdProgram)
	}
	known := slices.Concat([]string{etcdProgram}, controlPlanePrograms(), nodePrograms())
	for _, name := range names {
		if opts.Dir == "" && !slices.Contains(known, name) {
			return Programs{}, fmt.Errorf("%w: cannot install %q, only %s", ErrMissingProgram, name, strings.Join(known, ", "))
		}
	}
	programs := Programs{Version: version, paths: map[string]string{}}
	for _, name := range names {
		dir, err := folderOf(ctx, name, names, version, opts)
		if err != nil {
			return Programs{}, err
		}
		if programs.paths[name], err = filepath.Abs(filepath.Join(dir, name)); err != nil {
			return Programs{}, err
		}
	}
	if err := programs.check(); err != nil {
		return Programs{}, err
	}
	return programs, nil
}

// folderOf takes all the names, so that one build makes every program.
func folderOf(ctx context.Context, name string, names []string, version release.Version, opts ProgramOptions) (string, error) {
	switch {
	case opts.Dir != "":
		return opts.Dir, nil
	case name == etcdProgram:
		return etcdBundle(version, opts).ensure(ctx, opts)
	}
	return kubernetesBundle(version, names, opts).ensure(ctx, opts)
}

func (p Programs) check() error {
	var missing []string
	var dir string
	for _, name := range slices.Sorted(maps.Keys(p.paths)) {
		if !isProgram(p.paths[name]) {
			missing, dir = append(missing, name), filepath.Dir(p.paths[name])
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s has no executable %s: put those for Kubernetes %s there, or name no folder to have them installed",
		ErrMissingProgram, dir, strings.Join(missing, ", "), p.Version)
}

func versionOrDefault(version release.Version) release.Version {
	if version.IsZero() {
		return release.MustParse(DefaultVersion)
	}
	return version
}

func (o ProgramOptions) cacheDir() (string, error) {
	if o.CacheDir != "" {
		return filepath.Abs(o.CacheDir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder to install programs into: %w", err)
	}
	return filepath.Join(dir, "kubeboot"), nil
}

func (o ProgramOptions) say(format string, args ...any) {
	if o.OnProgress != nil {
		o.OnProgress(fmt.Sprintf(format, args...))
	}
}
