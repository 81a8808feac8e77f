package retry

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	// silenceLimit abandons a request that gets no answer.
	silenceLimit = 15 * time.Second
	// answeredLimit outlasts the longest Retry-After of an API server, 32 seconds.
	answeredLimit = 45 * time.Second
	// shortestWait tells a wait for Retry-After from the gap between two calls.
	shortestWait = 250 * time.Millisecond
)

// errToldToWait stands for a reply that client-go keeps to itself: it waits out
// a Retry-After up to ten times, and says nothing of it if the context ends first.
var errToldToWait = Again(errors.New("the server is overloaded or starting: it answered 429 Too Many Requests or a 5xx, with Retry-After"))

// Attempt calls attempt once, and abandons it after 15 seconds of silence. Each
// HTTP request has that long anew, and an answer leaves the client the time to
// wait as the server asks.
func Attempt(ctx context.Context, attempt func(context.Context) error) error {
	attemptCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := &watchdog{ctx: attemptCtx, timer: time.AfterFunc(silenceLimit, func() { cancel(context.DeadlineExceeded) })}
	defer watch.timer.Stop()
	err := attempt(httptrace.WithClientTrace(attemptCtx, &httptrace.ClientTrace{
		GetConn:              func(string) { watch.note(time.Time{}, silenceLimit) },
		GotFirstResponseByte: func() { watch.note(time.Now(), answeredLimit) },
	}))
	switch {
	case err == nil || attemptCtx.Err() == nil:
		return err
	case watch.waiting() && neverSent(err):
		return errToldToWait
	case ctx.Err() == nil && errors.Is(err, context.Canceled):
		// The caller cancelled nothing, so the error must not read or match as if so.
		return fmt.Errorf("%s%w", strings.TrimSuffix(err.Error(), context.Canceled.Error()), context.DeadlineExceeded)
	}
	return err
}

// watchdog follows the HTTP requests of one attempt.
type watchdog struct {
	ctx   context.Context
	timer *time.Timer

	mu sync.Mutex
	// answered is zero while a request is under way.
	answered time.Time
}

func (w *watchdog) note(answered time.Time, limit time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() == nil {
		w.answered = answered
		w.timer.Reset(limit)
	}
}

func (w *watchdog) waiting() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.answered.IsZero() && time.Since(w.answered) >= shortestWait
}

// neverSent reports whether the context's end stopped the next request, and
// not the reading of the last one's reply.
func neverSent(err error) bool {
	_, inTransport := errors.AsType[*url.Error](err)
	ended := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	// Later releases of client-go hand the limiter's error on bare. That of a read is always wrapped.
	inLimiter := errors.Unwrap(err) == nil || strings.Contains(err.Error(), "client rate limiter")
	return ended && (inTransport || inLimiter)
}
