package etcd_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"path"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

func TestMain(m *testing.M) {
	// The tests mostly sit out etcd's five-second rule, so more can run than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// The Kubernetes releases that bring each etcd.
const etcd35, etcd36 = "v1.31.4", "v1.34.3"

var loopback = netip.MustParseAddr("127.0.0.1")

// cluster is real etcd members on loopback, run from rendered pods.
type cluster struct {
	t        testing.TB
	programs clustertest.Programs
	pki      store.Dir
	first    *node
	nodes    int
}

type node struct {
	name, clientURL, peerURL, metricsURL, dataDir string
	process                                       *clustertest.Process
}

func newPKI(t testing.TB) store.Dir {
	set, err := pki.ClusterSet(pki.ClusterOptions{NodeName: "cp", Address: loopback, KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	dir := store.Dir(t.TempDir())
	_, err = pki.Ensure(t.Context(), dir, set)
	require.NoError(t, err)
	return dir
}

// newCluster starts a cluster of one member.
func newCluster(t testing.TB, version string) *cluster {
	programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: release.MustParse(version), Names: []string{"etcd"}})
	require.NoError(t, err)
	c := &cluster{t: t, programs: programs, pki: newPKI(t)}
	c.first = c.newNode()
	require.NoError(t, c.start(c.first, nil))
	return c
}

func (c *cluster) newNode() *node {
	ports, err := clustertest.FreePorts(3)
	require.NoError(c.t, err)
	c.nodes++
	return &node{name: fmt.Sprint("cp-", c.nodes), dataDir: c.t.TempDir(),
		clientURL: endpoint.FromAddr(loopback, ports[0]).URL(), peerURL: endpoint.FromAddr(loopback, ports[1]).URL(),
		metricsURL: "http://" + endpoint.FromAddr(loopback, ports[2]).String()}
}

// start runs a node's etcd. A cluster's first member is also waited for.
func (c *cluster) start(n *node, peers []staticpod.Peer) error {
	opts := staticpod.Options{Version: c.programs.Version, NodeName: n.name, Address: loopback, CertificatesDir: string(c.pki)}
	opts.Etcd.DataDir, opts.Etcd.InitialCluster = n.dataDir, peers
	opts.Etcd.Args = []staticpod.Arg{
		{Name: "listen-client-urls", Value: n.clientURL}, {Name: "advertise-client-urls", Value: n.clientURL},
		{Name: "listen-peer-urls", Value: n.peerURL}, {Name: "initial-advertise-peer-urls", Value: n.peerURL},
		{Name: "listen-metrics-urls", Value: n.metricsURL}, {Name: "unsafe-no-fsync", Value: "true"},
	}
	pods, err := staticpod.Build(opts, staticpod.Etcd)
	if err != nil {
		return err
	}
	process, err := clustertest.Run(c.t.Context(), c.programs, pods[0], clustertest.RunOptions{})
	if err != nil {
		return err
	}
	n.process = process
	c.t.Cleanup(func() {
		process.Stop()
		if output := process.Output(); c.t.Failed() {
			c.t.Logf("%s: %s", n.name, output[max(0, len(output)-2000):])
		}
	})
	if peers != nil {
		return nil
	}
	return wait.Component(c.t.Context(), pods[0], wait.Options{})
}

// connect returns a client, by default of the first member.
func (c *cluster) connect(opts etcd.Options) *etcd.Client {
	if opts.Endpoints == nil {
		opts.Endpoints = []string{c.first.clientURL}
	}
	client, err := etcd.Connect(c.t.Context(), c.pki, opts)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, client.Close()) })
	return client
}

// startLearner takes a join as far as the promotion.
func (c *cluster) startLearner(client *etcd.Client, n *node) error {
	peers, _, err := client.AddLearner(c.t.Context(), n.name, n.peerURL)
	if err != nil {
		return err
	}
	return c.start(n, peers)
}

func (c *cluster) join(client *etcd.Client, n *node) error {
	if err := c.startLearner(client, n); err != nil {
		return err
	}
	_, err := client.Promote(c.t.Context(), n.peerURL)
	return err
}

// roles returns the members' names, with a learner's in brackets.
func roles(t testing.TB, client *etcd.Client) (names []string) {
	members, err := client.Members(t.Context())
	require.NoError(t, err)
	for _, member := range members {
		if member.Learner {
			member.Name = "(" + member.Name + ")"
		}
		names = append(names, member.Name)
	}
	return names
}

// awaitHealth returns the first report that is as wanted.
func awaitHealth(t testing.TB, client *etcd.Client, wanted func(etcd.Health) bool) (health etcd.Health) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	require.NoError(t, wait.For(ctx, func(ctx context.Context) (err error) {
		if health, err = client.Health(ctx); err == nil && !wanted(health) {
			return fmt.Errorf("%+v", health)
		}
		return err
	}))
	return health
}

func allWell(h etcd.Health) bool { return h.Err() == nil }

func stateOf(h etcd.Health, n *node) etcd.MemberHealth {
	for _, member := range h.Members {
		if member.HasPeerURL(n.peerURL) {
			return member
		}
	}
	return etcd.MemberHealth{}
}

// credentials serve both ends of a connection.
func (c *cluster) credentials() credentials.TransportCredentials {
	pair, err := tls.LoadX509KeyPair(filepath.Join(string(c.pki), "etcd/server.crt"), filepath.Join(string(c.pki), "etcd/server.key"))
	require.NoError(c.t, err)
	ca, err := pki.LoadCA(c.t.Context(), c.pki, pki.EtcdCA)
	require.NoError(c.t, err)
	return credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: ca.Pool(), MinVersion: tls.VersionTLS12})
}

// relay stands between a client and the members, and loses the reply to every
// change that etcd applies: by turns as an error and as silence.
type relay struct {
	mu   sync.Mutex
	lost []string
	dial endpoint.Dialer
}

func (c *cluster) newRelay() *relay {
	r, creds := &relay{}, c.credentials()
	server := grpc.NewServer(grpc.Creds(creds), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		ctx := stream.Context()
		method, _ := grpc.Method(ctx)
		headers, _ := metadata.FromIncomingContext(ctx)
		conn, err := grpc.NewClient("passthrough:///"+headers.Get(":authority")[0], grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer conn.Close()
		var request, reply emptypb.Empty // which carry any message as unknown fields
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		// The request goes on even if the client stops waiting, as one on the wire does.
		onward, cancel := context.WithTimeout(metadata.NewOutgoingContext(c.t.Context(), headers), 10*time.Second)
		defer cancel()
		if err := conn.Invoke(onward, method, &request, &reply); err != nil {
			return err
		}
		if method = path.Base(method); method == "MemberList" || method == "Status" {
			return stream.SendMsg(&reply)
		}
		r.mu.Lock()
		r.lost = append(r.lost, method)
		silent := len(r.lost)%3 == 0
		r.mu.Unlock()
		if silent {
			<-ctx.Done()
		}
		return status.Error(codes.Unavailable, "etcdserver: request timed out")
	}), grpc.WaitForHandlers(true))
	listener, err := new(net.ListenConfig).Listen(c.t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(c.t, err)
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(server.Stop)
	r.dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}
	return r
}

func (r *relay) lostReplies() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lost[:len(r.lost):len(r.lost)]
}
