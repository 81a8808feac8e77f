package preflight_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/release"
)

// outcome runs a list on a node, and names what failed and, after a "?", what warned.
func outcome(t testing.TB, n *node, list func(preflight.Machine, preflight.Options) []preflight.Check) (names []string, text string) {
	n.Options.Runtime = n
	warnings, err := preflight.Run(t.Context(), list(n.machine(t), n.Options))
	if err != nil {
		var failed *preflight.Error
		require.ErrorAs(t, err, &failed)
		for _, failure := range failed.Failures {
			names = append(names, failure.Check)
		}
	}
	for _, warning := range warnings {
		names = append(names, "?"+warning.Check)
	}
	return names, fmt.Sprint(warnings, err)
}

func cgroupV1(n *node, version string) {
	n.Version = release.MustParse(version)
	delete(n.files, "/sys/fs/cgroup/cgroup.controllers")
	for _, name := range []string{"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"} {
		n.files["/proc/cgroups"] += name + "\t1\t1\t1\n"
	}
}

func leftovers(n *node) {
	n.files["/etc/kubernetes/manifests/etcd.yaml"] = "x"
	n.files["/var/lib/etcd/member/wal"] = "x"
	n.taken = []string{":2379"}
}

func TestControlPlaneChecks(t *testing.T) {
	const swap = "Filename Type\n/swap.img file\n"
	for _, c := range []struct {
		name  string
		spoil func(n *node)
		want  []string
	}{
		{"a fit machine with an upper-case host name", func(*node) {}, nil},
		{"not root", func(n *node) { n.uid = 1000 }, []string{"IsPrivilegedUser"}},
		{"a program missing", func(n *node) { n.lacks = "mount" }, []string{"FileExisting-mount"}},
		{"the service disabled", func(n *node) { delete(n.commands, "systemctl is-enabled") }, []string{"?Service-kubelet"}},
		{"a firewall", func(n *node) { n.commands["systemctl is-active"] = "active" }, []string{"?Firewalld"}},
		{"too small", func(n *node) {
			n.files["/proc/stat"], n.files["/proc/meminfo"] = "cpu 1\ncpu0 1", "MemTotal: 900000 kB"
		}, []string{"NumCPU", "Mem"}},
		{"the chosen port taken", func(n *node) { n.BindPort, n.taken = 8443, []string{":6443", ":8443"} }, []string{"Port-8443"}},
		{"swap on", func(n *node) { n.files["/proc/swaps"] = swap }, []string{"Swap"}},
		{"swap on and allowed", func(n *node) { n.files["/proc/swaps"], n.Kubelet.AllowSwap = swap, true }, nil},
		{"a kernel without swap", func(n *node) { delete(n.files, "/proc/swaps") }, nil},
		{"forwarding off", func(n *node) { n.files["/proc/sys/net/ipv4/ip_forward"] = "0\n" }, []string{"FileContent--proc-sys-net-ipv4-ip_forward"}},
		{"IPv6 alone needs only its own forwarding", func(n *node) {
			n.Address, n.files["/proc/sys/net/ipv4/ip_forward"] = netip.MustParseAddr("2001:db8::2"), "0"
		}, []string{"FileContent--proc-sys-net-ipv6-conf-default-forwarding"}},
		{"a controller off", func(n *node) { n.files["/sys/fs/cgroup/cgroup.controllers"] = "cpu cpuset pids" }, []string{"SystemVerification"}},
		{"cgroup v1 before 1.35", func(n *node) { cgroupV1(n, "1.34.3") }, []string{"?SystemVerification"}},
		{"cgroup v1 from 1.35", func(n *node) { cgroupV1(n, "1.35.0") }, []string{"SystemVerification"}},
		{"cgroup v1 allowed", func(n *node) { cgroupV1(n, "1.35.0"); n.Kubelet.AllowCgroupV1 = true }, nil},
		{"a host name that no Node can have", func(n *node) { n.hostname = "my_host" }, []string{"Hostname"}},
		{"a node name that does not resolve", func(n *node) { n.hostname, n.NodeName = "my_host", "other" }, []string{"?Hostname"}},
		{"no kubelet", func(n *node) { delete(n.commands, "kubelet --version") }, []string{"KubeletVersion"}},
		{"a newer kubelet", func(n *node) { n.Version = release.MustParse("1.33.9") }, []string{"KubeletVersion"}},
		{"a kubelet newer by a patch", func(n *node) { n.Version = release.MustParse("1.34.0") }, nil},
		{"a kubelet three minors behind", func(n *node) { n.Version = release.MustParse("1.37.0") }, nil},
		{"a kubelet four behind an unknown release", func(n *node) { n.Version = release.MustParse("1.38.0") }, []string{"KubeletVersion", "?KubernetesVersion"}},
		{"the runtime down", func(n *node) { n.down, n.Kubelet.CgroupDriver = cri.ErrUnavailable, cri.CgroupFS }, []string{"CRI"}},
		{"the runtime not ready", func(n *node) { n.status.Ready = false }, []string{"CRI"}},
		{"another pause image", func(n *node) { n.SandboxImage = "pause:3.10.1" }, []string{"?SandboxImage"}},
		{"drivers that disagree", func(n *node) { n.Kubelet.CgroupDriver = cri.CgroupFS }, []string{"CgroupDriver"}},
		{"a runtime that tells the kubelet its driver", func(n *node) { n.Kubelet.CgroupDriver, n.status.TellsKubelet = cri.CgroupFS, true }, nil},
		{"a running kubelet's flag outranks its file", func(n *node) {
			n.Kubelet.CgroupDriver, n.files["/proc/9/cmdline"] = cri.CgroupFS, "kubelet\x00--cgroup-driver=systemd\x00"
		}, nil},
		{"a driver in the unit's environment", func(n *node) {
			n.files["/etc/default/kubelet"] = "#KUBELET_EXTRA_ARGS=--cgroup-driver=systemd\nKUBELET_EXTRA_ARGS=\"--cgroup-driver=cgroupfs\"\n"
		}, []string{"CgroupDriver"}},
		{"another's leftovers", leftovers, []string{"FileAvailable--etc-kubernetes-manifests-etcd.yaml", "Port-2379", "DirAvailable--var-lib-etcd"}},
		{"our own leftovers", func(n *node) {
			leftovers(n)
			n.Own = preflight.Own{Paths: []string{"/etc/kubernetes/", "/var/lib/etcd"}, Ports: []uint16{2379}}
		}, nil},
		{"a node that is all ours", func(n *node) { leftovers(n); n.Own.All = true }, nil},
		{"a path that only starts like ours", func(n *node) {
			n.files["/var/lib/etcd/member/wal"], n.Own.Paths = "x", []string{"/var/lib/et"}
		}, []string{"DirAvailable--var-lib-etcd"}},
		{"external etcd on the same host is left alone", func(n *node) { leftovers(n); n.ExternalEtcd = true }, nil},
		{"external etcd without its files", func(n *node) { n.ExternalEtcd, n.ExternalEtcdFiles = true, []string{"/ca.crt"} }, []string{"ExternalEtcdClientCertificates"}},
		{"an empty disk mounted for etcd", func(n *node) { n.files["/var/lib/etcd/lost+found/1"] = "" }, nil},
		{"credentials put in place for init", func(n *node) { n.files["/etc/kubernetes/kubelet.conf"] = "x" }, nil},
		{"a proxy that is set and not passed on", func(n *node) { n.env["http_proxy"] = "http://proxy.example.com:3128" }, []string{"?HTTPProxyEnv"}},
		{"a proxy that catches everything", func(n *node) {
			n.env["https_proxy"], n.PassedOn, n.Address = "http://me:hunter2@proxy:3128", []string{"HTTPS_PROXY"}, netip.MustParseAddr("192.0.2.1")
		}, []string{"?HTTPProxy", "?HTTPProxyCIDR"}},
		{"a proxy with the cluster excepted", func(n *node) {
			n.env["HTTPS_PROXY"], n.env["no_proxy"], n.PassedOn = "proxy:3128", "10.0.0.0/8,.example.com", []string{"HTTPS_PROXY"}
			n.Endpoint, n.Network.Pods = endpoint.MustParse("api.example.com"), endpoint.MustParseSubnets("10.244.0.0/16")
		}, nil},
		{"a proxy with half a range excepted", func(n *node) {
			n.env["HTTPS_PROXY"], n.env["NO_PROXY"], n.PassedOn = "proxy:3128", "10.96.0.0/16", []string{"HTTPS_PROXY"}
		}, []string{"?HTTPProxyCIDR"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := newNode()
			c.spoil(n)
			names, text := outcome(t, n, preflight.ControlPlane)
			assert.Equal(t, c.want, names, text)
			assert.NotContains(t, text, "hunter2")
		})
	}
}

func TestWorkerNeedsOnlyWhatAWorkerUses(t *testing.T) {
	n := newNode()
	leftovers(n)
	n.files["/proc/stat"] = "cpu0 1"
	names, _ := outcome(t, n, preflight.Worker)
	assert.Empty(t, names)

	n.files["/etc/kubernetes/kubelet.conf"], n.files["/etc/kubernetes/pki/ca.crt"], n.taken = "x", "x", []string{":10250"}
	names, _ = outcome(t, n, preflight.Worker)
	assert.Equal(t, []string{"Port-10250", "FileAvailable--etc-kubernetes-kubelet.conf", "FileAvailable--etc-kubernetes-pki-ca.crt"}, names)
}

func failing(name string, err error) preflight.Check {
	return preflight.Check{Name: name, Run: func(context.Context) error { return err }}
}

func TestIgnoredFailuresBecomeWarnings(t *testing.T) {
	checks := []preflight.Check{failing("Swap", fs.ErrExist), failing("Port-6443", fs.ErrPermission)}
	for _, ignore := range [][]string{{"all"}, {"ALL"}, {"swap", "PORT-6443"}, {"Other, swap ,port-6443"}} {
		warnings, err := preflight.Run(t.Context(), checks, ignore...)
		require.NoError(t, err)
		assert.Len(t, warnings, 2)
	}
	warnings, err := preflight.Run(t.Context(), checks, "swap", "Port", "")
	assert.Len(t, warnings, 1)
	assert.ErrorIs(t, err, fs.ErrPermission)
	assert.NotErrorIs(t, err, fs.ErrExist)
}

func TestChecksRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started sync.WaitGroup
		started.Add(2)
		meet := preflight.Check{Name: "Meet", Run: func(context.Context) error { started.Done(); started.Wait(); return nil }}
		_, err := preflight.Run(t.Context(), []preflight.Check{meet, meet})
		assert.NoError(t, err)
	})
}

func TestCancellationCannotBeIgnored(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := preflight.Run(ctx, []preflight.Check{failing("Swap", errors.New("cut short"))}, preflight.IgnoreAll)
	assert.ErrorIs(t, err, context.Canceled)
}

func BenchmarkRun(b *testing.B) {
	n := newNode()
	checks := preflight.ControlPlane(n.machine(b), preflight.Options{Runtime: n})
	for b.Loop() {
		_, err := preflight.Run(b.Context(), checks)
		require.NoError(b, err)
	}
}
