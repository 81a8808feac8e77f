package cri

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

const (
	// queryTimeout abandons a runtime that has hung. Pulls have no limit of their own.
	queryTimeout = 15 * time.Second
	// changeTimeout is the kubelet's own limit for stopping or removing a pod.
	changeTimeout = 2 * time.Minute
	// maxReply is the kubelet's own limit for a reply.
	maxReply = 16 << 20
)

// dockerDown is what cri-dockerd passes on, with no code, when Docker does not answer it.
var dockerDown = regexp.MustCompile(`(?i)connect to the Docker (daemon|API)`)

// Client is a [Runtime] reached over gRPC.
type Client struct {
	socket  string
	conn    *grpc.ClientConn
	runtime runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
}

var _ Runtime = (*Client)(nil)

// Connect returns a client for the runtime at a socket, given as
// "unix:///path" or "/path"; empty means [ContainerdSocket]. A nil dial means
// this machine. Nothing is dialled until the first call, and a runtime that
// restarts is found again. Close the client when done.
func Connect(socket string, dial endpoint.Dialer) (*Client, error) {
	file, err := socketPath(cmp.Or(socket, ContainerdSocket))
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return dial.DialContext(ctx, "unix", file)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: queryTimeout,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)),
	)
	if err != nil {
		return nil, fmt.Errorf("connect to unix://%s: %w", file, err)
	}
	return &Client{"unix://" + file, conn, runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn)}, nil
}

// Close releases the connection.
func (c *Client) Close() error { return c.conn.Close() }

// HasImage implements [Runtime].
func (c *Client) HasImage(ctx context.Context, image string) (bool, error) {
	query, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := c.images.ImageStatus(query, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	return reply.GetImage() != nil, c.explain(ctx, "look for image "+image, unlessGone(err, image))
}

// PullImage implements [Runtime].
func (c *Client) PullImage(ctx context.Context, image string) error {
	_, err := c.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	if code := status.Code(err); ctx.Err() == nil && (code == codes.DeadlineExceeded || code == codes.Unimplemented) {
		// Here these speak of the registry, not of the runtime.
		return fmt.Errorf("pull %s: %s", image, status.Convert(err).Message())
	}
	return c.explain(ctx, "pull "+image, err)
}

// explain turns a gRPC error into one that says what failed and what to do.
func (c *Client) explain(ctx context.Context, action string, err error) error {
	if err == nil {
		return nil
	}
	// The runtime is sent the deadline, and may notice it first.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%s: %w", action, retry.Ended(ctx))
	}
	switch reply := status.Convert(err); {
	case reply.Code() == codes.Unavailable, reply.Code() == codes.DeadlineExceeded, dockerDown.MatchString(reply.Message()):
		return fmt.Errorf("%s: %w at %s: %s", action, ErrUnavailable, c.socket, reply.Message())
	case reply.Code() == codes.Unimplemented:
		return fmt.Errorf("%s: %w at %s: it does not serve CRI v1; for containerd, take \"cri\" out of disabled_plugins in /etc/containerd/config.toml and restart it",
			action, ErrUnavailable, c.socket)
	default:
		return fmt.Errorf("%s: %s", action, reply.Message())
	}
}
