package rotate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/rotation"
)

// The errors of [Root], for [errors.Is], besides those of package rotation.
var (
	// ErrCannotRotate reports a root that is not the cluster's own to replace,
	// or a node that keeps it elsewhere than kubeadm does.
	ErrCannotRotate = errors.New("cannot rotate")
	// ErrNeedsKey reports a control plane that lacks a private key, and the means to fetch it.
	ErrNeedsKey = errors.New("this control plane needs the rotation's certificate key")
	// ErrAbandoned reports that the rotation ended with the old root, which this run did not ask for.
	ErrAbandoned = errors.New("the rotation was abandoned: begin another with a fresh certificate key")
)

// RootOptions adjusts [Root].
type RootOptions struct {
	// CertificateKey carries the new private key to the control planes, and says
	// which rotation is meant: a key that the last one did not begin with begins
	// another. Make it with [certshare.GenerateKey], and keep it until the end.
	// A control plane needs it once, and a worker never.
	CertificateKey certshare.Key
	// OnNewKey lets a rotation begin with no CertificateKey. It is given a fresh
	// one before anything is written, and must have saved it when it returns.
	OnNewKey func(certshare.Key) error `json:"-"`
	// Again has a run with no CertificateKey begin a rotation although the root
	// has had one. Without it such a run is safe to repeat.
	Again bool
	// Abandon leads the cluster back to the old root. Nodes then do their part as before.
	Abandon bool
	// RestartPods and AcceptTokenLoss are those of [rotation.Options]. They count
	// on the control plane that ends a stage, so give them to all.
	RestartPods, AcceptTokenLoss bool
}

// Root returns this node's part in replacing a root of trust. Run it on every
// node in turn, a control plane first, until none ends with a
// [*cluster.WaitingError]. Workers have a part only for the cluster's CA. Its
// steps are:
//
//   - resume finishes the writes and restarts of a run that was killed. It needs
//     no API server.
//   - begin records the rotation, or finds it, and tells both pins.
//   - trust, sign, reissue and drop are the stages. The step "node" of each
//     brings this node's files in line and restarts what must read them. The step
//     "cluster" ends the stage, if nothing else is waited for: skip it to keep
//     the stage open.
//   - confirm succeeds once the rotation has ended.
//
// Nodes may run it at the same time: they take turns to restart etcd and the API
// server. A dry run goes as far as the first thing that it would wait for.
func Root(host cluster.Host, root rotation.Root, opts RootOptions) cluster.Plan {
	r := rotator{root, opts, new(certshare.Key)}
	steps := []cluster.Step{{Name: "resume", Run: r.resume}, {Name: "begin", Run: r.step(r.begin)}}
	for _, stage := range rotation.Stages() {
		steps = append(steps,
			cluster.Step{Name: string(stage) + "/node", Run: r.during(stage, r.onNode)},
			cluster.Step{Name: string(stage) + "/cluster", Run: r.during(stage, r.inCluster)})
	}
	steps = append(steps, cluster.Step{Name: "confirm", Run: r.step(r.confirm)})
	for i := 1; i < len(steps); i++ {
		steps[i].After = []string{steps[i-1].Name}
	}
	return cluster.NewPlan("rotate", host, steps...).Refuse(root.Validate())
}

// rotator holds no progress: each step reads that from the cluster.
type rotator struct {
	root rotation.Root
	RootOptions
	// made is the key that OnNewKey was last given.
	made *certshare.Key
}

// keyFor returns the certificate key of a rotation, or zero if it is not at hand.
func (r rotator) keyFor(s rotation.State) certshare.Key {
	for _, key := range []certshare.Key{r.CertificateKey, *r.made} {
		if s.BeganWith(key) {
			return key
		}
	}
	return certshare.Key{}
}

// visit is one step's view of a node and its cluster.
type visit struct {
	*cluster.Node
	client kubernetes.Interface
	state  rotation.State
}

func (v *visit) name() string { return v.Config.Registration().Name }

func (v *visit) connect(ctx context.Context) (err error) {
	if v.Config.IsControlPlane() {
		v.client, err = v.Client(ctx)
		return err
	}
	// An admin.conf that was copied to a worker does not outlast the rotation.
	credentials, err := kubelet.LoadKubeconfig(ctx, v.Host.Files)
	if err == nil {
		v.client, err = v.Connect(ctx, credentials)
	}
	return err
}

func (r rotator) step(run func(context.Context, *visit) error) func(context.Context, *cluster.Node) error {
	return func(ctx context.Context, n *cluster.Node) (err error) {
		v := &visit{Node: n}
		if err := v.connect(ctx); err != nil {
			return err
		}
		v.state, err = rotation.Read(ctx, v.client, r.root)
		if apierrors.IsForbidden(err) && !n.Config.IsControlPlane() {
			return r.waitingToBegin() // nodes get the right with the first rotation
		} else if err != nil {
			return err
		}
		return run(ctx, v)
	}
}

func (r rotator) waitingToBegin() error {
	return &cluster.WaitingError{Reason: "to begin the rotation of " + string(r.root)}
}

func (r rotator) during(stage rotation.Stage, run func(context.Context, *visit) error) func(context.Context, *cluster.Node) error {
	return r.step(func(ctx context.Context, v *visit) error {
		if v.state.Stage != stage {
			return nil
		}
		return run(ctx, v)
	})
}

func (r rotator) confirm(ctx context.Context, v *visit) error {
	if v.state.Stage != rotation.Done {
		return v.waitingForOthers()
	}
	if err := r.catchUp(ctx, v); err != nil {
		return err
	}
	if v.state.Abandoned && !r.Abandon {
		return ErrAbandoned
	}
	v.Progress("%s: the cluster trusts %s", v.state, v.state.Staying())
	return nil
}

// waitingForOthers is for a node that cannot look for itself, so it goes by the record.
func (v *visit) waitingForOthers() error {
	others := slices.DeleteFunc(slices.Clone(v.state.Awaited), func(name string) bool { return name == v.name() })
	if len(others) > 0 {
		return &cluster.WaitingError{Nodes: others, Reason: fmt.Sprint("to finish the stage ", v.state.Stage)}
	}
	return &cluster.WaitingError{Nodes: slices.Sorted(maps.Keys(v.state.ControlPlanes)), Reason: fmt.Sprint("to end the stage ", v.state.Stage)}
}
