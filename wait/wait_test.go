package wait_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubeboot/kubeboot/wait"
)

var errNotYet = errors.New("not yet")

func notYet(context.Context) error { return errNotYet }

// after behaves as notYet for d, and as then from there on.
func after(d time.Duration, then error) wait.Condition {
	start := time.Now()
	return func(context.Context) error {
		if time.Since(start) < d {
			return errNotYet
		}
		return then
	}
}

func TestAWaitEndsWithin100msOfTheCondition(t *testing.T) {
	for _, d := range []time.Duration{0, time.Millisecond, 1234 * time.Millisecond, 3*time.Minute + time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			require.NoError(t, wait.For(t.Context(), after(d, nil)))
			assert.Less(t, time.Since(start)-d, 100*time.Millisecond)
		})
	}
}

func TestATimeoutSaysWhatWasLastSeenAndNotThatItWasCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := wait.For(t.Context(), func(ctx context.Context) error {
			if time.Since(start) < wait.DefaultTimeout-time.Second {
				return errNotYet
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "timed out after 4m0s waiting for the condition: not yet")
		require.ErrorAs(t, err, new(*wait.TimeoutError))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errNotYet)
	})
}

func TestCancellingIsNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		start := time.Now()
		time.AfterFunc(time.Second, func() { cancel(io.EOF) })
		err := wait.For(ctx, notYet)
		assert.Equal(t, time.Second, time.Since(start))
		for _, want := range []error{context.Canceled, io.EOF, errNotYet} {
			require.ErrorIs(t, err, want)
		}
		require.NotErrorAs(t, err, new(*wait.TimeoutError))
		require.ErrorIs(t, wait.For(ctx, after(0, nil)), context.Canceled)
	})
}

func TestAFatalErrorEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := wait.For(t.Context(), after(time.Second, wait.Fatal(io.EOF)))
		require.ErrorIs(t, err, io.EOF)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, wait.Fatal(nil))
	})
}

func TestRetryAfterDelaysTheNextLook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, seen := time.Now(), error(apierrors.NewTooManyRequests("busy", 3))
		require.NoError(t, wait.For(t.Context(), func(context.Context) (err error) { err, seen = seen, nil; return err }))
		assert.InDelta(t, 3, time.Since(start).Seconds(), 0.1)
	})
}

func TestAFailingCheckEndsARaceWithWhatTheWaitSaw(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		inner := func(ctx context.Context) error {
			return wait.Race(ctx, func(ctx context.Context) error { return wait.For(ctx, notYet) }, hang)
		}
		err := wait.Race(t.Context(), inner, hang, func(context.Context) error {
			if time.Since(start) > time.Second {
				return io.EOF
			}
			return nil
		})
		require.EqualError(t, err, "EOF (while waiting for the condition: not yet)")
		require.ErrorIs(t, err, io.EOF)
		require.NotErrorIs(t, err, context.Canceled)
		assert.Less(t, time.Since(start), 2*time.Second)
	})
}

func TestTheWaitsOwnResultWinsARace(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	require.Equal(t, io.EOF, wait.Race(t.Context(), after(0, io.EOF), hang))
	require.NoError(t, wait.Race(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return nil }, notYet))
}
