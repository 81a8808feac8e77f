package repair

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/wait"
)

// BalancerOptions configures [EnableBalancer].
type BalancerOptions struct {
	// Port is the balancer's, the same on every node. The default is [balancer.DefaultPort].
	Port uint16
}

// EnableBalancer returns the plan that makes a cluster use the node-local
// balancer, which must run on the node or be installed as [balancer.Service].
// Run it on every node, and last on a control plane. Its phases are:
//
//   - "certs", on a control plane: the API server's certificate, and certSANs in
//     the cluster's configuration, gain the loopback names, with no restart.
//   - "balancer": the kubelet is pointed at the balancer. So is kube-proxy, by a
//     control plane, once every kubelet is. This does not need the names.
//   - "check", on a control plane: it ends with a [*cluster.WaitingError] while
//     other nodes are left.
func EnableBalancer(host cluster.Host, opts BalancerOptions) cluster.Plan {
	pointing := cluster.BalancerSteps(opts.Port)
	pointing[0].After = []string{"certs"}
	return cluster.NewPlan("balance", host, slices.Concat(
		[]cluster.Step{
			{Name: "certs/config", Run: balancerStoreNames},
			{Name: "certs/apiserver", Run: balancerServeNames},
		},
		pointing,
		[]cluster.Step{{Name: "check", Run: opts.check, After: []string{"balancer"}}},
	)...)
}

// balancerStoreNames gives the names to control planes that join later.
func balancerStoreNames(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	client, err := n.Client(ctx)
	if err != nil {
		return err
	}
	stored, err := kubeadmconfig.Download(ctx, client)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(balancer.Names(), func(name string) bool { return slices.Contains(stored.APIServer.CertSANs, name) })
	if len(missing) == 0 {
		return nil
	}
	stored.APIServer.CertSANs = append(stored.APIServer.CertSANs, missing...)
	changes, err := kubeadmconfig.Upload(ctx, client, stored)
	n.Report(changes...)
	return err
}

func balancerServeNames(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	change, err := balancer.EnsureNames(ctx, n.PKI())
	if err != nil {
		return err
	}
	change.Name = path.Join(n.Config.CertificatesDir(), change.Name)
	n.Report(change)
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	err = n.Wait(ctx, n.Config.Timeouts().ControlPlaneComponentHealthCheck, func(ctx context.Context) error {
		return wait.For(ctx, func(ctx context.Context) error {
			return balancer.CheckNames(ctx, n.Host.Dial, n.Config.LocalEndpoint(), ca.Pool())
		})
	})
	if err != nil {
		return fmt.Errorf("the API server does not serve %s: %w", change.Name, err)
	}
	return nil
}

func (o BalancerOptions) check(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	client, err := n.Client(ctx)
	if err != nil {
		return err
	}
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	// As a wait, this is left out of a dry run, whose own changes are not there to see.
	return n.Wait(ctx, n.Config.Timeouts().KubernetesAPICall, func(ctx context.Context) error {
		nodes, err := balancer.Unmarked(ctx, client, o.Port)
		if err != nil {
			return err
		}
		servers, err := controlplane.Advertised(ctx, client)
		if err != nil {
			return err
		}
		for _, server := range servers {
			if balancer.CheckNames(ctx, n.Host.Dial, server, ca.Pool()) != nil {
				nodes = append(nodes, server.String())
			}
		}
		if len(nodes) > 0 {
			return &cluster.WaitingError{Nodes: nodes, Reason: "to enable the balancer"}
		}
		return nil
	})
}
