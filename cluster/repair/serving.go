package repair

import (
	"context"
	"errors"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/store"
)

// ApproveServing returns a flow for a control plane that approves the pending
// serving certificates of all kubelets, as far as policy vouches for them. If
// any stay pending, it ends with a [*cluster.WaitingError] that says why.
//
// Kubelets ask again before their certificates end: [serving.Run] keeps approving.
func ApproveServing(host cluster.Host, policy serving.Policy) cluster.Plan {
	return cluster.NewPlan("approve-serving", host, cluster.Step{Name: "approve", Run: func(ctx context.Context, n *cluster.Node) error {
		if !n.Config.IsControlPlane() {
			return errors.New("a worker may not approve certificates: run this on a control plane")
		}
		policy, err := policy.Reserving(ctx, n.PKI())
		if err != nil {
			return err
		}
		client, err := n.Client(ctx)
		if err != nil {
			return err
		}
		decisions, err := serving.Approve(ctx, client, policy)
		reasons := map[string]string{}
		for _, d := range decisions {
			if d.Err == nil {
				n.Report(store.Change{Name: "CertificateSigningRequest " + d.Request, Action: store.Updated, Reason: "approved for " + d.Requester})
				n.Progress("%s", d)
				continue
			}
			n.Warn("%s", d)
			if !d.Superseded && reasons[d.Requester] == "" {
				reasons[d.Requester] = d.Err.Error()
			}
		}
		if err != nil {
			return err
		}
		return cluster.WaitingFor(reasons)
	}}).Refuse(policy.Validate())
}
