package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// This file uses etcd's gRPC stubs and not its client package, which retries
// changes blindly, backs off for seconds and picks the member to ask by itself.

// callTimeout is how long a member may take over one request.
const callTimeout = 5 * time.Second

// conn returns the connection to an endpoint. One that has failed is replaced,
// so that gRPC's back-off never delays the sight of a member that has come up.
func (c *Client) conn(at endpoint.Endpoint) (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns == nil {
		return nil, ErrClosed
	}
	if conn := c.conns[at]; conn != nil {
		if conn.GetState() != connectivity.TransientFailure {
			return conn, nil
		}
		_ = conn.Close()
		delete(c.conns, at)
	}
	conn, err := grpc.NewClient("passthrough:///"+at.String(),
		grpc.WithTransportCredentials(c.credentials),
		grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 2 * callTimeout, Timeout: 2 * callTimeout}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return c.opts.Dial.DialContext(ctx, "tcp", at.String())
		}))
	if err == nil {
		c.conns[at] = conn
	}
	return conn, err
}

// request is one RPC.
type request[T any] func(context.Context, *grpc.ClientConn) (T, error)

// call sends one request to one endpoint.
func call[T any](ctx context.Context, c *Client, at endpoint.Endpoint, send request[T]) (reply T, err error) {
	conn, err := c.conn(at)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if reply, err = send(ctx, conn); err != nil {
		err = fmt.Errorf("%s: %w", memberURL{c.scheme, at}, classify(err))
	}
	return reply, err
}

// classify strips gRPC's wording from an error and marks whether it will pass.
// A refusal that stems from the state of the cluster does, since the next
// attempt starts with a fresh look at that state.
func classify(err error) error {
	reply, fromGRPC := status.FromError(err)
	if !fromGRPC {
		return err
	}
	message := reply.Message()
	if _, inner, ok := strings.Cut(message, `desc = "`); ok {
		message = strings.TrimPrefix(strings.TrimSuffix(inner, `"`), "transport: ")
	}
	// gRPC keeps only the text of a failed handshake.
	if strings.Contains(message, "x509: ") || strings.Contains(message, "remote error: tls: ") {
		return retry.Stop(fmt.Errorf("%s: %w", message, ErrUntrusted))
	}
	refused := []codes.Code{codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated, codes.Unimplemented}
	if slices.Contains(refused, reply.Code()) {
		return retry.Stop(errors.New(message))
	}
	return retry.Again(errors.New(message))
}

// answer is what one endpoint made of a request.
type answer[T any] struct {
	from  endpoint.Endpoint
	reply T
	err   error
}

// broadcast sends a request to all endpoints at once, so that a silent one
// delays nothing. It hands each answer to enough, until that returns true.
func broadcast[T any](ctx context.Context, c *Client, to []endpoint.Endpoint, send request[T], enough func(answer[T]) bool) {
	ctx, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	answers := make(chan answer[T], len(to))
	for _, at := range to {
		calls.Go(func() {
			reply, err := call(ctx, c, at, send)
			answers <- answer[T]{at, reply, err}
		})
	}
	for range to {
		if enough(<-answers) {
			return
		}
	}
}

// poll repeats attempt, and tells OnWait why.
func (c *Client) poll(ctx context.Context, attempt func(context.Context) error) error {
	var told string
	return retry.Poll(ctx, func(attemptCtx context.Context) error {
		err := attempt(attemptCtx)
		if errors.Is(err, errLookAgain) {
			err = attempt(attemptCtx)
		}
		if err != nil && c.opts.OnWait != nil && !retry.Over(ctx) && retry.Temporary(err) &&
			!errors.Is(err, errLookAgain) && err.Error() != told {
			told = err.Error()
			c.opts.OnWait(err)
		}
		return err
	})
}
