package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/store"
)

// EventKind says at which point of a step an [Event] was sent.
type EventKind string

// A step is either Skipped, or Started and then Finished, Failed or Stopped.
const (
	Skipped EventKind = "skipped"
	Started EventKind = "started"
	// Progress is news from a running step, and a sign of life during a long wait.
	Progress EventKind = "progress"
	Warning  EventKind = "warning"
	Finished EventKind = "finished"
	Failed   EventKind = "failed"
	// Stopped ends a step that was cut short because another failed.
	Stopped EventKind = "stopped"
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

// String reads like "[certs/ca] /etc/kubernetes/pki/{ca.crt,ca.key} created".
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

func (r *reporter) setResult(edit func(*Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.result)
}

// mostSummarized keeps a step that changes something on each node to a line that can be read.
const mostSummarized = 8

// summary says in one line what a step did. Files in one folder with the same
// fate are named together, as a shell would expand them.
func summary(note string, changes store.Changes) string {
	var groups store.Changes
	names := map[store.Change][]string{}
	for _, change := range changes.Changed() {
		file := ""
		if path.IsAbs(change.Name) && !strings.HasSuffix(change.Name, "/") {
			change.Name, file = path.Split(change.Name)
		}
		if names[change] = append(names[change], file); len(names[change]) == 1 {
			groups = append(groups, change)
		}
	}
	parts := []string{note}
	for i, group := range groups {
		if i == mostSummarized {
			parts = append(parts, "and "+strconv.Itoa(len(groups)-i)+" more")
			break
		}
		files := slices.Compact(slices.Sorted(slices.Values(names[group])))
		if len(files) > 1 {
			files = []string{"{" + strings.Join(files, ",") + "}"}
		}
		group.Name += files[0]
		parts = append(parts, group.String())
	}
	return cmp.Or(strings.TrimPrefix(strings.Join(parts, "; "), "; "), "nothing to change")
}
