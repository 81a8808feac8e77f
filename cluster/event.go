package cluster

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/store"
)

// EventKind says at which point of a step an [Event] was sent.
type EventKind string

// A step is either Skipped, or Started and then Finished or Failed.
const (
	Skipped EventKind = "skipped"
	Started EventKind = "started"
	// Progress is news from a running step, and a sign of life during a long wait.
	Progress EventKind = "progress"
	Warning  EventKind = "warning"
	Finished EventKind = "finished"
	Failed   EventKind = "failed"
)

// Event is news about one step. It never holds a secret.
type Event struct {
	Step    string
	Kind    EventKind
	Message string
	// Changes is what the step did, once it has finished or failed.
	Changes store.Changes
	// Elapsed is the time since the step started.
	Elapsed time.Duration
}

// String reads like "[certs/ca] ca.key created, ca.crt created".
func (e Event) String() string {
	if e.Kind == Warning {
		return "[" + e.Step + "] warning: " + e.Message
	}
	return "[" + e.Step + "] " + e.Message
}

// reporter hands events to the caller, one at a time, and collects the result.
type reporter struct {
	onEvent func(Event)
	logger  *slog.Logger

	mu     sync.Mutex
	result Result
}

func (r *reporter) send(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Changes = append(r.result.Changes, event.Changes...)
	level := slog.LevelInfo
	switch event.Kind {
	case Started, Skipped:
		level = slog.LevelDebug
	case Warning:
		level, r.result.Warnings = slog.LevelWarn, append(r.result.Warnings, event.Message)
	case Failed:
		level = slog.LevelError
	}
	if r.logger != nil {
		r.logger.Log(context.Background(), level, event.Message, "step", event.Step, "event", event.Kind, "elapsed", event.Elapsed)
	}
	if r.onEvent != nil {
		r.onEvent(event)
	}
}

// summary says in one line what a step did.
func summary(note string, changes store.Changes) string {
	var parts []string
	if note != "" {
		parts = append(parts, note)
	}
	for _, change := range changes.Changed() {
		parts = append(parts, change.String())
	}
	if len(parts) == 0 {
		return "nothing to change"
	}
	return strings.Join(parts, ", ")
}

func (r *reporter) setResult(edit func(*Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.result)
}
