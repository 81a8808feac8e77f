package diagnose_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const kubeletConfig = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: systemd\n"

// node is a node in memory, with a running kubelet. Its connections go to the
// servers that a test gives it, and all others are refused.
type node struct {
	cri.Runtime
	t       testing.TB
	files   store.Memory
	env     map[string]string
	servers map[string]string
	// service and enabled are systemctl's answers. With no service there is no systemd.
	service, enabled string
	// journal is that of the kubelet's last start, and journalBy that of other matches.
	journal    string
	journalBy  map[string]string
	dockerLogs map[string]string
	clock      time.Duration

	status cri.Status
	down   error
	pods   []cri.Pod
	absent []string
}

func newNode(t testing.TB) *node {
	n := &node{
		t: t, env: map[string]string{}, servers: map[string]string{}, service: "active", journalBy: map[string]string{},
		status: cri.Status{Name: "containerd", Ready: true, CgroupDriver: cri.CgroupSystemd, SandboxImage: "pause:3.10"},
	}
	n.write("/var/lib/kubelet/config.yaml", kubeletConfig)
	n.runKubelet(unitFlags)
	return n
}

const (
	unitFlags  = "--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml"
	invocation = "0123456789abcdeffedcba9876543210"
)

func (n *node) runKubelet(flags string) {
	n.write("/proc/7/cmdline", strings.Join(strings.Fields("/usr/bin/kubelet "+flags), "\x00")+"\x00")
	n.write("/proc/7/environ", "INVOCATION_ID="+invocation+"\x00")
}

func (n *node) run(_ context.Context, program string, args ...string) ([]byte, error) {
	if log, ok := n.dockerLogs[args[len(args)-1]]; ok && program == "docker" {
		return []byte(log), nil
	}
	if n.service == "" || program == "docker" {
		return nil, errors.New("no " + program)
	}
	return []byte(cmp.Or(n.journalBy[args[0]], map[string]string{
		"is-active": n.service, "is-enabled": n.enabled, "show": invocation, "_SYSTEMD_INVOCATION_ID=" + invocation: n.journal,
	}[args[0]]) + "\n"), nil
}

func (n *node) Status(context.Context) (cri.Status, error)      { return n.status, n.down }
func (n *node) Pods(context.Context, string) ([]cri.Pod, error) { return n.pods, n.down }
func (n *node) HasImage(_ context.Context, image string) (bool, error) {
	return !slices.Contains(n.absent, image), n.down
}

func (n *node) write(file, content string) {
	require.NoError(n.t, n.files.Write(context.Background(), file, []byte(content), store.Private))
}

func (n *node) killKubelet(service, journal string) {
	require.NoError(n.t, n.files.Remove(context.Background(), "/proc/7/cmdline"))
	delete(n.servers, "127.0.0.1:10248")
	n.service, n.journal = service, journal
}

var probePorts = map[string]int{"etcd": 2381, "kube-apiserver": 6444, "kube-controller-manager": 10257, "kube-scheduler": 10259}

func manifest(component string, flags ...string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %[1]q, "namespace": "kube-system"}, "spec": {"containers": [
		{"name": %[1]q, "image": "%[1]s:v1", "command": ["%[2]s"], "readinessProbe": {"httpGet": {"host": "127.0.0.1", "port": %[3]d, "path": "/readyz"}}}]}}`,
		component, strings.Join(append([]string{component}, flags...), `", "`), probePorts[component])
}

func (n *node) define(component string, flags ...string) {
	n.write("/etc/kubernetes/manifests/"+component+".yaml", manifest(component, flags...))
}

// start runs a container as the kubelet does: in the pod with that UID, made if need be.
func (n *node) start(component, uid string, flags ...string) *cri.Container {
	i := slices.IndexFunc(n.pods, func(pod cri.Pod) bool { return pod.ID == component+uid })
	if i < 0 {
		i, n.pods = len(n.pods), append(n.pods, cri.Pod{ID: component + uid, Name: component + "-node1", UID: uid, Ready: true, Created: time.Now()})
	}
	pod := &n.pods[i]
	id := fmt.Sprint(pod.ID, "/", len(pod.Containers))
	pod.Containers = append(pod.Containers, cri.Container{
		ID: id, Name: component, State: cri.Running, Attempt: len(pod.Containers), Created: time.Now(),
		Command: append([]string{component}, flags...), LogPath: "/var/log/pods/" + id + ".log",
	})
	return &pod.Containers[len(pod.Containers)-1]
}

func (n *node) exit(run *cri.Container, code int, log string) {
	run.State, run.ExitCode, run.Finished = cri.Exited, code, time.Now()
	delete(n.servers, fmt.Sprint("127.0.0.1:", probePorts[run.Name]))
	n.write(run.LogPath, "2027-01-02T10:00:00Z stderr F "+strings.ReplaceAll(log, "\n", "\n2027-01-02T10:00:00Z stderr F ")+"\n")
}

func (n *node) edge() diagnose.Node {
	return diagnose.Node{Runtime: n, Now: func() time.Time { return time.Now().Add(n.clock) }, Machine: preflight.Machine{
		Files:  &n.files,
		Tail:   func(ctx context.Context, file string, _ int64) ([]byte, error) { return n.files.Read(ctx, file) },
		EUID:   func() int { return 0 },
		Getenv: func(name string) string { return n.env[name] },
		Run:    n.run,
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			if !strings.HasSuffix(host, ".example.com") {
				return nil, &net.DNSError{Err: "no such host", Name: host}
			}
			return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if server, ok := n.servers[address]; ok {
				return new(net.Dialer).DialContext(ctx, network, server)
			}
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		},
	}}
}

// Last words, in the forms that the real programs give them.
const (
	saidUnknownFlag = "Error: unknown flag: --bogus"
	saidEtcdIsLate  = `W0102 10:00:00.1 1 logging.go:55] dial tcp 127.0.0.1:2379: connect: connection refused` + "\n" +
		`F0102 10:00:20.1 1 instance.go:232] Error creating leases: error creating storage factory: context deadline exceeded`
	saidPortTaken   = `E0102 10:00:00.1 1 run.go:72] "command failed" err="failed to listen on 127.0.0.1:10259: bind: address already in use"`
	saidBadConfig   = `E0102 10:00:00.1 9 run.go:72] "command failed" err="failed to load kubelet config file: maxPods"`
	saidPullFailure = `E0102 10:00:00.1 9 kuberuntime_image.go:43] "Failed to pull image" err="%s" image="%s"`
)
