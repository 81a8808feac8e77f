// Package retry is the library's one retry policy: which errors pass, how long
// to wait, and what to say on giving up.
package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	// defaultPatience applies where the caller's context has no deadline.
	defaultPatience = 2 * time.Minute
	firstPause      = 10 * time.Millisecond
	longestPause    = 500 * time.Millisecond
	longestPoll     = 50 * time.Millisecond
)

// Do calls attempt until it succeeds, fails with an error that will not pass,
// or ctx ends; then the error holds both ctx's error and the last real failure.
//
// A failed attempt may have taken effect, so attempt must look at the world
// before it changes it.
func Do(ctx context.Context, attempt func(context.Context) error) error {
	return loop(ctx, longestPause, attempt)
}

// Poll is [Do] for a change that is expected at any moment, and that something
// waits for: its pauses stay under 50 ms.
func Poll(ctx context.Context, attempt func(context.Context) error) error {
	return loop(ctx, longestPoll, attempt)
}

func loop(ctx context.Context, longest time.Duration, attempt func(context.Context) error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultPatience)
		defer cancel()
	}
	start := time.Now()
	var last error
	for pause := firstPause; ctx.Err() == nil; pause = min(pause*3/2, longest) {
		err := Attempt(ctx, attempt)
		if err == nil {
			return nil
		}
		switch marked, _ := errors.AsType[verdict](err); {
		case !Over(ctx) && !Temporary(err):
			return err
		case !Over(ctx), last == nil, marked.error != nil && !marked.temporary:
			last = err // otherwise it was cut short, which says less than the failure before it
		case errors.Is(err, errToldToWait):
			if _, said := apierrors.SuggestsClientDelay(last); !said {
				last = err
			}
		}
		// Jitter keeps many nodes that failed together from returning together.
		delay := pause/2 + rand.N(pause/2)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			delay += time.Duration(seconds) * time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
	if last == nil {
		return Ended(ctx)
	}
	return fmt.Errorf("gave up after %s (%w): %w", time.Since(start).Round(time.Millisecond), Ended(ctx), last)
}

// Value is [Do] for an attempt that returns something.
func Value[T any](ctx context.Context, attempt func(context.Context) (T, error)) (T, error) {
	var value T
	err := Do(ctx, func(ctx context.Context) (err error) {
		value, err = attempt(ctx)
		return err
	})
	return value, err
}

// Over reports whether ctx has ended or is about to: a socket can notice the
// deadline a moment before ctx does.
func Over(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// Ended returns why ctx ended, matching both its error and its cause.
func Ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

type verdict struct {
	error
	temporary bool
}

func (v verdict) Unwrap() error { return v.error }

// Again marks an error as one that will pass.
func Again(err error) error { return mark(err, true) }

// Stop marks an error as one that will not pass, whatever it wraps.
func Stop(err error) error { return mark(err, false) }

func mark(err error, temporary bool) error {
	if err == nil {
		return nil
	}
	return verdict{err, temporary}
}

// Temporary reports whether trying again may help: after an outage, overload
// or a lost race, but not after a refusal or an untrusted certificate.
func Temporary(err error) bool {
	if marked, ok := errors.AsType[verdict](err); ok {
		return marked.temporary
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := int(status.ErrStatus.Code)
		return code == http.StatusConflict || TemporaryStatus(code)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		// crypto/tls reports the peer's refusal of our certificate this way.
		return op.Op != "remote error"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded) ||
		utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) ||
		utilnet.IsConnectionRefused(err) || utilnet.IsConnectionReset(err)
}

// TemporaryStatus reports whether an HTTP status means overload or an outage.
func TemporaryStatus(code int) bool {
	return code == http.StatusTooManyRequests || code == http.StatusRequestTimeout ||
		code >= http.StatusInternalServerError && code != http.StatusNotImplemented
}
