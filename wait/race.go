package wait

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/internal/retry"
)

const checkInterval = 250 * time.Millisecond

// Race runs wait and, beside it, each check four times a second. The checks
// must keep holding: the first to return any error cancels wait, and Race
// returns that error together with what wait last saw. So a check returns nil
// for whatever may yet heal. If wait succeeds, so does Race.
func Race(ctx context.Context, wait func(context.Context) error, checks ...Condition) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel(nil)
	// A pointer of this race's own tells its failure from that of a race around it.
	failure := &checkError{}
	var once sync.Once
	for _, check := range checks {
		running.Go(func() {
			for ; ctx.Err() == nil; pause(ctx, checkInterval) {
				if err := check(ctx); err != nil && !retry.Over(ctx) {
					once.Do(func() { failure.error = err; cancel(failure) })
				}
			}
		})
	}
	err := wait(ctx)
	if err == nil || !errors.Is(context.Cause(ctx), failure) {
		return err
	}
	if stopped, ok := errors.AsType[*stoppedError](err); ok {
		return fmt.Errorf("%w (while %s)", failure.error, stopped.status.Error())
	}
	return failure.error
}

type checkError struct{ error }

func (c *checkError) Unwrap() error { return c.error }
