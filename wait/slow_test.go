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
		var asked atomic.Int32
		n.serve(kubeletAddress, nil, func(_ http.ResponseWriter, r *http.Request) {
			asked.Add(1)
			select {
			case <-time.After(8 * time.Second):
			case <-r.Context().Done():
			}
		})
		require.NoError(t, wait.Kubelet(t.Context(), wait.Options{Dial: n.dial}))
		assert.Equal(t, 8*time.Second, time.Since(start))
		assert.EqualValues(t, 1, asked.Load(), "more requests would only slow it further")
	})
}

func TestAServerThatKeepsAnsweringSlowlyIsAskedLessOften(t *testing.T) {
	for name, test := range map[string]struct {
		answers []time.Duration
		pauses  time.Duration
	}{
		"quick":     {[]time.Duration{0, 0, 0, 0}, 150 * time.Millisecond},
		"slow once": {[]time.Duration{0, 3 * time.Second, 0, 0}, 150 * time.Millisecond},
		"slow":      {[]time.Duration{time.Second / 4, time.Second / 4, time.Second / 4, 0}, 2050 * time.Millisecond},
		"very slow": {[]time.Duration{5 * time.Second, 5 * time.Second, 0}, 2050 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, start, left, want := newNode(t), time.Now(), test.answers, test.pauses
			n.serve(kubeletAddress, nil, func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(left[0])
				if want, left = want+left[0], left[1:]; len(left) > 0 {
					w.WriteHeader(http.StatusInternalServerError)
				}
			})
			require.NoError(t, wait.Kubelet(t.Context(), wait.Options{Dial: n.dial}))
			assert.Equal(t, want, time.Since(start), name)
		})
	}
}
