package wait

import (
	"fmt"
	"strings"
	"time"
)

// Status says how a wait stands. As an error it matches what was last seen.
type Status struct {
	// Pending names what is still waited for, such as "kube-scheduler".
	Pending []string
	// Last is what was last seen of all that is pending.
	Last error
	// Waited is the time since the wait began.
	Waited time.Duration
}

// Error reads like "waiting for etcd: http://127.0.0.1:2381/readyz answered 503".
func (s Status) Error() string {
	return fmt.Sprintf("waiting for %s: %v", strings.Join(s.Pending, ", "), s.Last)
}

// Unwrap returns Last.
func (s Status) Unwrap() error { return s.Last }

// TimeoutError reports a wait that reached its deadline. It matches
// [context.DeadlineExceeded] and whatever was last seen.
type TimeoutError struct {
	Status
	cause error
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("timed out after %s %s", e.Waited.Round(time.Millisecond), e.Status)
}

// Unwrap returns the context's error and the last thing seen.
func (e *TimeoutError) Unwrap() []error { return []error{e.cause, e.Last} }

// stoppedError reports a wait whose context was cancelled.
type stoppedError struct {
	status Status
	cause  error
}

func (e *stoppedError) Error() string   { return fmt.Sprintf("%v while %s", e.cause, e.status) }
func (e *stoppedError) Unwrap() []error { return []error{e.cause, e.status.Last} }
