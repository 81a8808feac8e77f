package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// WaitingError reports that this node has done all that it can for now, and
// that a change which spans nodes is not complete. It is no failure: see to the
// nodes that it names, usually by running the same plan there, and run it again.
type WaitingError struct {
	// Nodes is empty on a worker if no control plane has begun the change: a
	// worker may not list them. An API server may be named by its address.
	Nodes []string
	// Reason is what they all have yet to do, such as "to restart kube-proxy".
	Reason string
	// Details says, by node, what is in the way, where that differs between them.
	Details map[string]string
}

func (e *WaitingError) Error() string {
	lines := []string{strings.TrimSpace("waiting for " + cmp.Or(strings.Join(e.Nodes, ", "), "a control plane") + " " + e.Reason)}
	for _, node := range e.Nodes {
		if detail := e.Details[node]; detail != "" {
			lines = append(lines, node+": "+detail)
		}
	}
	return strings.Join(lines, "\n  ")
}

// WaitingFor returns a [*WaitingError] from what is in the way on each node,
// or nil if there is no node to wait for.
func WaitingFor(details map[string]string) error {
	if len(details) == 0 {
		return nil
	}
	return &WaitingError{Nodes: slices.Sorted(maps.Keys(details)), Details: details}
}
