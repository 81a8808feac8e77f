package upgrade_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart/restarttest"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	system    = metav1.NamespaceSystem
	manifests = staticpod.DefaultManifestsDir + "/"
	journal   = kubelet.Dir + "/kubeboot-upgrade.json"
)

var (
	stopServer = func() error { return nil }
	// server holds the objects of one world at a time. The nodes' addresses are
	// only names, which their dialers lead to loopback.
	server = sync.OnceValue(func() *clustertest.Cluster {
		c := must(clustertest.Start(context.Background(), clustertest.Options{
			Components: []staticpod.Component{staticpod.APIServer}, APIServerNames: []string{"192.0.2.1", "192.0.2.2", "192.0.2.100"},
		}))
		stopServer = c.Stop
		return c
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	check(stopServer())
	os.Exit(code)
}

// check and must are for fixtures, which examples use too.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func clusterYAML(version, more string) string {
	return `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controlPlaneEndpoint: 192.0.2.100:6443
encryptionAlgorithm: ECDSA-P256
kubernetesVersion: "` + version + "\"\n" + more + "\n"
}

func kubeletYAML(fields string) string {
	return "---\n{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, " + fields + "}\n"
}

func upgradeYAML(fields string) string {
	return "---\n{apiVersion: kubeadm.k8s.io/v1beta4, kind: UpgradeConfiguration, " + fields + "}\n"
}

func to(version string, more ...string) string {
	return upgradeYAML("apply: {kubernetesVersion: " + strings.Join(append([]string{version}, more...), ", ") + "}")
}

func parse(text string) *kubeadmconfig.Config {
	if text == "" {
		return nil
	}
	return must(kubeadmconfig.Parse([]byte(text)))
}

// world is nodes in memory around a real API server, as init and join leave them.
type world struct {
	ctx     context.Context
	client  kubernetes.Interface
	config  string
	nodes   []*node
	servers []*httptest.Server
	// plain answers the probes that use no TLS.
	plain *httptest.Server
	// etcdFault is the first member's.
	etcdFault error
}

func openWorld(config string) *world {
	w := &world{ctx: context.Background(), client: server().Client, config: config}
	w.plain = httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(reply, "ok") }))
	w.servers = append(w.servers, w.plain)
	cfg := parse(config).WithDefaults(kubeadmconfig.Node{Name: "cp1", Address: netip.MustParseAddr("192.0.2.1")})
	opts := must(cfg.AddonOptions())
	must(upsert.Objects(w.ctx, w.client, slices.Concat(must(cluster.JoinObjects(cfg, server().CA.Bundle())), must(addon.CoreDNS(opts)), must(addon.KubeProxy(opts)))...))
	return w
}

func newWorld(tb testing.TB, config string) *world {
	w := openWorld(config)
	tb.Cleanup(w.close)
	return w
}

func (w *world) close() {
	for _, s := range w.servers {
		s.Close()
	}
	all, every := metav1.DeleteOptions{}, metav1.ListOptions{}
	check(errors.Join(
		w.client.CoreV1().Nodes().DeleteCollection(w.ctx, all, every), w.client.CoreV1().ConfigMaps(system).DeleteCollection(w.ctx, all, every),
		w.client.AppsV1().Deployments(system).DeleteCollection(w.ctx, all, every), w.client.AppsV1().DaemonSets(system).DeleteCollection(w.ctx, all, every),
	))
}

func (w *world) stored(name, key string) string {
	return must(w.client.CoreV1().ConfigMaps(system).Get(w.ctx, name, metav1.GetOptions{})).Data[key]
}

func (w *world) storedConfig() string {
	return w.stored(kubeadmconfig.ConfigMapName, kubeadmconfig.ConfigMapKey)
}

// editStored is what "kubectl edit" does.
func (w *world) editStored(name, key, old, next string) {
	_, change, err := upsert.Edit(w.ctx, w.client.CoreV1().ConfigMaps(system), name, func(live *corev1.ConfigMap) error {
		live.Data[key] = strings.Replace(live.Data[key], old, next, 1)
		return nil
	})
	if check(err); change.Action != store.Updated {
		panic("no " + old + " in " + name)
	}
}

func (w *world) proxyImage() string {
	return must(w.client.AppsV1().DaemonSets(system).Get(w.ctx, addon.KubeProxyName, metav1.GetOptions{})).Spec.Template.Spec.Containers[0].Image
}

// node is a machine whose files, kubelet and etcd are in memory.
type node struct {
	*store.Memory
	cluster.Disk
	kubelet.ServiceManager
	w             *world
	name, address string
	runtime       *restarttest.Kubelet
	// boot starts the pods, once the test has edited the manifests.
	boot sync.Once
	// front answers probes, and other nodes' questions about the API server.
	front *httptest.Server
	// installed is the kubelet's version.
	installed           string
	restarts, snapshots int
}

// controlPlane adds a node that was set up with patches, given as file names and contents.
func (w *world) controlPlane(patches ...string) *node {
	number := len(w.nodes) + 1
	n := &node{Memory: &store.Memory{}, w: w, name: fmt.Sprint("cp", number), address: fmt.Sprint("192.0.2.", number)}
	w.nodes = append(w.nodes, n)
	for _, file := range []string{"ca.crt", "ca.key"} {
		n.put(path.Join(pki.DefaultDir, file), string(must(server().PKI.Read(w.ctx, file))))
	}
	cfg := must(parse(w.config).ForInit())
	if len(patches) > 0 {
		cfg.Init.Patches = &kubeadmconfig.Patches{Directory: "/first"}
		for pair := range slices.Chunk(patches, 2) {
			n.put("/first/"+pair[0], pair[1])
		}
	}
	must(cluster.RenderNode(w.ctx, cfg, n, cluster.RenderOptions{Source: n, Node: kubeadmconfig.Node{Name: n.name, Address: netip.MustParseAddr(n.address)}}))
	n.installed = must(cfg.Version()).String()
	n.runtime = &restarttest.Kubelet{Files: n, Start: func(pod *corev1.Pod) error {
		if _, broken := staticpod.ArgsOf(pod).Get("no-such-flag"); broken {
			return errors.New("unknown flag: --no-such-flag")
		}
		return nil
	}}

	pair := must(pki.LoadPair(w.ctx, store.Sub(n, pki.DefaultDir), pki.APIServer))
	n.front = httptest.NewUnstartedServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(reply, `{"gitVersion": %q}`, n.tag(staticpod.APIServer))
	}))
	n.front.Config.ErrorLog = log.New(io.Discard, "", 0)
	n.front.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}}}
	n.front.StartTLS()
	w.servers = append(w.servers, n.front)

	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: n.name, Labels: map[string]string{kubelet.ControlPlaneLabel: ""}, Annotations: map[string]string{kubelet.CRISocketAnnotation: kubelet.DefaultCRISocket},
	}}
	object.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address}}
	object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	object.Status.NodeInfo.KubeletVersion = n.installed
	must(w.client.CoreV1().Nodes().Create(w.ctx, object, metav1.CreateOptions{}))
	return n
}

// worker adds a node that has only its kubelet's credentials.
func (w *world) worker(patches ...string) *node {
	n := w.controlPlane(patches...)
	for _, file := range []string{"../admin.conf", "../super-admin.conf", "etcd.yaml", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"} {
		check(n.Remove(w.ctx, path.Join(manifests, file)))
	}
	n.edit("/etc/kubernetes/kubelet.conf", n.address, "192.0.2.100")
	n.editNode(func(object *corev1.Node) { object.Labels = nil })
	return n
}

func (n *node) editNode(edit func(*corev1.Node)) {
	nodes := n.w.client.CoreV1().Nodes()
	object := must(nodes.Get(n.w.ctx, n.name, metav1.GetOptions{}))
	edit(object)
	object = must(nodes.Update(n.w.ctx, object, metav1.UpdateOptions{}))
	edit(object)
	must(nodes.UpdateStatus(n.w.ctx, object, metav1.UpdateOptions{}))
}

func (n *node) put(file, text string)   { check(n.Write(n.w.ctx, file, []byte(text), store.Private)) }
func (n *node) text(file string) string { return string(must(n.Read(n.w.ctx, file))) }
func (n *node) edit(file, old, next string) {
	n.put(file, strings.Replace(n.text(file), old, next, 1))
}

func (n *node) pod(c staticpod.Component) *corev1.Pod {
	return must(staticpod.Read(n.w.ctx, store.Sub(n, manifests), c))
}

func (n *node) tag(c staticpod.Component) string {
	image := n.pod(c).Spec.Containers[0].Image
	return image[strings.LastIndex(image, ":")+1:]
}

func (n *node) flag(c staticpod.Component, name string) []string {
	return staticpod.ArgsOf(n.pod(c)).All(name)
}

// files returns all that is below a folder.
func (n *node) files(dir string) map[string]string {
	all := map[string]string{}
	for _, name := range must(n.List(n.w.ctx, dir)) {
		if !strings.HasSuffix(name, "/") {
			all[path.Join(dir, name)] = n.text(path.Join(dir, name))
			continue
		}
		for file, text := range n.files(path.Join(dir, name)) {
			all[file] = text
		}
	}
	return all
}

// started returns the components that have started since it was last asked.
func (n *node) started() (names []string) {
	for _, event := range n.runtime.Events() {
		if name, is := strings.CutPrefix(event, "start "); is {
			names = append(names, name)
		}
	}
	return names
}

func (*node) Lock(context.Context, func()) (func(), error) { return func() {}, nil }
func (*node) MakePrivateDir(context.Context, string) error { return nil }
func (*node) Active(context.Context, string) (bool, error) { return true, nil }
func (n *node) Restart(context.Context, string) error      { n.restarts++; return nil }

func (n *node) RemoveAll(ctx context.Context, dir string) (err error) {
	for file := range n.files(dir) {
		err = errors.Join(err, n.Remove(ctx, file))
	}
	return errors.Join(err, n.Remove(ctx, dir))
}

func (n *node) WriteFrom(ctx context.Context, file string, write func(io.Writer) error) error {
	var data strings.Builder
	if err := write(&data); err != nil {
		return err
	}
	return n.Write(ctx, file, []byte(data.String()), store.Private)
}

// members is the etcd that the nodes' manifests make up.
type members struct {
	cluster.Etcd
	asker *node
}

func (m members) HandOver(context.Context, string) error { return nil }

func (m members) Snapshot(_ context.Context, w io.Writer) (etcd.Snapshot, error) {
	m.asker.snapshots++
	_, err := fmt.Fprint(w, "snapshot ", m.asker.snapshots)
	return etcd.Snapshot{}, err
}

func (m members) Health(ctx context.Context) (etcd.Health, error) {
	health := etcd.Health{Quorum: true}
	for i, n := range m.asker.w.nodes {
		if _, err := n.Read(ctx, manifests+"etcd.yaml"); err != nil {
			continue
		}
		member := etcd.MemberHealth{Member: etcd.Member{Name: n.name, PeerURLs: []string{"https://" + n.address + ":2380"}}}
		if n.flag(staticpod.Etcd, "no-such-flag") == nil {
			member.Reachable, member.Version = true, strings.TrimSuffix(n.tag(staticpod.Etcd), "-0")
		}
		if i == 0 {
			member.Err = m.asker.w.etcdFault
		}
		health.Members = append(health.Members, member)
	}
	return health, ctx.Err()
}

func (n *node) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	target := n.front.Listener.Addr().String()
	switch other := slices.IndexFunc(n.w.nodes, func(o *node) bool { return o != n && o.address == host }); {
	case other >= 0:
		target = n.w.nodes[other].front.Listener.Addr().String()
	case address == server().Etcd.String():
		target = address
	case port == "6443":
		target = server().Endpoint.String()
	case port == "2381" || port == "10248":
		target = n.w.plain.Listener.Addr().String()
	}
	return new(net.Dialer).DialContext(ctx, network, target)
}

func (n *node) host() cluster.Host {
	n.boot.Do(func() {
		must(n.runtime.Pods(n.w.ctx, system))
		n.runtime.Events()
	})
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Dial, host.Proxy, host.WorkDir = n, n, n, n.dial, nil, "/"
	host.EUID = func() int { return 0 }
	host.Hostname = func() (string, error) { return n.name, nil }
	host.Run = func(context.Context, string, ...string) ([]byte, error) {
		return []byte("Kubernetes " + n.installed), nil
	}
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return n.runtime, nil }
	host.ConnectEtcd = func(context.Context, store.Store, etcd.Options) (cluster.Etcd, error) { return members{asker: n}, nil }
	return host
}

func (n *node) apply(config string) cluster.Plan  { return must(upgrade.Apply(parse(config), n.host())) }
func (n *node) follow(config string) cluster.Plan { return must(upgrade.Node(parse(config), n.host())) }

func (n *node) preview(t *testing.T, config string) *upgrade.Report {
	t.Helper()
	report, err := upgrade.Preview(t.Context(), parse(config), n.host())
	require.NoError(t, err)
	return report
}

// run runs a plan that must succeed, and returns all that it said.
func run(t *testing.T, plan cluster.Plan) (result *cluster.Result, said string) {
	t.Helper()
	result, err := plan.OnEvent(func(event cluster.Event) { said += event.String() + "\n" }).Run(t.Context())
	require.NoError(t, err, said)
	return result, said
}

// refused runs a plan that must fail and leave the node as it is.
func (n *node) refused(t *testing.T, plan cluster.Plan) error {
	t.Helper()
	before := n.files("/")
	_, err := plan.Run(t.Context())
	require.Error(t, err)
	require.Equal(t, before, n.files("/"))
	return err
}

func (n *node) certificate(name string) *x509.Certificate {
	return must(pki.LoadCertificates(n.w.ctx, store.Sub(n, pki.DefaultDir), name))[0]
}
