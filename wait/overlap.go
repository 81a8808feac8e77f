package wait

import (
	"context"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/internal/retry"
)

const (
	// probeTimeout is how long a server may take over a probe.
	probeTimeout = 10 * time.Second
	// While a probe has no answer, a spare one starts at each interval and lasts
	// for spareTimeout, so that at most nine connections are open.
	spareInterval = 250 * time.Millisecond
	spareTimeout  = 2 * time.Second
)

// overlapping returns the first answer to any of several probes. One whose
// packets were dropped would not notice for seconds that the way is now open,
// and yet it cannot be given up, since its server may only be slow.
func overlapping(probe Condition) Condition {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		var probes sync.WaitGroup
		defer probes.Wait()
		defer cancel()
		answers := make(chan error, 1)
		answer := func(seen error) {
			select {
			case answers <- seen:
			default:
			}
		}
		probes.Go(func() { answer(probe(ctx)) })
		ticker := time.NewTicker(spareInterval)
		defer ticker.Stop()
		for {
			select {
			case seen := <-answers:
				return seen
			case <-ticker.C:
			}
			probes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, spareTimeout)
				defer cancel()
				if seen := probe(ctx); seen == nil || !retry.Over(ctx) {
					answer(seen)
				}
			})
		}
	}
}
