package diagnose_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const (
	pkiDir       = "/etc/kubernetes/pki/"
	server       = "api.example.com:6443"
	refusedToken = "abcdef.0123456789abcdef"
)

func (n *node) read(file string) []byte {
	data, err := n.files.Read(context.Background(), file)
	require.NoError(n.t, err)
	return data
}

func (n *node) remove(files ...string) {
	for _, file := range files {
		require.NoError(n.t, n.files.Remove(context.Background(), file))
	}
}

func (n *node) serve(address string, handler http.HandlerFunc, pair ...tls.Certificate) {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if s.TLS = (&tls.Config{Certificates: pair}); pair == nil {
		s.Start()
	} else {
		s.StartTLS()
	}
	n.t.Cleanup(s.Close)
	n.servers[address] = s.Listener.Addr().String()
}

func answer(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+refusedToken {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func (n *node) kubeconfig(file, server, ca, token string) {
	data, err := clientcmd.Write(api.Config{
		CurrentContext: "c", Contexts: map[string]*api.Context{"c": {Cluster: "c", AuthInfo: "u"}},
		Clusters:  map[string]*api.Cluster{"c": {Server: "https://" + server, CertificateAuthorityData: n.read(pkiDir + ca + ".crt")}},
		AuthInfos: map[string]*api.AuthInfo{"u": {Token: token}},
	})
	require.NoError(n.t, err)
	n.write("/etc/kubernetes/"+file, string(data))
}

// healthy returns a control plane on which everything answers.
func healthy(t testing.TB) *node {
	n := newNode(t)
	set, err := pki.ClusterSet(pki.ClusterOptions{
		NodeName: "node1", Address: netip.MustParseAddr("192.0.2.1"), Endpoint: endpoint.MustParse(server), KeyType: pki.ECDSAP256,
	})
	require.NoError(t, err)
	_, err = pki.Ensure(t.Context(), store.Sub(&n.files, pkiDir), set)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(n.read(pkiDir+"apiserver.crt"), n.read(pkiDir+"apiserver.key"))
	require.NoError(t, err)
	n.serve(server, answer(http.StatusOK, "{}"), pair)
	n.kubeconfig("admin.conf", server, "ca", "t")
	n.kubeconfig("kubelet.conf", server, "ca", "t")
	n.serve("127.0.0.1:10248", answer(http.StatusOK, "ok"))
	for component, port := range probePorts {
		n.define(component)
		n.start(component, "a")
		n.servers[fmt.Sprint("127.0.0.1:", port)] = n.servers["127.0.0.1:10248"]
	}
	return n
}

func (n *node) becomeWorker() {
	for component := range probePorts {
		n.remove("/etc/kubernetes/manifests/" + component + ".yaml")
	}
	names, err := n.files.List(context.Background(), pkiDir)
	require.NoError(n.t, err)
	for _, name := range names {
		if name != "ca.crt" && name != "etcd/" {
			n.remove(pkiDir + name)
		}
	}
	n.remove("/etc/kubernetes/admin.conf")
	n.pods = nil
}

func (n *node) tunnel(w http.ResponseWriter, _ *http.Request) {
	far, err := net.Dial("tcp", n.servers[server])
	if !assert.NoError(n.t, err) {
		return
	}
	defer far.Close()
	near, _, _ := http.NewResponseController(w).Hijack()
	defer near.Close()
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(far, near) }()
	_, _ = io.Copy(near, far)
}

func TestExamine(t *testing.T) {
	exits := func(component string, code int, log string) func(*node) {
		return func(n *node) { n.exit(n.start(component, "a"), code, log) }
	}
	for _, c := range []struct {
		name  string
		spoil func(n *node)
		want  string // the causes
		quote string
	}{
		{"a healthy control plane", func(*node) {}, "", ""},
		{"a healthy worker", (*node).becomeWorker, "", ""},
		{"a component that has recovered", func(n *node) {
			exits("etcd", 1, saidPortTaken)(n)
			n.start("etcd", "a")
			n.serve("127.0.0.1:2381", answer(http.StatusOK, "ok"))
		}, "", ""},
		{"an API server that wants credentials for its probe", func(n *node) { n.serve("127.0.0.1:6444", answer(http.StatusUnauthorized, "")) }, "", ""},
		{"an ordinary pod named like a component", func(n *node) {
			n.exit(n.start("kube-scheduler", "0b1c-4d"), 1, saidUnknownFlag)
			n.serve("127.0.0.1:10259", answer(http.StatusOK, "ok"))
		}, "", ""},
		{"a bare machine", func(n *node) {
			n.becomeWorker()
			n.remove("/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml")
		}, "NotSetUp", ""},

		{"a stopped kubelet, whatever it once said", func(n *node) { n.killKubelet("inactive", saidBadConfig) }, "KubeletStopped", ""},
		{"a kubelet that exits", func(n *node) { n.killKubelet("activating", saidBadConfig) }, "KubeletExits", "maxPods"},
		{"a kubelet in ill health", func(n *node) { n.serve("127.0.0.1:10248", answer(500, "[-]syncloop failed")) }, "KubeletUnhealthy", "syncloop"},
		{"a kubelet with its configuration and port elsewhere", func(n *node) {
			n.runKubelet("--config=/etc/k.yaml --kubeconfig=/etc/k.conf")
			n.write("/etc/k.yaml", kubeletConfig+"healthzPort: 4321\n")
			n.servers["127.0.0.1:4321"] = n.servers["127.0.0.1:10248"]
			delete(n.servers, "127.0.0.1:10248")
		}, "", ""},
		{"the runtime down, and the kubelet with it", func(n *node) { n.down = cri.ErrUnavailable; n.killKubelet("activating", saidBadConfig) }, "RuntimeDown", ""},
		{"drivers that disagree, and a component killed by it", func(n *node) {
			n.status.CgroupDriver = cri.CgroupFS
			exits("etcd", 0, "closed etcd server")(n)
		}, "CgroupDriverMismatch", "cgroupDriver in /var/lib/kubelet/config.yaml"},
		{"a running kubelet's flag outranks its file", func(n *node) {
			n.status.CgroupDriver = cri.CgroupFS
			n.runKubelet(unitFlags + " --cgroup-driver=cgroupfs")
		}, "", ""},
		{"an image that cannot be pulled", func(n *node) {
			n.pods, n.absent, n.journal = nil, []string{"etcd:v1"}, fmt.Sprintf(saidPullFailure, "no such host", "etcd:v1")
		}, "ImageMissing", "no such host"},
		{"a pause image that cannot be pulled", func(n *node) {
			n.pods, n.absent, n.journal = nil, []string{"pause:3.10"}, `E0102 "Failed to create sandbox for pod" err="failed to get sandbox image \"pause:3.10\""`
		}, "ImageMissing", "pause:3.10"},
		{"a member that started with no quorum", func(n *node) {
			run := n.start("etcd", "a")
			n.exit(run, 0, strings.Repeat(`{"level":"info","msg":"fffec7bbc8fa8ee5 is starting a new election at term 2"}`+"\n", 3))
			run.State = cri.Running
		}, "EtcdNoQuorum", "repair.RestoreEtcd"},
		{"a restore that was cut short", func(n *node) { n.write("/etc/kubernetes/manifests/.etcd.yaml.restore", manifest("etcd")) }, "EtcdHalfRestored", ".etcd.yaml.restore"},
		{"a backup among the manifests", func(n *node) { n.write("/etc/kubernetes/manifests/etcd.bak", manifest("etcd")) }, "DuplicateManifest", "etcd.bak"},
		{"a broken manifest", func(n *node) { n.write("/etc/kubernetes/manifests/etcd.yaml", "a: [") }, "FileInvalid", "etcd.yaml"},

		{"an unknown flag before a long usage text", exits("kube-scheduler", 1, saidUnknownFlag+strings.Repeat("\n      --flag string   Help", 300)), "UnknownFlag", "--bogus"},
		{"an unknown flag of etcd", exits("etcd", 2, "flag provided but not defined: -bogus\nUsage:\n\n  etcd [flags]"), "UnknownFlag", "-bogus"},
		{"a value that does not parse", exits("kube-apiserver", 1, `Error: invalid argument "x" for "--event-ttl" flag: time: invalid duration`), "BadValue", "--event-ttl"},
		{"a value refused later, over several lines", exits("kube-apiserver", 1, "E0102 1 run.go:72] \"command failed\" err=<\n\t--service-cluster-ip-range is too large\n >"), "BadValue", "too large"},
		{"a missing file, in a JSON log", exits("etcd", 1, `{"level":"fatal","msg":"discovery failed","error":"open /a.crt: no such file or directory","stacktrace":"x"}`), "FileMissing", "discovery failed: open /a.crt"},
		{"a port held by a program that answers the probe", func(n *node) {
			exits("kube-scheduler", 1, saidPortTaken)(n)
			n.serve("127.0.0.1:10259", answer(http.StatusOK, "ok"))
		}, "PortTaken", "10259"},
		{"a cause that nobody listed, with a token in it", exits("kube-scheduler", 1, "the moon refused "+refusedToken), "ComponentExits", "the moon refused abcdef.<hidden>"},
		{"out of memory", func(n *node) { run := n.start("etcd", "a"); n.exit(run, 137, ""); run.Reason = "OOMKilled" }, "OutOfMemory", ""},
		{"etcd exits, and all else for want of it", func(n *node) {
			exits("etcd", 1, saidPortTaken)(n)
			exits("kube-apiserver", 255, saidEtcdIsLate)(n)
			exits("kube-scheduler", 1, "F0102 leaderelection lost")(n)
			delete(n.servers, server)
		}, "PortTaken", ""},
		{"an API server that is not ready", func(n *node) { n.serve("127.0.0.1:6444", answer(500, "[+]ping ok\n[-]informer-sync failed")) }, "ComponentUnready", "informer-sync"},
		{"a manifest not yet taken up", func(n *node) { exits("etcd", 1, saidUnknownFlag)(n); n.define("etcd", "--corrected") }, "ComponentNotStarted", ""},

		{"certificates expired", func(n *node) { n.becomeWorker(); n.clock = 400 * 24 * time.Hour }, "CertificateExpired", ""},
		{"a clock that is behind", func(n *node) { n.becomeWorker(); n.clock = -time.Hour }, "CertificateNotYetValid", "the clock says"},
		{"a certificate from another CA", func(n *node) { n.write(pkiDir+"apiserver.crt", string(n.read(pkiDir+"etcd/peer.crt"))) }, "CertificateUntrusted", "etcd-ca"},
		{"a kubeconfig from another cluster", func(n *node) { n.kubeconfig("admin.conf", server, "etcd/ca", "t") }, "CertificateUntrusted", "admin.conf"},
		{"a name that the certificate lacks", func(n *node) {
			n.servers["new.example.com:6443"] = n.servers[server]
			n.kubeconfig("admin.conf", "new.example.com:6443", "ca", "t")
		}, "CertificateLacksName", "add new.example.com"},

		{"an endpoint that does not resolve", func(n *node) { n.kubeconfig("admin.conf", "typo.invalid:6443", "ca", "t") }, "EndpointUnresolved", "own API server is ready"},
		{"an endpoint that refuses", func(n *node) { delete(n.servers, server) }, "EndpointRefuses", server},
		{"an endpoint that is no API server", func(n *node) { n.serve(server, answer(http.StatusOK, "")) }, "EndpointUnreachable", server},
		{"a dead proxy in the kubelet's environment", func(n *node) { n.write("/proc/7/environ", "A=b\x00https_proxy=http://me:hunter2@proxy:3128\x00") }, "EndpointProxied", "the kubelet through proxy:3128"},
		{"a proxy that works", func(n *node) { n.env["HTTPS_PROXY"] = "proxy:3128"; n.serve("proxy:3128", n.tunnel) }, "", ""},
		{"a token that is refused", func(n *node) {
			n.becomeWorker()
			n.write("/etc/kubernetes/kubelet.conf", strings.Replace(string(n.read("/etc/kubernetes/kubelet.conf")), "token: t", "client-certificate: /not-yet.pem", 1))
			n.kubeconfig("bootstrap-kubelet.conf", server, "ca", refusedToken)
		}, "TokenUnknown", ""},
		{"a request for a certificate that nothing signs", func(n *node) {
			n.remove("/etc/kubernetes/kubelet.conf")
			n.kubeconfig("bootstrap-kubelet.conf", server, "ca", "t")
		}, "KubeletNotAdmitted", ""},
		{"a token that is no longer needed", func(n *node) { n.kubeconfig("bootstrap-kubelet.conf", server, "ca", refusedToken) }, "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := healthy(t)
			c.spoil(n)
			findings, err := diagnose.Examine(t.Context(), n.edge())
			require.NoError(t, err)
			var causes []string
			for _, finding := range findings {
				causes = append(causes, string(finding.Cause))
			}
			report := fmt.Sprint(findings.Err())
			assert.Equal(t, c.want, strings.Join(slices.Compact(causes), " "), report)
			assert.Contains(t, report, c.quote)
			assert.NotRegexp(t, "hunter2|0123456789abcdef", fmt.Sprintf("%#v", findings))
		})
	}
}

func TestExamineSaysWhenItCannotLook(t *testing.T) {
	edge := healthy(t).edge()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	findings, err := diagnose.Examine(ctx, edge)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, findings)

	edge.Machine.EUID = func() int { return 1000 }
	_, err = diagnose.Examine(t.Context(), edge)
	assert.ErrorIs(t, err, diagnose.ErrNotRoot)
}

func BenchmarkExamine(b *testing.B) {
	edge := healthy(b).edge()
	for b.Loop() {
		findings, err := diagnose.Examine(b.Context(), edge)
		require.NoError(b, err)
		require.Empty(b, findings)
	}
}
