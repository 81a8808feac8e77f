// Package preflight checks that a machine can become a node, before anything
// on it is changed.
//
// A [Check] is a name and a function, and a list of them is a plain slice:
// start from [ControlPlane] or [Worker], append your own, and hand it to [Run],
// which runs them together and reports every problem at once. Checks carry
// kubeadm's names, so a value of --ignore-preflight-errors means the same here.
//
// Checks look at the node only through a [Machine]. [Local] is this one; fill
// in the fields yourself to check a node over SSH.
//
// [ImagePull] is the one check that changes something. Run it once the others
// have passed.
package preflight

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// IgnoreAll is the name that, given to [Run], turns every failure into a warning.
const IgnoreAll = "all"

// Check is one thing that must hold on a node.
type Check struct {
	// Name is what the check is reported and ignored by.
	Name string
	// Run returns nil if all is well, an error made by [Warn] for what is only
	// worth knowing, and any other error for a failure.
	Run func(ctx context.Context) error
}

type warning struct{ error }

func (w warning) Unwrap() error { return w.error }

// Warn marks a check's error as one that does not stop the flow. Warn(nil) is nil.
func Warn(err error) error {
	if err == nil {
		return nil
	}
	return warning{err}
}

// Problem is what one check found.
type Problem struct {
	Check string
	Err   error
}

// String returns the check's name and its message.
func (p Problem) String() string { return p.Check + ": " + p.Err.Error() }

// Error holds every failure of a [Run]. It also matches each check's own error.
type Error struct{ Failures []Problem }

// Error lists the failures, one a line, and how to ignore them.
func (e *Error) Error() string {
	var message strings.Builder
	var names []string
	message.WriteString("preflight checks failed:")
	for _, failure := range e.Failures {
		message.WriteString("\n  " + strings.ReplaceAll(failure.String(), "\n", "\n    "))
		if !slices.Contains(names, failure.Check) {
			names = append(names, failure.Check)
		}
	}
	return message.String() + "\nput these right, or ignore them by name: " + strings.Join(names, ",")
}

// Unwrap returns the checks' errors.
func (e *Error) Unwrap() []error {
	errs := make([]error, len(e.Failures))
	for i, failure := range e.Failures {
		errs[i] = failure.Err
	}
	return errs
}

// Run runs the checks together. It returns the warnings and, if any check
// failed, an [*Error]; both keep the order of the list.
//
// The failure of a check named in ignore becomes a warning. Names match in any
// case, several may be joined by commas, and one that no check has is accepted,
// since one list serves many kinds of node.
func Run(ctx context.Context, checks []Check, ignore ...string) (warnings []Problem, err error) {
	results := make([]error, len(checks))
	var group sync.WaitGroup
	for i, check := range checks {
		group.Go(func() { results[i] = check.Run(ctx) })
	}
	group.Wait()
	if ctx.Err() != nil {
		return nil, retry.Ended(ctx)
	}
	var failures []Problem
	for i, result := range results {
		if result == nil {
			continue
		}
		problem := Problem{checks[i].Name, result}
		if _, mild := errors.AsType[warning](result); mild || ignored(problem.Check, ignore...) {
			warnings = append(warnings, problem)
		} else {
			failures = append(failures, problem)
		}
	}
	if failures != nil {
		return warnings, &Error{failures}
	}
	return warnings, nil
}

// ignored reports whether a list of names, as [Run] takes it, covers a check.
func ignored(check string, ignore ...string) bool {
	for name := range strings.SplitSeq(strings.Join(ignore, ","), ",") {
		if name = strings.TrimSpace(name); name != "" && (strings.EqualFold(name, check) || strings.EqualFold(name, IgnoreAll)) {
			return true
		}
	}
	return false
}
