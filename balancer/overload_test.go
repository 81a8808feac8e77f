package balancer

import (
	"context"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitingForACoreIsNoTimeout(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var (
		busy sync.WaitGroup
		done atomic.Bool
	)
	defer busy.Wait()
	defer done.Store(true)
	for range 8 {
		busy.Go(func() {
			for !done.Load() {
				continue
			}
		})
	}
	// The server accepts at once, and the goroutine that dials then waits its turn.
	b := &Balancer{opts: Options{Timeout: time.Millisecond, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		runtime.Gosched()
		return nil, ctx.Err()
	}}}
	_, err := b.dial(t.Context(), "tcp", "127.0.0.1:6443")
	require.NoError(t, err)

	b.opts.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	_, err = b.dial(t.Context(), "tcp", "127.0.0.1:6443")
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}
