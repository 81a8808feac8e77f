// Package balancer keeps a node in touch with its cluster when a control plane
// dies. It is a TCP proxy on loopback, port 7445 on both IP families, that
// passes each connection to an API server that is ready:
//
//	b, err := balancer.Start(ctx, balancer.Options{Node: store.Dir("/")})
//	defer b.Close()
//
// It learns the API servers from the default/kubernetes EndpointSlice and
// remembers them on disk, so after a reboot any one of them is enough. It uses
// only those whose certificate is the cluster's, and prefers the node's own.
// When one stops answering, the connections to it are closed, so that watches
// resume elsewhere.
//
// TLS passes through untouched, so a client verifies the API server itself.
// kubeadm's certificates have no loopback name, which leaves two ways. [Point]
// makes a kubeconfig dial the balancer and verify [ServerName]. [EnsureNames]
// adds the loopback names, for pods that are given only localhost:7445.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// DefaultPort is the port of Talos's KubePrism, which network add-ons know.
	DefaultPort = 7445
	// ServerName is a name that every API server's certificate has.
	ServerName = "kubernetes.default.svc"
	// Service is the name of the service that runs the balancer on a node.
	Service = "kubeboot-balancer"
)

// Address returns where clients dial a balancer. Port 0 is [DefaultPort].
func Address(port uint16) endpoint.Endpoint {
	return endpoint.FromAddr(endpoint.Loopback(netip.IPv4Unspecified()), cmp.Or(port, DefaultPort))
}

// Options configures a balancer. It needs Node or Config.
type Options struct {
	// Node is a node's root folder. It gives what is left unset of Config (the
	// kubelet's), Local (from the manifest) and Memory. It is read again and
	// again, so the balancer can start before the node has joined.
	Node store.Store
	// Config has the cluster's CA, credentials, and a first server to ask.
	Config *rest.Config `json:"-"`
	// Local is the API server to prefer while it is ready.
	Local endpoint.Endpoint
	// Servers are used besides those that are learnt.
	Servers []endpoint.Endpoint
	// Memory keeps [MemoryFile]. With none, what is learnt ends with the balancer.
	Memory store.Store

	// Port is the loopback port. The default is [DefaultPort].
	Port uint16
	// Interval is the pause between checks of a server. The default is 400 ms.
	Interval time.Duration
	// Timeout is how long a server's machine may take to accept a connection
	// before it counts as dead. The default, 1.1 s, allows for one lost packet.
	Timeout time.Duration
	// Dial opens connections to API servers. Proxy variables are never read.
	Dial endpoint.Dialer

	// OnChange is told when a server's state changes, and OnError what keeps
	// the balancer from learning or remembering. Calls come one at a time.
	OnChange func(Server) `json:"-"`
	OnError  func(error)  `json:"-"`
}

// Balancer is a running proxy.
type Balancer struct {
	opts  Options
	stop  context.CancelFunc
	group sync.WaitGroup

	reporting sync.Mutex

	mu       sync.Mutex
	client   *client
	backends map[endpoint.Endpoint]*backend
}

// Start listens, and serves until ctx ends or [Balancer.Close] is called. No
// API server has to be up. A machine that lacks one IP family gets the other.
func Start(ctx context.Context, opts Options) (*Balancer, error) {
	if opts.Node == nil && opts.Config == nil {
		return nil, errors.New("the balancer needs the cluster's CA: set Options.Node or Options.Config")
	}
	if opts.Interval < 0 || opts.Timeout < 0 {
		return nil, errors.New("the balancer's Interval and Timeout cannot be negative")
	}
	opts.Port = cmp.Or(opts.Port, DefaultPort)
	opts.Interval = cmp.Or(opts.Interval, 400*time.Millisecond)
	opts.Timeout = cmp.Or(opts.Timeout, 1100*time.Millisecond)
	if opts.Memory == nil && opts.Node != nil {
		opts.Memory = store.Sub(opts.Node, MemoryDir)
	} else if opts.Memory == nil {
		opts.Memory = &store.Memory{}
	}
	b := &Balancer{opts: opts, backends: map[endpoint.Endpoint]*backend{}}
	if opts.Config != nil {
		if err := b.useCredentials(opts.Config); err != nil {
			return nil, err
		}
	}
	listeners, err := listen(ctx, opts.Port)
	if err != nil {
		return nil, err
	}
	ctx, b.stop = context.WithCancel(ctx)
	for _, listener := range listeners {
		b.group.Go(func() { b.accept(ctx, listener) })
		b.group.Go(func() {
			<-ctx.Done()
			_ = listener.Close()
		})
	}
	b.group.Go(func() { b.follow(ctx) })
	return b, nil
}

// Address returns where clients dial the balancer.
func (b *Balancer) Address() endpoint.Endpoint { return Address(b.opts.Port) }

// Close closes the port and every connection, and waits for that.
func (b *Balancer) Close() error {
	b.stop()
	b.group.Wait()
	b.currentClient().close()
	return nil
}

func listen(ctx context.Context, port uint16) (listeners []net.Listener, err error) {
	for _, family := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		var listener net.Listener
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", endpoint.FromAddr(endpoint.Loopback(family), port).String())
		if err == nil {
			listeners = append(listeners, listener)
		} else if !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
			// "localhost" must not lead to another program on one family.
			for _, open := range listeners {
				_ = open.Close()
			}
			return nil, fmt.Errorf("start the balancer: %w; stop what has the port, or choose another", err)
		}
	}
	if len(listeners) == 0 {
		return nil, fmt.Errorf("start the balancer: %w; bring the loopback interface up", err)
	}
	return listeners, nil
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
