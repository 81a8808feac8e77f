// Package lab gives tests real Kubernetes nodes on one Linux machine. Each node
// has its own systemd, containerd, kubelet, disk and network, and stock kubeadm
// runs in it unchanged. README.md says what the machine needs.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
)

// DefaultVersion is the release that tests run unless they name another.
const DefaultVersion = "1.37.2"

// IgnoredChecks are the preflight checks that judge the host, whose kernel nodes share.
const IgnoredChecks = "--ignore-preflight-errors=SystemVerification,Swap"

// ShellImage is for a test's own pods. It holds /busybox.
const ShellImage = "docker.io/library/busybox:lab"

// Versions returns the releases to run on nodes, oldest first: each supported
// minor with the build tag soak, and otherwise the oldest and the newest.
func Versions() (versions []string) {
	all := releasetest.All()
	if len(releasetest.Chosen()) < len(all) {
		all = []release.Version{all[0], all[len(all)-1]}
	}
	for _, version := range all {
		versions = append(versions, strings.TrimPrefix(version.String(), "v"))
	}
	return versions
}

// Lab is the one lab of this machine, held by one test.
type Lab struct {
	t       testing.TB
	Version string
	// PodFamilies gives the pods of nodes booted from now on their addresses:
	// "4" (the default) from 10.244.0.0/16, "6" from fd00:244::/56, or "46".
	PodFamilies string
	// Containerd is the runtime of nodes booted from now on: "2" (the default), or "1" for Debian's 1.6.
	Containerd string
}

var (
	// machineLock is held until the process ends, so that a run is not made to
	// queue behind another before each of its tests.
	machineLock = sync.OnceValues(func() (*flock.Flock, error) {
		lock := flock.New(filepath.Join(home(), "lock"))
		return lock, errors.Join(os.MkdirAll(home(), 0o755), lock.Lock())
	})
	inUse sync.Mutex
)

// New waits for the lab to be free and holds it, empty, until the test ends.
// Nodes boot with the given release; "" is [DefaultVersion].
func New(t testing.TB, version string) *Lab {
	t.Helper()
	l := &Lab{t: t, Version: cmp.Or(version, DefaultVersion)}
	l.must("check")
	_, err := machineLock()
	require.NoError(t, err)
	inUse.Lock()
	t.Cleanup(func() {
		defer inUse.Unlock()
		l.must("down")
	})
	l.must("down")
	l.must("setup")
	return l
}

// Up boots nodes together and returns them in order. Node n is called "node<n>".
//
// A node has a runtime and the kubelet's package. It gets kubeadm's package
// only when a test runs kubeadm on it, or calls [Node.InstallKubeadm].
func (l *Lab) Up(numbers ...int) []*Node {
	l.t.Helper()
	l.must("network")
	var group errgroup.Group
	nodes := make([]*Node, len(numbers))
	for i, n := range numbers {
		nodes[i] = l.node(n)
		group.Go(func() error { return l.run("up", strconv.Itoa(n)) })
	}
	require.NoError(l.t, group.Wait())
	return nodes
}

// VM boots an emulated machine on cloud-init's user data, with programs of the
// host's in its /usr/local/bin. It shares no folder, and commands reach it through SSH.
func (l *Lab) VM(number int, userDataFile string, programs ...string) *Node {
	l.t.Helper()
	l.must(append([]string{"vm", strconv.Itoa(number), userDataFile}, programs...)...)
	return l.node(number)
}

func (l *Lab) node(n int) *Node {
	return &Node{
		t: l.t, lab: l, number: strconv.Itoa(n),
		Name: fmt.Sprint("node", n), IPv4: fmt.Sprint("198.18.0.", n), IPv6: fmt.Sprint("fd00:18::", n),
	}
}

func (l *Lab) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(sourceDir(), "lab"), args...)
	cmd.Env = append(os.Environ(), "K8S="+l.Version, "LAB_HOME="+home(), "POD_FAMILIES="+l.PodFamilies, "CONTAINERD="+l.Containerd, "KUBEADM=no")
	cmd.WaitDelay = time.Second
	return cmd
}

func (l *Lab) run(args ...string) error {
	// Not the test's context, which has ended by the time the lab is torn down.
	if out, err := l.command(context.Background(), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("lab %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

func (l *Lab) must(args ...string) {
	l.t.Helper()
	require.NoError(l.t, l.run(args...))
}

// Build compiles a program of this module, such as "examples/installer", and
// returns a path at which every node sees it.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	// Tests may run from several checkouts, and a program that is up to date is not linked again.
	root := filepath.Join(sourceDir(), "..", "..")
	program := filepath.Join(home(), "programs", root, filepath.Base(pkg))
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./"+pkg)
	build.Dir = root
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

func home() string { return cmp.Or(os.Getenv("LAB_HOME"), "/var/tmp/k8s-lab") }

func sourceDir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(file)
}
