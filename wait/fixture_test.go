package wait_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
)

// node is a machine behind a tunnel. Its connections are pipes, so that tests
// run on synctest's clock, and any address can be staged.
type node struct {
	t       testing.TB
	mu      sync.Mutex
	servers map[string]*pipeListener
}

func newNode(t testing.TB) *node { return &node{t: t, servers: map[string]*pipeListener{}} }

var errClosedPort = errors.New("tunnel: connect failed")

func (n *node) dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	listener := n.servers[address]
	n.mu.Unlock()
	if listener == nil {
		return nil, errClosedPort
	}
	near, far := net.Pipe()
	select {
	case listener.conns <- far:
		return near, nil
	case <-listener.closed:
		return nil, errClosedPort
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// serve answers at address, with TLS if config is set, until stop is called or the test ends.
func (n *node) serve(address string, config *tls.Config, handler http.HandlerFunc) (stop func()) {
	pipes := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.servers[address] = pipes
	var listener net.Listener = pipes
	if config != nil {
		listener = tls.NewListener(pipes, config)
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)} //nolint:gosec // It serves pipes.
	go func() { _ = server.Serve(listener) }()
	stop = func() { _ = server.Close() }
	n.t.Cleanup(stop)
	return stop
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l *pipeListener) Close() error   { close(l.closed); return nil }

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func reply(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func silence(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
