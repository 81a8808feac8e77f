package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// ErrNoBalancer reports a node on which nothing listens at the balancer's port.
var ErrNoBalancer = errors.New("no balancer runs on this node, and its service " + balancer.Service + " is not installed")

// balancerStart bounds the wait for a balancer whose service was just started.
const balancerStart = 30 * time.Second

// BalancerSteps returns the phase "balancer", which points a running node's
// kubelet, and then kube-proxy, at the node's balancer. Port 0 is the default.
// [UseBalancer] adds them to a join. The steps named in after are waited for
// before anything is pointed.
func BalancerSteps(port uint16, after ...string) []Step {
	b := balancing(port)
	return []Step{
		{Name: "balancer/start", Run: b.start},
		{Name: "balancer/kubelet", Run: b.pointKubelet, After: append([]string{"balancer/start"}, after...)},
		{Name: "balancer/kube-proxy", Run: b.pointKubeProxy, After: []string{"balancer/kubelet"}},
	}
}

// withBalancer lets the kubelet get its certificate through the endpoint first.
// One that bootstrapped through the balancer would leave tls-server-name out of
// the kubeconfig that it writes, and fail on kubeadm's certificates.
func (p Plan) withBalancer() Plan {
	steps := BalancerSteps(0, "kubelet-wait-bootstrap", "control-plane-join/mark-control-plane", "wait-control-plane")
	return p.Add(steps[0], "preflight").Add(steps[1]).Add(steps[2])
}

// balancing is the balancer's port.
type balancing uint16

func (b balancing) start(ctx context.Context, n *Node) error {
	address := balancer.Address(uint16(b))
	listens := func(ctx context.Context) error {
		conn, err := n.Host.Dial.DialContext(ctx, "tcp", address.String())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	n.note("the balancer listens on %s", address)
	if listens(ctx) == nil {
		return nil
	}
	if _, err := n.Host.Services.Enabled(ctx, balancer.Service); errors.Is(err, kubelet.ErrNoService) {
		return fmt.Errorf("nothing listens on %s: %w", address, ErrNoBalancer)
	}
	if err := n.Host.Services.Start(ctx, balancer.Service); err != nil {
		return err
	}
	return n.Wait(ctx, balancerStart, func(ctx context.Context) error { return wait.For(ctx, listens) })
}

func (b balancing) pointKubelet(ctx context.Context, n *Node) error {
	port, name := uint16(b), n.Config.Registration().Name
	if n.Config.IsControlPlane() {
		if err := n.ensureObjects(ctx, balancer.RBAC()...); err != nil {
			return err
		}
	}
	n.waitingFor("waiting for the balancer to reach an API server")
	if err := n.Wait(ctx, n.Config.Timeouts().KubernetesAPICall, func(ctx context.Context) error { return b.awaitRoute(ctx, n) }); err != nil {
		return fmt.Errorf("the kubelet is left as it is: %w", err)
	}
	// Made before the change, a worker's client does not depend on a balancer that a dry run has not started.
	client, err := n.nodeClient(n, ctx)
	if err != nil {
		return err
	}
	if !n.exists(ctx, kubelet.KubeconfigPath) {
		// Only a dry run gets here, in which no kubelet has run to write the file.
		n.Report(store.Change{Name: kubelet.KubeconfigPath, Action: store.Updated, Reason: "pointed at " + balancer.Address(port).String()})
		return n.didOne(balancer.Mark(ctx, client, name, port))
	}
	change, err := balancer.PointFile(ctx, n.Host.Files, kubelet.KubeconfigPath, port)
	if err := n.didOne(change, err); err != nil {
		return err
	}
	// The mark goes last, so its absence shows a restart that is still owed.
	node, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil || change.Action == store.Unchanged && balancer.Marked(node, port) {
		return err
	}
	n.note("kubelet restarted")
	if err := n.Host.Services.Restart(ctx, kubelet.Service); err != nil {
		return err
	}
	if err := n.waitForHealthyKubelet(ctx); err != nil {
		return err
	}
	return n.didOne(balancer.Mark(ctx, client, name, port))
}

// awaitRoute waits until the kubelet's credentials work through the balancer.
func (b balancing) awaitRoute(ctx context.Context, n *Node) error {
	identity, err := kubelet.LoadKubeconfig(ctx, n.Host.Files)
	if err == nil {
		identity, err = balancer.Point(identity, uint16(b))
	}
	if err == nil {
		identity, err = identity.Resolve(ctx, n.Host.Files, path.Dir(kubelet.KubeconfigPath))
	}
	if err != nil {
		return err
	}
	client, err := n.connect(ctx, identity, balancer.Address(uint16(b)))
	if err != nil {
		return err
	}
	return wait.For(ctx, func(ctx context.Context) error {
		_, err := client.CoreV1().Nodes().Get(ctx, n.Config.Registration().Name, metav1.GetOptions{})
		return err
	})
}

func (b balancing) pointKubeProxy(ctx context.Context, n *Node) error {
	const finish = `kube-proxy does not use the balancer yet: once every node does, run repair.EnableBalancer, or "installer balance enable", on a control plane`
	if !n.Config.IsControlPlane() {
		// A worker cannot change what all nodes share, and only its token may read it.
		if n.joiner == nil {
			n.note("left to the control planes")
			return nil
		}
		pointed, err := balancer.KubeProxyPointed(ctx, n.joiner, uint16(b))
		if pointed {
			n.note("kube-proxy uses the balancer")
		} else if err == nil {
			n.Warn(finish)
		}
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			n.note("the cluster has no kube-proxy")
			return nil
		}
		return err
	}
	client, err := n.Client(ctx)
	if err != nil {
		return err
	}
	others, err := balancer.Unmarked(ctx, client, uint16(b))
	if err != nil {
		return err
	}
	if len(others) > 0 {
		n.note("left as it is until there is a balancer on %s", strings.Join(others, ", "))
		return nil
	}
	changes, err := balancer.PointKubeProxy(ctx, client, uint16(b))
	if apierrors.IsNotFound(err) {
		n.note("the cluster has no kube-proxy")
		err = nil
	}
	return n.did(changes, err)
}
