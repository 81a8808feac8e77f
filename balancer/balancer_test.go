package balancer_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const patience = 30 * time.Second

// fixture is a cluster of loopback servers.
type fixture struct {
	t      testing.TB
	ca     *pki.CA
	listed atomic.Pointer[server]
	// cut holds the addresses that no new connection reaches.
	cut sync.Map
}

type server struct {
	*httptest.Server
	address       endpoint.Endpoint
	unready, slow atomic.Bool
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	ca, err := pki.NewCA(pki.CAOptions{Name: "kubernetes", KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	return &fixture{t: t, ca: ca}
}

// serve starts a server that answers with its name.
func (f *fixture) serve(name string, names ...string) *server {
	if names == nil {
		names = []string{balancer.ServerName}
	}
	pair, err := f.ca.Issue(pki.Request{CommonName: name, Names: names, Usage: pki.ServerAuth, KeyType: pki.ECDSAP256})
	require.NoError(f.t, err)
	s := &server{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch listed := f.listed.Load(); {
		case r.URL.Path == "/readyz" && s.slow.Load():
			<-r.Context().Done()
		case r.URL.Path == "/readyz" && s.unready.Load():
			w.WriteHeader(http.StatusInternalServerError)
		case strings.HasSuffix(r.URL.Path, "/endpointslices/kubernetes") && listed != nil:
			fmt.Fprintf(w, `{"endpoints": [{"addresses": ["127.0.0.1"]}], "ports": [{"port": %d}]}`, listed.address.Port())
		case r.URL.Path == "/large":
			_, _ = w.Write(make([]byte, 1<<20))
		default:
			fmt.Fprint(w, name)
		}
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}}}
	s.StartTLS()
	s.address = endpoint.MustParse(s.URL)
	f.t.Cleanup(s.Close)
	return s
}

func (f *fixture) start(opts balancer.Options) *balancer.Balancer {
	ports, err := clustertest.FreePorts(1)
	require.NoError(f.t, err)
	opts.Port = ports[0]
	if opts.Interval == 0 {
		opts.Interval = 20 * time.Millisecond
	}
	if opts.Node == nil {
		opts.Config = &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: pki.EncodeCertificates(f.ca.Cert)}}
	}
	opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if _, cut := f.cut.Load(address); cut {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	b, err := balancer.Start(f.t.Context(), opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = b.Close() })
	return b
}

func (f *fixture) await(b *balancer.Balancer, s *server, want balancer.State) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		states := map[endpoint.Endpoint]balancer.State{}
		for _, server := range b.Servers() {
			states[server.Address] = server.State
		}
		assert.Equal(t, want, states[s.address], b.Servers())
	}, patience, 5*time.Millisecond)
}

func (f *fixture) dial(address string) net.Conn {
	f.t.Helper()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: f.ca.Pool(), ServerName: balancer.ServerName}}
	conn, err := dialer.DialContext(f.t.Context(), "tcp", address)
	require.NoError(f.t, err)
	return conn
}

func (f *fixture) ask(conn net.Conn, path string) string {
	f.t.Helper()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(f.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(f.t, err)
	return string(body)
}

// who returns the name of the server that a new connection leads to.
func (f *fixture) who(address any) string {
	f.t.Helper()
	conn := f.dial(fmt.Sprint(address))
	defer conn.Close()
	return f.ask(conn, "/")
}

func assertClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err := conn.Read(make([]byte, 1))
	// A close with bytes still unread arrives as a reset.
	assert.True(t, errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET), err)
	_ = conn.Close()
}

// pair starts a balancer whose local server and one other are ready.
func pair(t testing.TB, opts balancer.Options) (f *fixture, b *balancer.Balancer, local *server) {
	f = newFixture(t)
	local, remote := f.serve("local"), f.serve("remote")
	opts.Local, opts.Servers = local.address, []endpoint.Endpoint{remote.address}
	b = f.start(opts)
	f.await(b, local, balancer.Ready)
	f.await(b, remote, balancer.Ready)
	return f, b, local
}

func TestPrefersTheLocalServerOnBothFamilies(t *testing.T) {
	f, b, _ := pair(t, balancer.Options{})
	for range 5 {
		assert.Equal(t, "local", f.who(b.Address()))
		assert.Equal(t, "local", f.who(fmt.Sprint("[::1]:", b.Address().Port())))
	}
}

func TestAnUnreadyServerGetsNoNewConnectionsAndLosesTheOld(t *testing.T) {
	f, b, local := pair(t, balancer.Options{})
	held := f.dial(b.Address().String())
	local.unready.Store(true)
	f.await(b, local, balancer.Unready)
	assert.Equal(t, "remote", f.who(b.Address()))
	assertClosed(t, held)

	local.unready.Store(false)
	f.await(b, local, balancer.Ready)
	assert.Equal(t, "local", f.who(b.Address()))
}

func TestASlowServerKeepsItsConnectionsWhileNoneIsBetter(t *testing.T) {
	f := newFixture(t)
	only := f.serve("only")
	b := f.start(balancer.Options{Local: only.address})
	f.await(b, only, balancer.Ready)
	held := f.dial(b.Address().String())
	defer held.Close()
	only.slow.Store(true)
	f.await(b, only, balancer.Unready)
	assert.Equal(t, "only", f.ask(held, "/"))
	assert.Equal(t, "only", f.who(b.Address()))
}

func TestACutCableClosesHeldConnections(t *testing.T) {
	f, b, local := pair(t, balancer.Options{})
	held := f.dial(b.Address().String())
	require.Equal(t, "local", f.ask(held, "/"))
	f.cut.Store(local.address.String(), true)
	local.slow.Store(true)
	f.await(b, local, balancer.Down)
	assertClosed(t, held)
}

func TestNewConnectionsDoNotWaitForACheck(t *testing.T) {
	f, b, local := pair(t, balancer.Options{Interval: time.Hour, Timeout: time.Hour})
	f.cut.Store(local.address.String(), true)
	assert.Equal(t, "remote", f.who(b.Address()))
}

func TestUsesOnlyThisClustersAPIServers(t *testing.T) {
	f := newFixture(t)
	foreign, kubelet := newFixture(t).serve("foreign"), f.serve("kubelet", "127.0.0.1", "node1")
	b := f.start(balancer.Options{Local: foreign.address, Servers: []endpoint.Endpoint{kubelet.address}})
	f.await(b, foreign, balancer.Untrusted)
	f.await(b, kubelet, balancer.Untrusted)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", b.Address().String())
	require.NoError(t, err)
	assertClosed(t, conn)
}

func TestLearnsServersAndRemembersThoseThatAreNoLongerListed(t *testing.T) {
	f, node := newFixture(t), &store.Memory{}
	first, second, third := f.serve("first"), f.serve("second"), f.serve("third")
	b := f.start(balancer.Options{Node: node})

	// The node joins after its balancer has started.
	config, err := kubeconfig.ForClient(first.address, f.ca, kubeconfig.Kubelet("node"), kubeconfig.Options{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	data, err := config.Marshal()
	require.NoError(t, err)
	require.NoError(t, node.Write(t.Context(), "/etc/kubernetes/kubelet.conf", data, store.Private))
	for _, listed := range []*server{second, third} {
		f.listed.Store(listed)
		f.await(b, listed, balancer.Ready)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		memory, _ := node.Read(t.Context(), balancer.MemoryDir+"/"+balancer.MemoryFile)
		for _, s := range []*server{first, second, third} {
			assert.Contains(c, string(memory), `"`+s.address.String()+`"`)
		}
	}, patience, 5*time.Millisecond)
	require.NoError(t, b.Close())

	first.Close()
	third.Close()
	f.cut.Store(second.address.String(), true)
	b = f.start(balancer.Options{Node: node})
	f.await(b, second, balancer.Down)
	f.cut.Clear()
	f.await(b, second, balancer.Ready)
	assert.Equal(t, "second", f.who(b.Address()))
}

func TestFollowsARotatedCAAndKeepsItsConnections(t *testing.T) {
	f, next, node := newFixture(t), newFixture(t), &store.Memory{}
	s, successor := f.serve("only"), next.serve("successor")
	var rotated atomic.Bool
	rotating := httptest.NewUnstartedServer(s.Config.Handler)
	rotating.Config.ErrorLog = s.Config.ErrorLog
	rotating.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if rotated.Load() {
			return &successor.TLS.Certificates[0], nil
		}
		return &s.TLS.Certificates[0], nil
	}}
	// Each check meets the certificate anew, as after a restart.
	rotating.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			w.Header().Set("Connection", "close")
		}
		s.Config.Handler.ServeHTTP(w, r)
	})
	rotating.StartTLS()
	t.Cleanup(rotating.Close)
	address := endpoint.MustParse(rotating.URL)
	f.listed.Store(&server{address: address})
	credentials := func(ca *pki.CA, trusted ...*x509.Certificate) {
		config, err := kubeconfig.ForClient(address, ca, kubeconfig.Kubelet("node"), kubeconfig.Options{KeyType: pki.ECDSAP256})
		require.NoError(t, err)
		data, err := config.Marshal()
		require.NoError(t, err)
		encode := func(certs ...*x509.Certificate) string {
			return base64.StdEncoding.EncodeToString(pki.EncodeCertificates(certs...))
		}
		require.Contains(t, string(data), encode(ca.Cert))
		data = []byte(strings.Replace(string(data), encode(ca.Cert), encode(trusted...), 1))
		require.NoError(t, node.Write(t.Context(), "/etc/kubernetes/kubelet.conf", data, store.Private))
	}
	credentials(f.ca, f.ca.Cert)
	var distrusted atomic.Bool
	b := f.start(balancer.Options{Node: node, Interval: 100 * time.Millisecond, OnChange: func(s balancer.Server) {
		distrusted.CompareAndSwap(false, s.State == balancer.Untrusted)
	}})
	f.await(b, &server{address: address}, balancer.Ready)
	held := f.dial(b.Address().String())
	defer held.Close()

	credentials(next.ca, f.ca.Cert, next.ca.Cert)
	rotated.Store(true)
	assert.Never(t, distrusted.Load, 1500*time.Millisecond, 10*time.Millisecond)
	assert.Equal(t, "only", f.ask(held, "/"))
	assert.Equal(t, "only", next.who(b.Address()))
}

func TestDamagedMemoryIsReplacedAndANewerOneKept(t *testing.T) {
	for content, kept := range map[string]bool{`{"format": 1, "serv`: false, `{"format": 2, "servers": {}}`: true} {
		f, memory, told := newFixture(t), &store.Memory{}, make(chan error, 100)
		require.NoError(t, memory.Write(t.Context(), balancer.MemoryFile, []byte(content), store.Public))
		first, second := f.serve("first"), f.serve("second")
		f.listed.Store(second)
		b := f.start(balancer.Options{Local: first.address, Memory: memory, OnError: func(err error) { told <- err }})
		f.await(b, second, balancer.Ready)
		require.ErrorContains(t, <-told, balancer.MemoryFile)
		assert.Eventually(t, func() bool {
			data, _ := memory.Read(t.Context(), balancer.MemoryFile)
			return (string(data) == content) == kept
		}, patience, 5*time.Millisecond)
	}
}

func TestStartRefuses(t *testing.T) {
	_, err := balancer.Start(t.Context(), balancer.Options{})
	require.ErrorContains(t, err, "Options.Node")
	_, err = balancer.Start(t.Context(), balancer.Options{Config: &rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}}})
	require.ErrorIs(t, err, balancer.ErrUnverified)
	running := newFixture(t).start(balancer.Options{})
	_, err = balancer.Start(t.Context(), balancer.Options{Node: &store.Memory{}, Port: running.Address().Port()})
	require.ErrorContains(t, err, "stop what has the port")
}

func TestCloseEndsEverything(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	f, b, _ := pair(t, balancer.Options{})
	held := f.dial(b.Address().String())
	require.NoError(t, b.Close())
	assertClosed(t, held)
}

func BenchmarkBalancer(b *testing.B) {
	f, running, local := pair(b, balancer.Options{Interval: time.Second})
	for _, way := range []struct {
		name    string
		address endpoint.Endpoint
	}{{"direct", local.address}, {"balanced", running.Address()}} {
		b.Run("connect/"+way.name, func(b *testing.B) {
			for b.Loop() {
				f.who(way.address)
			}
		})
		for name, path := range map[string]string{"request": "/", "megabyte": "/large"} {
			b.Run(name+"/"+way.name, func(b *testing.B) {
				conn := f.dial(way.address.String())
				defer conn.Close()
				for b.Loop() {
					f.ask(conn, path)
				}
			})
		}
	}
}
