package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/endpointchange"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// ErrWrongEndpoint reports a new endpoint that does not lead to this cluster's API servers.
var ErrWrongEndpoint = errors.New("the new endpoint does not lead to this cluster")

// endpointSettleTimeout bounds each wait for a program to take up a change.
// An API server that misses the event rereads its certificate once a minute.
const endpointSettleTimeout = 2 * time.Minute

// SetEndpoint returns this node's part in moving a cluster to another
// control-plane endpoint, which must lead to it already. Run it on every node in
// turn, control planes first, until none ends with a [*cluster.WaitingError]. No API
// server restarts, and the old endpoint works throughout. Its steps are:
//
//   - check refuses, with [ErrWrongEndpoint], before anything is changed.
//   - certificate adds the new name to this control plane's serving certificate.
//   - announce records the change in the ConfigMap kube-system/kubeboot-endpoint.
//   - publish waits for every API server to serve the name, and then changes
//     cluster-info, kubeadm-config and kube-proxy.
//   - kubeconfigs points this node's at the new endpoint, and restarts what uses
//     them. A control plane's kubelet, controller manager and scheduler get its
//     own API server instead, in every release. One that names a loopback port
//     is left alone.
//   - confirm waits for the other nodes. A worker knows of the first 100.
//   - search warns of each [Mention] of the old endpoint: in this node's files
//     and, on a control plane, in the cluster.
//
// The old endpoint is never dialled, so it may be gone already.
func SetEndpoint(host cluster.Host, to endpoint.Endpoint) cluster.Plan {
	move := endpointMove{to}
	steps := []cluster.Step{
		{Name: "check", Run: move.step(move.check)},
		{Name: "certificate", Run: move.step(move.certify)},
		{Name: "announce", Run: move.step(move.announce)},
		{Name: "publish", Run: move.step(move.publish)},
		{Name: "kubeconfigs", Run: move.step(move.followOnNode)},
		{Name: "confirm", Run: move.step(move.confirm)},
		{Name: "search", Run: move.step(move.search)},
	}
	for i := 1; i < len(steps); i++ {
		steps[i].After = []string{steps[i-1].Name}
	}
	return cluster.NewPlan("endpoint", host, steps...)
}

// endpointMove holds no progress: each step reads that from the cluster.
type endpointMove struct{ to endpoint.Endpoint }

// step gives run the node's way to the cluster: a control plane's own API
// server, or for a worker the new endpoint.
func (m endpointMove) step(run func(context.Context, *cluster.Node, kubernetes.Interface) error) func(context.Context, *cluster.Node) error {
	return func(ctx context.Context, n *cluster.Node) error {
		if addr, _ := m.to.Host().Addr(); m.to.IsZero() || m.to.OnLoopback() || addr.IsUnspecified() {
			return fmt.Errorf("%w: %q is no address that all nodes can share", ErrWrongEndpoint, m.to)
		}
		if n.Config.IsControlPlane() {
			client, err := n.Client(ctx)
			if err != nil {
				return err
			}
			return run(ctx, n, client)
		}
		return m.through(ctx, n, false, func(client kubernetes.Interface) error { return run(ctx, n, client) })
	}
}

func readEndpointChange(ctx context.Context, client kubernetes.Interface) (endpointchange.Record, error) {
	return retry.Value(ctx, func(ctx context.Context) (endpointchange.Record, error) { return endpointchange.Read(ctx, client) })
}

// change returns the cluster's record, if that is of this change.
func (m endpointMove) change(ctx context.Context, client kubernetes.Interface) (endpointchange.Record, error) {
	record, err := readEndpointChange(ctx, client)
	if err == nil && record.To != m.to {
		err = &cluster.WaitingError{Reason: "to begin the change to " + m.to.String()}
	}
	return record, err
}

// published is change for the steps that must not come before publish.
func (m endpointMove) published(ctx context.Context, client kubernetes.Interface) (endpointchange.Record, error) {
	record, err := m.change(ctx, client)
	if err == nil && !record.Published {
		err = m.waitingForCertificates(record.Waiting)
	}
	return record, err
}

func (m endpointMove) waitingForCertificates(nodes []string) error {
	return &cluster.WaitingError{Nodes: nodes, Reason: "to serve a certificate for " + m.to.Host().String()}
}

// advance edits the record, unless another change has taken its place since it was read.
func (endpointMove) advance(ctx context.Context, n *cluster.Node, client kubernetes.Interface, id string, edit func(*endpointchange.Record)) error {
	changes, err := endpointchange.Edit(ctx, client, func(record *endpointchange.Record) error {
		if record.ID != id {
			return fmt.Errorf("another node has meanwhile begun a change to %s: run again with the endpoint that you want", record.To)
		}
		edit(record)
		return nil
	})
	n.Report(changes...)
	return err
}
