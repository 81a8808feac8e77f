package wait_test

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/wait"
)

func TestAnAddressThatDroppedPacketsIsSeenSoonAfterItOpens(t *testing.T) {
	for _, d := range []time.Duration{time.Millisecond, 1100 * time.Millisecond, 31 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			n, opens := newNode(t), time.Now().Add(d)
			n.serve(kubeletAddress, nil, reply(200, "ok"))
			var pending atomic.Int32
			dial := func(ctx context.Context, network, address string) (net.Conn, error) {
				if time.Now().Before(opens) {
					assert.LessOrEqual(t, pending.Add(1), int32(10))
					defer pending.Add(-1)
					<-ctx.Done()
					return nil, ctx.Err()
				}
				return n.dial(ctx, network, address)
			}
			require.NoError(t, wait.Kubelet(t.Context(), wait.Options{Dial: dial}))
			assert.LessOrEqual(t, time.Since(opens), 300*time.Millisecond)
		})
	}
}

func TestAServerThatIsSlowToAnswerIsStillHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, start := newNode(t), time.Now()
		n.serve(kubeletAddress, nil, func(_ http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(8 * time.Second):
			case <-r.Context().Done():
			}
		})
		require.NoError(t, wait.Kubelet(t.Context(), wait.Options{Dial: n.dial}))
		assert.Equal(t, 8*time.Second, time.Since(start))
	})
}
