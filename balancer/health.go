package balancer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
)

// State is what the last check of a server showed.
type State string

// The states of a server.
const (
	// Unchecked is a server's state until its first check ends.
	Unchecked State = "unchecked"
	// Ready servers pass /readyz.
	Ready State = "ready"
	// Unready servers are the cluster's, and are used only if none is ready.
	Unready State = "unready"
	// Down servers accept no connection.
	Down State = "down"
	// Untrusted servers show a certificate that is not of this cluster's API servers.
	Untrusted State = "untrusted"
)

func (s State) usable() bool { return s == Ready || s == Unready }

// drainChecks is for how many intervals an unready server keeps its
// connections. One that shuts down ends them itself; one that has lost etcd
// would serve stale watches for ever.
const drainChecks = 25

// Server is an API server as the balancer sees it.
type Server struct {
	Address endpoint.Endpoint
	State   State
	// Err is why the server is not ready.
	Err error
}

// String reads like "192.0.2.10:6443 is down: connection refused".
func (s Server) String() string {
	if s.Err != nil {
		return fmt.Sprintf("%s is %s: %v", s.Address, s.State, s.Err)
	}
	return fmt.Sprintf("%s is %s", s.Address, s.State)
}

// rank orders servers in the same state.
type rank int

const (
	local rank = iota
	listed
	// other is a server that the cluster does not list, such as a load balancer.
	other
)

// backend is a server and what is held to it. Balancer.mu guards it.
type backend struct {
	Server
	rank  rank
	since time.Time
	// forget ends the checks, and life with them.
	forget context.CancelFunc
	// life is that of the connections made now, and hangUp ends it.
	life   context.Context
	hangUp context.CancelFunc
}

// Servers returns every server that the balancer knows, by address.
func (b *Balancer) Servers() []Server {
	b.mu.Lock()
	defer b.mu.Unlock()
	var servers []Server
	for _, server := range b.backends {
		servers = append(servers, server.Server)
	}
	slices.SortFunc(servers, func(x, y Server) int { return strings.Compare(x.Address.String(), y.Address.String()) })
	return servers
}

// usable returns copies of the servers to try, best first, and equals at random.
func (b *Balancer) usable() []backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	var ready, unready []backend
	for _, server := range b.backends {
		switch server.State {
		case Ready:
			ready = append(ready, *server)
		case Unready:
			unready = append(unready, *server)
		}
	}
	for _, servers := range [][]backend{ready, unready} {
		rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
		slices.SortStableFunc(servers, func(x, y backend) int { return cmp.Compare(x.rank, y.rank) })
	}
	return append(ready, unready...)
}

// setServers starts checking the servers that are new, and drops those that are gone.
func (b *Balancer) setServers(ctx context.Context, ranks map[endpoint.Endpoint]rank) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for address, server := range b.backends {
		if _, wanted := ranks[address]; !wanted {
			server.forget()
			delete(b.backends, address)
		}
	}
	for address, rank := range ranks {
		if b.backends[address] == nil {
			server := &backend{Server: Server{Address: address, State: Unchecked}}
			var known context.Context
			known, server.forget = context.WithCancel(ctx)
			server.life, server.hangUp = context.WithCancel(known)
			b.backends[address] = server
			b.group.Go(func() {
				for ok := true; ok; ok = pause(known, b.opts.Interval) {
					b.check(known, server)
				}
			})
		}
		b.backends[address].rank = rank
	}
}

// check asks /readyz. A late answer proves nothing, since a busy server or an
// etcd election delays it too. So meanwhile it sees whether the machine still
// accepts connections, which takes only its kernel.
func (b *Balancer) check(ctx context.Context, server *backend) {
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	answer, start := make(chan error, 1), time.Now()
	b.group.Go(func() { answer <- b.askReady(asking, server.Address) })
	for {
		select {
		case err := <-answer:
			b.record(ctx, server, err)
			return
		case <-time.After(headStart):
		}
		conn, err := b.dial(ctx, "tcp", server.Address.String())
		if err != nil {
			b.record(ctx, server, err)
			return
		}
		_ = conn.Close()
		if time.Since(start) > b.opts.Timeout {
			b.record(ctx, server, errSlow)
		}
	}
}

var errSlow = errors.New("/readyz is slow to answer")

// judge returns the state that follows from a check's error.
func judge(before State, err error) State {
	_, answered := errors.AsType[*statusError](err)
	_, unreachable := errors.AsType[dialError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return Ready
	case untrusted:
		return Untrusted
	case answered, before.usable() && !unreachable:
		return Unready
	}
	return Down
}

func (b *Balancer) record(ctx context.Context, server *backend, err error) {
	if ctx.Err() != nil {
		return
	}
	others := b.usable()
	b.mu.Lock()
	before := server.State
	if server.State, server.Err = judge(before, err), err; server.State != before {
		server.since = time.Now()
	}
	drained := server.State == Unready && time.Since(server.since) > drainChecks*b.opts.Interval &&
		len(others) > 0 && others[0].State == Ready
	if drained || !server.State.usable() {
		server.hangUp()
		server.life, server.hangUp = context.WithCancel(ctx)
	}
	now := server.Server
	b.mu.Unlock()
	if now.State != before && b.opts.OnChange != nil {
		b.reporting.Lock()
		defer b.reporting.Unlock()
		b.opts.OnChange(now)
	}
}
