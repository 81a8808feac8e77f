//go:build linux

package scale_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const controlPlaneName = "cp"

var firstEndpoint = endpoint.MustParse("old.example:6443")

// world is a real control plane, whose etcd is filled directly: the API
// server would take far longer.
type world struct {
	*clustertest.Cluster
	kv pb.KVClient
}

func newWorld(b *testing.B, upTo staticpod.Component) *world {
	c := clustertest.New(b, clustertest.Options{
		Components: []staticpod.Component{upTo}, APIServerNames: []string{firstEndpoint.Host().String()},
	})
	file := filepath.Join(c.Dir, clustertest.PKIDir, "etcd", "healthcheck-client")
	conn := must(grpc.NewClient(c.Etcd.String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(file+".crt", file+".key"))},
		RootCAs:      must(pki.LoadCA(b.Context(), c.PKI, pki.EtcdCA)).Pool(),
	}))))
	b.Cleanup(func() { _ = conn.Close() })
	if upTo != staticpod.Etcd {
		must(kubeadmconfig.Upload(b.Context(), c.Client, &kubeadmconfig.ClusterConfiguration{
			KubernetesVersion: clustertest.DefaultVersion, ControlPlaneEndpoint: firstEndpoint,
		}))
		must(discovery.Publish(b.Context(), c.Client, firstEndpoint, c.CA.Bundle()))
	}
	return &world{c, pb.NewKVClient(conn)}
}

// cpu returns the time that etcd and the API server have run for, to 10 ms.
func (w *world) cpu() (sum time.Duration) {
	for _, component := range staticpod.Components() {
		if w == nil || w.Process(component) == nil {
			continue
		}
		const user, system = 13, 14
		stat := strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", w.Process(component).PID())))))
		sum += time.Duration(must(strconv.Atoi(stat[user]))+must(strconv.Atoi(stat[system]))) * 10 * time.Millisecond
	}
	return sum
}

// store puts objects from up to, but not including, to where the API server keeps resource.
func (w *world) store(b *testing.B, resource string, from, to int, build func(i int) upsert.Object) {
	const perTransaction = 50
	serializer := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	for ; from < to; from += perTransaction {
		var txn pb.TxnRequest
		for i := from; i < min(to, from+perTransaction); i++ {
			object := build(i)
			kinds, _, err := scheme.Scheme.ObjectKinds(object)
			require.NoError(b, err)
			object.GetObjectKind().SetGroupVersionKind(kinds[0])
			object.SetUID(uuid.NewUUID())
			object.SetResourceVersion("")
			var value bytes.Buffer
			require.NoError(b, serializer.Encode(object, &value))
			put := &pb.PutRequest{Key: []byte(path.Join("/registry", resource, object.GetNamespace(), object.GetName())), Value: value.Bytes()}
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		must(w.kv.Txn(b.Context(), &txn))
	}
}

// memoryNode is the control plane's node. Its files are in memory, but for
// those in the cluster's folder, and all that it can dial is that cluster.
type memoryNode struct {
	store.Memory
	cluster.Disk
	kubelet.ServiceManager
	cri.Runtime

	world *world
}

func (w *world) node(b *testing.B) *memoryNode {
	n, ctx := &memoryNode{world: w}, b.Context()
	for file, user := range map[string]kubeconfig.User{
		kubeconfig.AdminFile: kubeconfig.SuperAdmin, kubeconfig.KubeletFile: kubeconfig.Kubelet(controlPlaneName),
	} {
		config := must(kubeconfig.ForClient(firstEndpoint, w.CA, user, kubeconfig.Options{KeyType: pki.ECDSAP256}))
		require.NoError(b, n.Write(ctx, path.Join(kubeconfig.DefaultDir, file), must(config.Marshal()), store.Private))
	}
	require.NoError(b, n.Write(ctx, "/proc/7/cmdline", []byte("kubelet\x00--kubeconfig="+kubelet.KubeconfigPath+"\x00--config="+kubelet.ConfigPath+"\x00"), store.Public))
	settings := "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, healthzPort: 0, cgroupDriver: systemd}"
	require.NoError(b, n.Write(ctx, kubelet.ConfigPath, []byte(settings), store.Public))
	must(staticpod.Ensure(ctx, store.Sub(n, staticpod.DefaultManifestsDir), w.Pods...))
	return n
}

func (n *memoryNode) files(name string) store.Store {
	if strings.HasPrefix(name, n.world.Dir+"/") {
		return store.Dir("/")
	}
	return &n.Memory
}

func (n *memoryNode) Read(ctx context.Context, name string) ([]byte, error) {
	return n.files(name).Read(ctx, name)
}

func (n *memoryNode) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return n.files(name).Write(ctx, name, data, mode)
}

func (*memoryNode) WriteFrom(ctx context.Context, file string, write func(io.Writer) error) error {
	return cluster.LocalHost().Disk.WriteFrom(ctx, file, write)
}

func (*memoryNode) Open(ctx context.Context, file string) (io.ReadCloser, error) {
	return cluster.LocalHost().Disk.Open(ctx, file)
}

func (*memoryNode) Lock(context.Context, func()) (func(), error)   { return func() {}, nil }
func (*memoryNode) Active(context.Context, string) (bool, error)   { return true, nil }
func (*memoryNode) Restart(context.Context, string) error          { return nil }
func (*memoryNode) HasImage(context.Context, string) (bool, error) { return true, nil }

func (*memoryNode) Status(context.Context) (cri.Status, error) {
	return cri.Status{Ready: true, CgroupDriver: cri.CgroupSystemd}, nil
}

func (n *memoryNode) Pods(context.Context, string) (pods []cri.Pod, _ error) {
	for _, pod := range n.world.Pods {
		running := []cri.Container{{Name: pod.Name, State: cri.Running}}
		pods = append(pods, cri.Pod{ID: pod.Name, UID: "1", Name: pod.Name + "-" + controlPlaneName, Containers: running})
	}
	return pods, nil
}

// dial takes every name under "example" to the API server.
func (n *memoryNode) dial(ctx context.Context, network, address string) (net.Conn, error) {
	switch to, err := endpoint.Parse(address); {
	case err != nil:
		return nil, err
	case strings.HasSuffix(to.Host().String(), ".example"):
		address = n.world.Endpoint.String()
	case !to.OnLoopback() || !n.listensOn(to):
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (n *memoryNode) listensOn(address endpoint.Endpoint) bool {
	metrics, _ := staticpod.ArgsOf(n.world.Pods[0]).Get("listen-metrics-urls")
	return address == n.world.Endpoint || address == n.world.Etcd || strings.HasSuffix(metrics, address.String())
}

func (n *memoryNode) host() cluster.Host {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Dial, host.Proxy = n, n, n, n.dial, nil
	host.EUID = func() int { return 0 }
	host.Getenv = func(string) string { return "" }
	host.Run = func(context.Context, string, ...string) ([]byte, error) { return nil, errors.ErrUnsupported }
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Resolve = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
	}
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return n, nil }
	return host
}
