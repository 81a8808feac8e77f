package store

import (
	"slices"
	"strings"
	"time"
)

// Action is what an Ensure did to one file or API object.
type Action string

// The actions.
const (
	Unchanged Action = "unchanged"
	Created   Action = "created"
	Updated   Action = "updated"
	Deleted   Action = "deleted"
)

// Change reports what happened to one file or API object. It holds no content,
// so it is safe to log.
type Change struct {
	// Name is a file's name in its store, or an object's kind and name:
	// "etcd/ca.crt", "ConfigMap kube-public/cluster-info".
	Name   string
	Action Action
	// Reason says why, where that is not obvious.
	Reason string
	// Due is when to call Ensure again for this entry's sake. It is set for
	// certificates that were asked to be renewed, and is otherwise zero.
	Due time.Time `json:",omitzero"`
}

// String reads like "apiserver.crt updated: name api2.example.com was missing".
func (c Change) String() string {
	if c.Reason == "" {
		return c.Name + " " + string(c.Action)
	}
	return c.Name + " " + string(c.Action) + ": " + c.Reason
}

// Changes is the report of an Ensure, with an entry for all that it looked after.
type Changes []Change

// Changed leaves out the entries that are [Unchanged].
func (cs Changes) Changed() Changes {
	return slices.DeleteFunc(slices.Clone(cs), func(c Change) bool { return c.Action == Unchanged })
}

// Due returns the earliest time at which an entry is due, or the zero time if none ever is.
func (cs Changes) Due() time.Time {
	var due time.Time
	for _, c := range cs {
		if !c.Due.IsZero() && (due.IsZero() || c.Due.Before(due)) {
			due = c.Due
		}
	}
	return due
}

// String returns one line for each entry.
func (cs Changes) String() string {
	lines := make([]string, len(cs))
	for i, c := range cs {
		lines[i] = c.String()
	}
	return strings.Join(lines, "\n")
}
