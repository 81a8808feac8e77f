package repair_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// endpointNode is a node in memory. Only its certificates are on disk, where the API server reads them.
type endpointNode struct {
	store.Memory
	cluster.Disk
	kubelet.ServiceManager
	cri.Runtime

	cluster    *clustertest.Cluster
	restarts   int
	restartErr error
}

func (n *endpointNode) Read(ctx context.Context, name string) ([]byte, error) {
	if strings.HasPrefix(name, n.cluster.Dir) {
		return store.Dir("/").Read(ctx, name)
	}
	return n.Memory.Read(ctx, name)
}

func (n *endpointNode) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if strings.HasPrefix(name, n.cluster.Dir) {
		return store.Dir("/").Write(ctx, name, data, mode)
	}
	return n.Memory.Write(ctx, name, data, mode)
}

func (*endpointNode) Lock(context.Context, func()) (func(), error)    { return func() {}, nil }
func (*endpointNode) Active(context.Context, string) (bool, error)    { return true, nil }
func (*endpointNode) Pods(context.Context, string) ([]cri.Pod, error) { return nil, nil }
func (*endpointNode) Status(context.Context) (cri.Status, error)      { return cri.Status{Ready: true}, nil }
func (*endpointNode) HasImage(context.Context, string) (bool, error)  { return true, nil }

func (n *endpointNode) Restart(context.Context, string) error {
	n.restarts++
	return n.restartErr
}

func (n *endpointNode) host(dial endpoint.Dialer) cluster.Host {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Dial, host.Proxy = n, n, n, dial, nil
	host.Run = func(context.Context, string, ...string) ([]byte, error) { return nil, errors.ErrUnsupported }
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return n, nil }
	return host
}

func (n *endpointNode) put(t *testing.T, file string, server endpoint.Endpoint, user kubeconfig.User) {
	t.Helper()
	config, err := kubeconfig.ForClient(server, n.cluster.CA, user, kubeconfig.Options{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	data, err := config.Marshal()
	require.NoError(t, err)
	require.NoError(t, n.Write(t.Context(), kubeconfig.DefaultDir+"/"+file, data, store.Private))
}

func (n *endpointNode) server(t *testing.T, file string) endpoint.Endpoint {
	t.Helper()
	config, err := kubeconfig.Load(t.Context(), n, kubeconfig.DefaultDir+"/"+file)
	require.NoError(t, err)
	server, err := config.Server()
	require.NoError(t, err)
	return server
}

func TestSetEndpointOnARealServer(t *testing.T) {
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}, APIServerNames: []string{"old.example"}})
	ctx, client := t.Context(), c.Client
	old, to, balancer := endpoint.MustParse("old.example"), endpoint.MustParse("new.example:443"), endpoint.MustParse("127.0.0.1:7445")

	// The old endpoint is gone already: it has no route.
	var routes sync.Map
	routes.Store(c.Endpoint.String(), c.Endpoint.String())
	routes.Store(to.String(), c.Endpoint.String())
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		target, ok := routes.Load(address)
		if !ok {
			return nil, errors.New("no route to " + address)
		}
		return new(net.Dialer).DialContext(ctx, network, target.(string))
	}
	serve := func(address string, ca *pki.CA, names ...string) {
		pair, err := ca.Issue(pki.Request{CommonName: "server", Names: names, Usage: pki.ServerAuth, KeyType: pki.ECDSAP256})
		require.NoError(t, err)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "cp", "uid": "another"}}`)
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}}}
		server.StartTLS()
		t.Cleanup(server.Close)
		routes.Store(address, server.Listener.Addr().String())
	}
	register := func(name string, labels map[string]string) {
		_, err := client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	newNode := func(name string, labels map[string]string) *endpointNode {
		n := &endpointNode{cluster: c}
		register(name, labels)
		n.put(t, kubeconfig.KubeletFile, old, kubeconfig.Kubelet(name))
		require.NoError(t, n.Write(ctx, "/proc/7/cmdline", []byte("kubelet\x00--kubeconfig="+kubelet.KubeconfigPath+"\x00--config="+kubelet.ConfigPath+"\x00"), store.Public))
		require.NoError(t, n.Write(ctx, kubelet.ConfigPath, []byte("{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, healthzPort: 0}"), store.Public))
		return n
	}
	role := map[string]string{kubelet.ControlPlaneLabel: ""}
	cp, worker := newNode("cp", role), newNode("worker", nil)
	cp.put(t, kubeconfig.AdminFile, old, kubeconfig.Admin)
	cp.put(t, kubeconfig.SuperAdminFile, balancer, kubeconfig.SuperAdmin)
	_, err := staticpod.Ensure(ctx, store.Sub(cp, staticpod.DefaultManifestsDir), c.Pods[1])
	require.NoError(t, err)

	_, err = kubeadmconfig.Upload(ctx, client, &kubeadmconfig.ClusterConfiguration{KubernetesVersion: "v1.34.3", ControlPlaneEndpoint: old})
	require.NoError(t, err)
	_, err = discovery.Publish(ctx, client, old, c.CA.Bundle())
	require.NoError(t, err)
	invite, err := discovery.Invite(ctx, client, token.Options{})
	require.NoError(t, err)
	_, err = addon.EnsureKubeProxy(ctx, client, addon.Options{Endpoint: old})
	require.NoError(t, err)
	_, err = upsert.Objects(ctx, client, componentconfig.ConfigMap("cni", map[string]string{"host": "old.example", "other": "bold.example"}, false))
	require.NoError(t, err)

	waitsFor := func(t *testing.T, n *endpointNode, nodes ...string) {
		t.Helper()
		_, err := repair.SetEndpoint(n.host(dial), to).Run(ctx)
		var waiting *cluster.WaitingError
		require.ErrorAs(t, err, &waiting)
		assert.Equal(t, nodes, waiting.Nodes)
	}
	published := func(t *testing.T) endpoint.Endpoint {
		info, err := discovery.Read(ctx, client)
		require.NoError(t, err)
		return info.Endpoint
	}

	t.Run("an endpoint that leads elsewhere is refused untouched", func(t *testing.T) {
		foreign, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
		require.NoError(t, err)
		serve("foreign.example:6443", foreign, "foreign.example", "kubernetes.default.svc")
		serve("kubelet.example:6443", c.CA, "kubelet.example")
		serve("twin.example:6443", c.CA, "twin.example", "kubernetes.default.svc")
		for name, why := range map[string]string{
			"foreign.example": "unknown authority", "kubelet.example": "not kubernetes.default.svc", "twin.example": "other data", "localhost": "all nodes can share",
		} {
			result, err := repair.SetEndpoint(cp.host(dial), endpoint.MustParse(name)).Run(ctx)
			require.ErrorIs(t, err, repair.ErrWrongEndpoint)
			require.ErrorContains(t, err, why)
			assert.Empty(t, result.Changes)
		}
	})

	t.Run("a dry run shows all and changes nothing", func(t *testing.T) {
		result, err := repair.SetEndpoint(cp.host(dial), to).DryRun().Run(ctx)
		require.ErrorContains(t, err, "waiting for worker")
		for _, want := range []string{"apiserver.crt", "cluster-info", "kubeadm-config", "DaemonSet kube-system/kube-proxy", "admin.conf", "restart kubelet"} {
			assert.Contains(t, result.DryRun.String(), want)
		}
		assert.Equal(t, old, published(t))
		assert.Equal(t, old, cp.server(t, kubeconfig.AdminFile))
		waitsFor(t, worker)
	})

	t.Run("nothing is published until every API server has the name", func(t *testing.T) {
		register("down", role)
		serve("192.0.2.2:6443", c.CA, "kubernetes.default.svc")
		_, err := client.DiscoveryV1().EndpointSlices("default").Create(ctx, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, AddressType: discoveryv1.AddressTypeIPv4,
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.2"}}}, Ports: []discoveryv1.EndpointPort{{Port: new(int32(6443))}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		waitsFor(t, cp, "192.0.2.2:6443", "down")
		assert.Equal(t, old, published(t))
		assert.Equal(t, old, cp.server(t, kubeconfig.AdminFile))

		require.NoError(t, client.CoreV1().Nodes().Delete(ctx, "down", metav1.DeleteOptions{}))
		serve("192.0.2.2:6443", c.CA, "kubernetes.default.svc", "new.example")
		waitsFor(t, cp, "worker")
		found, err := discovery.Fetch(ctx, to, invite.Token, discovery.Options{Pins: invite.Pins, Dial: dial})
		require.NoError(t, err, "no controller manager runs, so the signature is ours")
		assert.Equal(t, to, found.Endpoint)
		assert.Equal(t, to, cp.server(t, kubeconfig.AdminFile))
		assert.Equal(t, c.Endpoint, cp.server(t, kubeconfig.KubeletFile))
		assert.Equal(t, balancer, cp.server(t, kubeconfig.SuperAdminFile))
		proxy, err := client.CoreV1().ConfigMaps("kube-system").Get(ctx, addon.KubeProxyName, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Contains(t, proxy.Data[addon.KubeProxyKubeconfigKey], to.URL())
		assert.Equal(t, componentconfig.Hash(proxy.Data), proxy.Annotations[componentconfig.HashAnnotation])
	})

	t.Run("a restart that failed is still owed", func(t *testing.T) {
		worker.restartErr = errors.New("cut short")
		_, err := repair.SetEndpoint(worker.host(dial), to).Run(ctx)
		require.ErrorIs(t, err, worker.restartErr)
		waitsFor(t, cp, "worker")
		worker.restartErr = nil
		waitsFor(t, worker, "cp")
		assert.Equal(t, 2, worker.restarts)
		assert.Equal(t, to, worker.server(t, kubeconfig.KubeletFile))
	})

	t.Run("the end lists what is left, and a rerun changes nothing", func(t *testing.T) {
		left := []string{"ConfigMap kube-system/cni (data.host) still mentions old.example:6443"}
		for _, plan := range []cluster.Plan{repair.SetEndpoint(cp.host(dial), to).DryRun(), repair.SetEndpoint(cp.host(dial), to)} {
			result, err := plan.Run(ctx)
			require.NoError(t, err)
			assert.Equal(t, left, result.Warnings)
		}
		for _, n := range []*endpointNode{cp, worker} {
			result, err := repair.SetEndpoint(n.host(dial), to).Run(ctx)
			require.NoError(t, err)
			assert.Empty(t, result.Changes.Changed())
		}
	})

	t.Run("a kube-proxy on a local balancer stays there", func(t *testing.T) {
		_, err := addon.EnsureKubeProxy(ctx, client, addon.Options{Endpoint: balancer})
		require.NoError(t, err)
		changes, err := addon.MoveKubeProxy(ctx, client, old)
		require.NoError(t, err)
		assert.Empty(t, changes.Changed())
	})
}
