package wait

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

const (
	// While a dial has no answer, a spare one starts at each interval and lasts
	// for spareTimeout, so that at most nine are under way.
	spareInterval = 250 * time.Millisecond
	spareTimeout  = 2 * time.Second
)

// connect returns the first answer to any of several dials. One whose packets
// were dropped would not notice for seconds that the way is now open, and yet
// it cannot be given up, since the network may only be slow.
//
// The connection is closed when ctx ends, however stuck its peer is.
func connect(ctx context.Context, dial endpoint.Dialer, address string) (net.Conn, error) {
	type answer struct {
		conn net.Conn
		err  error
	}
	answers := make(chan answer, 1)
	dialling, stop := context.WithCancel(ctx)
	var dials sync.WaitGroup
	defer dials.Wait()
	defer stop()
	try := func(limited context.Context, spare bool) {
		conn, err := dial.DialContext(limited, "tcp", address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		} else if spare && retry.Over(limited) {
			return
		}
		select {
		case answers <- answer{conn, err}:
		default:
		}
	}
	dials.Go(func() { try(dialling, false) })
	ticker := time.NewTicker(spareInterval)
	defer ticker.Stop()
	for {
		select {
		case first := <-answers:
			return first.conn, first.err
		case <-ticker.C:
		}
		dials.Go(func() {
			limited, cancel := context.WithTimeout(dialling, spareTimeout)
			defer cancel()
			try(limited, true)
		})
	}
}
