//go:build linux && (amd64 || arm64)

package secretstore_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/selfhosted"
)

// forbidFileWrites has the kernel end this process at its first attempt to
// change a file. That needs no root, and unlike a read-only mount it also
// catches an attempt whose error is ignored.
func forbidFileWrites(t *testing.T) {
	const (
		load, equals, hasBits, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET, unix.BPF_RET
		thirdArgument                 = 32
	)
	trap := unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_TRAP}
	filter := []unix.SockFilter{{Code: load}}
	for _, call := range []uint32{
		unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
		unix.SYS_TRUNCATE, unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_OPENAT2,
	} {
		filter = append(filter, unix.SockFilter{Code: equals, K: call, Jf: 1}, trap)
	}
	filter = append(filter,
		unix.SockFilter{Code: equals, K: unix.SYS_OPENAT, Jf: 3},
		unix.SockFilter{Code: load, K: thirdArgument},
		unix.SockFilter{Code: hasBits, K: unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC, Jf: 1}, trap,
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	)
	runtime.LockOSThread()
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	require.Zero(t, errno, "this test needs a kernel with seccomp filters")
	require.Zero(t, thread)
}

const clusters = 32

// manyClusters makes each cluster with two replicas, and then renews it.
func manyClusters(t *testing.T, file, namespace string) {
	client := must(kubernetes.NewForConfig(must(must(kubeconfig.LoadFile(t.Context(), file)).REST())))
	var all sync.WaitGroup
	for i := range clusters {
		all.Go(func() {
			layout := []func(string) secretstore.Layout{secretstore.ClusterAPI, secretstore.OneSecret}[i%2](fmt.Sprint("tenant", i))
			reconcile := func(tn tenant) {
				_, err := tn.reconcile(t.Context(), must(secretstore.New(client, namespace, layout, secretstore.Options{})))
				assert.NoError(t, err)
			}
			var replicas sync.WaitGroup
			for range 2 {
				replicas.Go(func() { reconcile(quick) })
			}
			replicas.Wait()
			reconcile(quick.after(340 * day))
			host(t, client, namespace, fmt.Sprint("hosted", i))
		})
	}
	all.Wait()
}

// host takes a self-hosted control plane as far as it goes with no kubelet.
func host(t *testing.T, client kubernetes.Interface, namespace, name string) {
	opts := selfhosted.Options{Name: name, Namespace: namespace, Endpoint: endpoint.MustParse("192.0.2.1:6443")}
	opts.Components.Version, opts.Certificates.KeyType = release.Newest(), pki.ECDSAP256
	secrets := must(secretstore.New(client, namespace, secretstore.ClusterAPI(name), secretstore.Options{}))
	_, credentialsErr := selfhosted.EnsureCredentials(t.Context(), secrets, opts)
	progress, err := selfhosted.Ensure(t.Context(), client, secrets, opts)
	assert.NoError(t, errors.Join(credentialsErr, err))
	assert.NotEmpty(t, progress.Changes)
}

func TestManyClustersAtOnceTouchNoFile(t *testing.T) {
	if namespace := os.Getenv("CONFINED_NAMESPACE"); namespace != "" {
		forbidFileWrites(t)
		if file := os.Getenv("CONFINED_WRITE"); file != "" {
			_ = os.WriteFile(file, nil, 0o600)
		}
		if manyClusters(t, os.Getenv("CONFINED_KUBECONFIG"), namespace); !t.Failed() {
			// An orderly exit would write coverage data.
			syscall.Exit(0)
		}
		return
	}
	sp := newSpace(t)
	confined := func(write string) (string, error) {
		child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "GORACE=halt_on_error=1",
			"CONFINED_NAMESPACE="+sp.namespace, "CONFINED_KUBECONFIG="+started.Kubeconfig, "CONFINED_WRITE="+write)
		output, err := child.CombinedOutput()
		return string(output), err
	}
	output, err := confined(filepath.Join(t.TempDir(), "file"))
	require.Error(t, err)
	require.Contains(t, output, "SIGSYS", "a write must end the process")

	output, err = confined("")
	require.NoError(t, err, output)
	pins := map[pki.Pin]bool{}
	for i := range clusters {
		s := sp.open([]func(string) secretstore.Layout{secretstore.ClusterAPI, secretstore.OneSecret}[i%2](fmt.Sprint("tenant", i)))
		quick.after(400*day).requireWhole(t, s)
		pins[must(pki.LoadCA(t.Context(), s, pki.ClusterCA)).Pins()[0]] = true
	}
	assert.Len(t, pins, clusters)
}
