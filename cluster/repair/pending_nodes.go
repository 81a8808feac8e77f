package repair

import (
	"maps"
	"slices"
	"strings"
)

// PendingNodesError ends a run that did all that it could, while the change is
// not complete on other nodes.
type PendingNodesError struct {
	// Reasons says, by the name of each node, what is still to do there.
	Reasons map[string]string
}

// Nodes returns the names of the nodes, sorted.
func (e *PendingNodesError) Nodes() []string { return slices.Sorted(maps.Keys(e.Reasons)) }

func (e *PendingNodesError) Error() string {
	lines := []string{"waiting for " + strings.Join(e.Nodes(), ", ")}
	for _, node := range e.Nodes() {
		lines = append(lines, node+": "+e.Reasons[node])
	}
	return strings.Join(lines, "\n  ")
}

func pendingNodesOrNil(reasons map[string]string) error {
	if len(reasons) == 0 {
		return nil
	}
	return &PendingNodesError{reasons}
}
