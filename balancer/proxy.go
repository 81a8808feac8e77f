package balancer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"
)

const (
	// headStart is how long a server has to accept before the next is tried
	// too. It hides a death that no check has noticed yet.
	headStart = 200 * time.Millisecond
	// holdTime is how long a client is kept waiting when no server is usable.
	holdTime     = 3 * time.Second
	retryPause   = 50 * time.Millisecond
	timeoutParts = 5
)

func (b *Balancer) accept(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			b.group.Go(func() { b.serve(ctx, conn) })
		} else if !pause(ctx, retryPause) { // a shortage of descriptors passes
			return
		}
	}
}

func (b *Balancer) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	server := b.connect(ctx)
	for deadline := time.Now().Add(holdTime); server.conn == nil; server = b.connect(ctx) {
		if time.Now().After(deadline) || !pause(ctx, retryPause) {
			return
		}
	}
	hangUp := func() {
		_ = client.Close()
		_ = server.conn.Close()
	}
	defer hangUp()
	defer context.AfterFunc(server.life, hangUp)()
	pipe := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			hangUp()
		}
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pipe(server.conn, client)
	}()
	pipe(client, server.conn)
	<-sent
}

// upstream is a connection to a server, to be closed when life ends.
type upstream struct {
	conn net.Conn
	life context.Context
}

// connect tries the usable servers, best first, and takes the first to accept.
func (b *Balancer) connect(ctx context.Context) (won upstream) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting, results, pending := b.usable(), make(chan upstream), 0
	for won.conn == nil && len(waiting)+pending > 0 {
		var next <-chan time.Time
		if len(waiting) > 0 {
			server := waiting[0]
			waiting, next = waiting[1:], time.After(headStart)
			pending++
			go func() {
				conn, err := b.dial(ctx, "tcp", server.Address.String())
				if err != nil {
					conn = nil
				}
				results <- upstream{conn, server.life}
			}()
		}
		select {
		case won = <-results:
			pending--
		case <-next:
		}
	}
	cancel()
	for range pending {
		if late := <-results; late.conn != nil {
			_ = late.conn.Close()
		}
	}
	return won
}

// dialError is a failure to reach a server at all.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (b *Balancer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The time runs out in several pauses, each of which is longer by as much as
	// this process waits for a core. One deadline would take a node that is
	// overloaded for a server that is dead, and end all connections to it.
	go func() {
		for range timeoutParts {
			if !pause(ctx, b.opts.Timeout/timeoutParts) {
				return
			}
			runtime.Gosched() // a timer jumps the queue, and a socket does not
		}
		cancel(os.ErrDeadlineExceeded)
	}()
	conn, err := b.opts.Dial.DialContext(ctx, network, address)
	if err != nil && errors.Is(context.Cause(ctx), os.ErrDeadlineExceeded) {
		err = fmt.Errorf("dial %s %s: %w", network, address, os.ErrDeadlineExceeded)
	}
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}
