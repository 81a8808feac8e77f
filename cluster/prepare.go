package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/preflight"
)

// Prepare has each run call prepare before its first step, whichever steps are
// skipped. It may refuse the node, and may change [Node].Config. What it returns
// is that run's [Node.Prepared]. A plan has one such function.
func (p Plan) Prepare(prepare func(context.Context, *Node) (any, error)) Plan {
	examine := p.flow.examine
	p.flow.examine = func(ctx context.Context, n *Node) (err error) {
		if err = examine(ctx, n); err == nil {
			n.prepared, err = prepare(ctx, n)
		}
		return err
	}
	return p
}

// Prepared returns what [Plan.Prepare] made for this run.
func (n *Node) Prepared() any { return n.prepared }

// Preflight runs checks, and those of [Plan.Check], for a flow's preflight step.
// Those that the configuration ignores give warnings.
func (n *Node) Preflight(ctx context.Context, checks ...preflight.Check) error {
	return n.runChecks(ctx, slices.Concat(checks, n.plan.checks)...)
}

// ErrUnfinished reports a node whose init or join was cut short.
var ErrUnfinished = errors.New("the setup of this node was cut short")

// superseded stands in the record for a digest that no longer says what the node runs with.
const superseded = "superseded"

// Supersede is for a flow that changes what init or join set up. A later run of
// those then leaves the node as it is, and no longer holds it to their patches
// and component configurations. A node that they have yet to finish is refused
// with [ErrUnfinished], since finishing it would undo the change.
func (n *Node) Supersede(ctx context.Context) error {
	switch earlier := n.recorded(); {
	case earlier.Flow == "":
		return nil
	case !earlier.Finished && !earlier.Piecemeal:
		return fmt.Errorf("%w: run %s again first", ErrUnfinished, earlier.Flow)
	}
	return n.remember(ctx, func(r *record) {
		if r.Finished = true; r.Settings != nil {
			for _, name := range []string{"patches", kubeadmconfig.KubeletKind, kubeadmconfig.KubeProxyKind} {
				r.Settings[name] = superseded
			}
		}
	})
}
