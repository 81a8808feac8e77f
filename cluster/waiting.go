package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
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

// mostNamed keeps the message readable when thousands of nodes or pods are waited for.
const mostNamed = 100

// Error names the first 100, and counts the rest.
func (e *WaitingError) Error() string {
	named := e.Nodes[:min(len(e.Nodes), mostNamed)]
	who := cmp.Or(strings.Join(named, ", "), "a control plane")
	if more := len(e.Nodes) - len(named); more > 0 {
		who += " and " + strconv.Itoa(more) + " more"
	}
	lines := []string{strings.TrimSpace("waiting for " + who + " " + e.Reason)}
	for _, node := range named {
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
