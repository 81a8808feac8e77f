package retry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubeboot/kubeboot/internal/retry"
)

var errOutage = errors.New("outage")

func outage(context.Context) error { return retry.Again(errOutage) }

func ExampleValue() {
	attempts := 0
	fmt.Println(retry.Value(context.Background(), func(context.Context) (int, error) {
		if attempts++; attempts < 3 {
			return 0, apierrors.NewServiceUnavailable("starting")
		}
		return attempts, nil
	}))
	// Output: 3 <nil>
}

func TestWhichErrorsPass(t *testing.T) {
	var nodes schema.GroupResource
	for want, errs := range map[bool][]error{
		true: {
			apierrors.NewInternalError(errOutage), apierrors.NewTooManyRequests("busy", 1), apierrors.NewTimeoutError("slow", 0),
			apierrors.NewConflict(nodes, "a", errOutage), apierrors.NewAlreadyExists(nodes, "a"),
			io.EOF, io.ErrUnexpectedEOF, context.DeadlineExceeded, syscall.ECONNRESET, errors.New("http2: client connection lost"),
			&url.Error{Op: "Get", Err: &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}},
			retry.Again(apierrors.NewNotFound(nodes, "a")), retry.Again(retry.Stop(errOutage)),
		},
		false: {
			errOutage, context.Canceled, apierrors.NewNotFound(nodes, "a"), apierrors.NewForbidden(nodes, "a", errOutage),
			apierrors.NewUnauthorized("who"), apierrors.NewBadRequest("what"), &tls.CertificateVerificationError{Err: errOutage},
			&net.OpError{Op: "remote error", Err: errOutage}, retry.Stop(io.EOF), retry.Stop(retry.Again(errOutage)),
		},
	} {
		for _, err := range errs {
			assert.Equal(t, want, retry.Temporary(err), "%v", err)
			assert.Equal(t, want, retry.Temporary(fmt.Errorf("wrapped: %w", err)), "%v", err)
		}
	}
	assert.False(t, retry.Temporary(nil))
	assert.False(t, retry.TemporaryStatus(http.StatusNotImplemented))
	assert.NoError(t, retry.Again(nil))
	assert.NoError(t, retry.Stop(nil))
}

func TestAnUntrustedServerIsFinalAndAnAbsentOneIsNot(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	dial := func() error {
		_, err := new(tls.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		require.Error(t, err)
		return err
	}
	assert.False(t, retry.Temporary(dial()))
	server.Close()
	assert.True(t, retry.Temporary(dial()))
}

func TestARefusalIsNotRepeated(t *testing.T) {
	attempts := 0
	require.Equal(t, errOutage, retry.Do(t.Context(), func(context.Context) error { attempts++; return errOutage }))
	require.Equal(t, 1, attempts)
}

func TestPausesAreBounded(t *testing.T) {
	for longest, loop := range map[time.Duration]func(context.Context, func(context.Context) error) error{
		500 * time.Millisecond: retry.Do, 50 * time.Millisecond: retry.Poll,
	} {
		synctest.Test(t, func(t *testing.T) {
			start, previous, attempts := time.Now(), time.Now(), 0
			err := loop(t.Context(), func(ctx context.Context) error {
				assert.LessOrEqual(t, time.Since(previous), longest)
				previous, attempts = time.Now(), attempts+1
				return outage(ctx)
			})
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, errOutage)
			require.Equal(t, 2*time.Minute, time.Since(start))
			require.Less(t, attempts, 2*int(2*time.Minute/longest))
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, reply := time.Now(), error(apierrors.NewTooManyRequests("busy", 7))
		require.NoError(t, retry.Do(t.Context(), func(context.Context) (err error) { err, reply = reply, nil; return err }))
		require.InDelta(t, 7, time.Since(start).Seconds(), 0.02)
	})
}

func TestASilentAttemptIsAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error {
			if attempts++; attempts == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.Equal(t, 2, attempts)
	})
}

func TestGivingUpKeepsTheLastRealFailureAndTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(io.ErrClosedPipe) })
		start := time.Now()
		err := retry.Do(ctx, func(ctx context.Context) error {
			if time.Since(start) == 0 {
				return outage(ctx)
			}
			<-ctx.Done()
			return ctx.Err()
		})
		for _, want := range []error{errOutage, context.Canceled, io.ErrClosedPipe} {
			require.ErrorIs(t, err, want)
		}
		require.Equal(t, time.Second, time.Since(start))
		require.NotErrorIs(t, retry.Do(ctx, outage), errOutage, "an ended context allows no attempt")
	})
}

func TestTheCallersDeadlineReplacesTheDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		require.ErrorContains(t, retry.Do(ctx, outage), "gave up after 5m0s")
	})
}

func BenchmarkDo(b *testing.B) {
	for b.Loop() {
		require.NoError(b, retry.Do(b.Context(), func(context.Context) error { return nil }))
	}
}
