// Package wait waits for the parts of a cluster to come up: the [Kubelet], the
// [ControlPlane] or one [Component] of it, an [APIServer] at any address, a
// [StaticPodChange], and a Node ([NodeRegistered], [NodeReady]).
//
// Every wait looks twenty times a second, so it ends as soon as there is
// nothing left to wait for. A server that is slow to answer is asked less often,
// and an address that drops packets four times a second. A wait lasts as long as
// its context, or [DefaultTimeout] if that has no deadline, and then returns a
// [*TimeoutError] that says what it last saw:
//
//	timed out after 4m0s waiting for kube-apiserver: https://192.0.2.10:6443/readyz
//	answered 500: [-]etcd failed: reason withheld
//
// [For] waits on a [Condition] of your own. [Race] ends any wait early when a
// check shows that it can no longer succeed.
package wait

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// DefaultTimeout bounds a wait whose context has no deadline.
const DefaultTimeout = 4 * time.Minute

const (
	pollInterval    = 50 * time.Millisecond
	longestInterval = 2 * time.Second
	// restPerAnswer leaves a starved machine most of its time for starting the server.
	restPerAnswer = 4
)

// Condition looks at the world once. It returns nil if the condition holds,
// and otherwise what it saw instead. It must return when ctx ends.
type Condition func(ctx context.Context) error

// For waits until cond holds or returns an error marked with [Fatal]. A look that
// gets no answer for 15 seconds is abandoned. An API server's Retry-After delays
// the next.
func For(ctx context.Context, cond Condition) error {
	return forAll(ctx, nil, goal{"the condition", cond})
}

// Fatal marks an error as one that waiting will not cure, so that a
// [Condition] that returns it ends the wait. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

type fatalError struct{ error }

func (f fatalError) Unwrap() error { return f.error }

// goal is a condition with a name for messages.
type goal struct {
	name string
	cond Condition
}

// forAll waits until each goal has held once. They are polled apart, so that
// one that hangs does not hide the others.
func forAll(ctx context.Context, onWait func(error), goals ...goal) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, DefaultTimeout)
		defer cancel()
	}
	board := &board{start: time.Now(), onWait: onWait, goals: goals,
		seen: slices.Repeat([]error{errNoAnswer}, len(goals))}
	group, groupCtx := errgroup.WithContext(ctx)
	for i, goal := range goals {
		group.Go(func() error {
			return poll(groupCtx, goal.cond, func(seen error) { board.record(i, seen) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	status := board.status()
	switch {
	case len(status.Pending) == 0:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return &TimeoutError{Status: status, cause: retry.Ended(ctx)}
	}
	return &stoppedError{status: status, cause: retry.Ended(ctx)}
}

var errNoAnswer = errors.New("no answer yet")

// poll records each look until cond holds or ctx ends. It returns only a fatal error.
func poll(ctx context.Context, cond Condition, record func(seen error)) error {
	var took, tookBefore time.Duration
	for first := true; ctx.Err() == nil; first = false {
		start := time.Now()
		seen := retry.Attempt(ctx, cond)
		if tookBefore, took = took, 0; isReply(seen) {
			took = time.Since(start)
		}
		if _, fatal := errors.AsType[fatalError](seen); fatal {
			return seen
		}
		// Being cut short says less than the look before it.
		if seen == nil || first || !retry.Over(ctx) {
			record(seen)
		}
		if seen == nil {
			break
		}
		seconds, _ := apierrors.SuggestsClientDelay(seen)
		// One slow answer says little: a server that is starting holds its first.
		rest := min(restPerAnswer*min(took, tookBefore), longestInterval)
		pause(ctx, max(pollInterval, rest)+time.Duration(seconds)*time.Second)
	}
	return nil
}

func isReply(seen error) bool {
	probe, ok := errors.AsType[*ProbeError](seen)
	return ok && probe.Code != 0
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// board holds what was last seen of each goal: nil once it has held.
type board struct {
	start  time.Time
	onWait func(error)
	goals  []goal

	mu   sync.Mutex
	seen []error
}

func (b *board) record(i int, seen error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := seen == nil || seen.Error() != b.seen[i].Error()
	b.seen[i] = seen
	if changed && b.onWait != nil {
		if status := b.status(); len(status.Pending) > 0 {
			b.onWait(status)
		}
	}
}

func (b *board) status() Status {
	status := Status{Waited: time.Since(b.start)}
	for i, seen := range b.seen {
		if seen == nil {
			continue
		}
		status.Pending = append(status.Pending, b.goals[i].name)
		if status.Last != nil {
			seen = fmt.Errorf("%w; %w", status.Last, seen)
		}
		status.Last = seen
	}
	return status
}
