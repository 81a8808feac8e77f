package preflight_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/store"
)

// node is a machine in memory that passes every check until a test spoils it.
type node struct {
	cri.Runtime
	preflight.Options
	files    map[string]string
	env      map[string]string
	commands map[string]string // those that succeed, by program and first argument
	uid      int
	hostname string
	lacks    string
	taken    []string
	status   cri.Status
	down     error
}

func newNode() *node {
	return &node{
		hostname: "NODE-1",
		env:      map[string]string{},
		commands: map[string]string{"kubelet --version": "Kubernetes v1.34.3-eks-1\n", "systemctl is-enabled": "enabled\n"},
		status:   cri.Status{Name: "containerd", Ready: true, CgroupDriver: cri.CgroupSystemd, SandboxImage: "pause:3.10"},
		files: map[string]string{
			"/proc/stat":                        "cpu 1\ncpu0 1\ncpu1 1\nintr 5\n",
			"/proc/meminfo":                     "MemTotal: 4000000 kB\n",
			"/proc/swaps":                       "Filename Type Size Used Priority\n",
			"/proc/sys/net/ipv4/ip_forward":     "1\n",
			"/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
		},
	}
}

func (n *node) Status(context.Context) (cri.Status, error) { return n.status, n.down }

type freePort struct{ net.Listener }

func (freePort) Close() error { return nil }

func (n *node) machine(t testing.TB) preflight.Machine {
	files := new(store.Memory)
	for name, content := range n.files {
		require.NoError(t, files.Write(t.Context(), name, []byte(content), store.Public))
	}
	return preflight.Machine{
		Files:    files,
		EUID:     func() int { return n.uid },
		Hostname: func() (string, error) { return n.hostname, nil },
		Getenv:   func(name string) string { return n.env[name] },
		LookPath: func(program string) (string, error) {
			if program == n.lacks {
				return "", exec.ErrNotFound
			}
			return "/bin/" + program, nil
		},
		Run: func(_ context.Context, program string, args ...string) ([]byte, error) {
			if output, ok := n.commands[program+" "+args[0]]; ok {
				return []byte(output), nil
			}
			return nil, errors.New("exit status 1")
		},
		Listen: func(_ context.Context, _, address string) (net.Listener, error) {
			if slices.Contains(n.taken, address) {
				return nil, errors.New("address already in use")
			}
			return freePort{}, nil
		},
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			if host != "node-1" {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
		},
	}
}

// registry is a runtime that only holds and pulls images.
type registry struct {
	cri.Runtime
	present []string
	pull    func(ctx context.Context, image string) error

	mu    sync.Mutex
	asked []string
}

func (r *registry) HasImage(_ context.Context, image string) (bool, error) {
	return slices.Contains(r.present, image), nil
}

func (r *registry) PullImage(ctx context.Context, image string) error {
	r.mu.Lock()
	r.asked = append(r.asked, image)
	r.mu.Unlock()
	if r.pull == nil {
		return nil
	}
	return r.pull(ctx, image)
}

func TestLocalTailReadsTheEndOfALargeFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.WriteFile(file, append(make([]byte, 5<<20), "last words"...), 0o600))
	end, err := preflight.Local().Tail(t.Context(), file, 5)
	require.NoError(t, err)
	assert.Equal(t, "words", string(end))
}

func TestLocalSeesAPortTakenOnLoopbackAlone(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	port := uint16(listener.Addr().(*net.TCPAddr).Port)
	assert.ErrorContains(t, preflight.Port(preflight.Local(), port).Run(t.Context()), "is not free")
}

func TestFindReadsARunningProgramsFlags(t *testing.T) {
	n := newNode()
	n.files["/proc/3/cmdline"] = "tail\x00kubelet\x00"
	n.files["/proc/4/cmdline"] = ""
	n.files["/proc/5/cmdline"] = "kubelet\x00--version\x00"
	n.files["/proc/7/cmdline"] = "/usr/bin/kubelet\x00--v=1\x00--config\x00/a b\x00--v=2\x00"
	process, running := n.machine(t).Find(t.Context(), "kubelet")
	require.True(t, running)
	assert.Equal(t, []string{"7", "2", "/a b", ""}, []string{process.PID, process.Flag("v"), process.Flag("config"), process.Flag("con")})
}
