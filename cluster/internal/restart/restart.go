package restart

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Error is a program that was stopped, or given a new manifest, and did not
// come up. Its restart is still owed. Any other error of [Settle] or [Replace]
// is no fault of a new manifest.
type Error struct {
	Program staticpod.Component
	// Err is a diagnose.Finding if the cause is known.
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s did not come up: %v", e.Program, e.Err) }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Option changes what [Settle] dares.
type Option int

// IgnoreQuorum restarts etcd even if that may cost the quorum, or if it cannot
// be asked. It is for a cluster whose certificates have expired. If etcd then
// runs and finds no quorum, the rest is restarted without waiting for its
// health, and the error is a [*cluster.WaitingError].
const IgnoreQuorum Option = 1

// Settle restarts what is owed, one program at a time, each until its new
// container is healthy. A component that the node does not run is passed over.
//
// Before etcd stops, its lead is handed over and the API server is stopped, to
// start again once etcd is ready. If the other members could not hold the
// quorum, nothing is stopped and the error is a [*cluster.WaitingError]. A
// cluster of one or two members always pauses, which is no reason to refuse.
func Settle(ctx context.Context, n *cluster.Node, opts ...Option) error {
	owed, err := Owed(ctx, n)
	if err != nil {
		return err
	}
	r := &round{Node: n, ignoreQuorum: slices.Contains(opts, IgnoreQuorum), kubeletOwed: slices.Contains(owed, Kubelet)}
	for _, program := range owed {
		if program == Kubelet {
			continue
		}
		j, err := r.load(ctx, program, nil)
		if errors.Is(err, fs.ErrNotExist) {
			err = n.Host.Files.Remove(ctx, marker(program))
		} else if err == nil {
			r.jobs = append(r.jobs, j)
		}
		if err != nil {
			return err
		}
	}
	return r.run(ctx)
}

// Replace gives components new manifests, in the order and with the care of
// [Settle], and reports the changes. One whose manifest holds that pod already
// is restarted only if that is owed. Give etcd and the API server together, and
// the API server starts only once.
//
// It stops at the first [*Error], and leaves that component's new manifest in
// place and the later ones' as they were. To roll back, replace it with the old pod.
func Replace(ctx context.Context, n *cluster.Node, pods ...*corev1.Pod) error {
	owed, err := Owed(ctx, n)
	if err != nil {
		return err
	}
	r := &round{Node: n}
	for _, pod := range pods {
		component := staticpod.Component(pod.Name)
		if !slices.Contains(staticpod.Components(), component) || r.job(component) != nil {
			return fmt.Errorf("cannot replace pod %q: give each of %q at most once", pod.Name, staticpod.Components())
		}
		j, err := r.load(ctx, component, pod)
		if err != nil {
			return err
		}
		if j.change.Action != store.Unchanged || slices.Contains(owed, component) {
			r.jobs = append(r.jobs, j)
		} else {
			n.Report(j.change)
		}
	}
	slices.SortFunc(r.jobs, func(a, b *job) int { return slices.Index(order(), a.component) - slices.Index(order(), b.component) })
	return r.run(ctx)
}

// round is one call of Settle or Replace.
type round struct {
	*cluster.Node
	jobs         []*job
	kubeletOwed  bool
	ignoreQuorum bool
	// doubt is what ignoreQuorum overruled, and stranded that etcd then found no quorum.
	doubt    error
	stranded bool
}

func (r *round) job(component staticpod.Component) *job {
	if i := slices.IndexFunc(r.jobs, func(j *job) bool { return j.component == component }); i >= 0 {
		return r.jobs[i]
	}
	return nil
}

func (r *round) timeout() time.Duration { return r.Config.Timeouts().ControlPlaneComponentHealthCheck }

func (r *round) run(ctx context.Context) error {
	if r.job(staticpod.Etcd) != nil && r.job(staticpod.APIServer) == nil {
		if j, err := r.load(ctx, staticpod.APIServer, nil); err == nil {
			r.jobs = slices.Insert(r.jobs, 1, j)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The kubelet goes last, unless it is down: only it can start the others.
	if r.kubeletOwed && len(r.jobs) > 0 && r.kubeletHealthy(ctx) != nil {
		if err := r.restartKubelet(ctx); err != nil {
			return err
		}
	}
	for _, j := range r.jobs {
		if err := r.restart(ctx, j); err != nil {
			return errors.Join(err, r.withdrawStandIns(ctx))
		}
	}
	if r.kubeletOwed {
		if err := r.restartKubelet(ctx); err != nil {
			return err
		}
	}
	if r.stranded {
		return waitingFor(r.doubt, "to give etcd its quorum back")
	}
	return nil
}

func (r *round) restart(ctx context.Context, j *job) error {
	what := "restart " + string(j.component)
	if j.component == staticpod.Etcd && r.job(staticpod.APIServer) != nil {
		what += ", with " + string(staticpod.APIServer) + " stopped"
	}
	err := r.Do(ctx, what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, r.timeout())
		defer cancel()
		start := time.Now()
		if err := r.cycle(ctx, j); err != nil {
			return err
		}
		r.Progress("%s restarted in %s", j.component, time.Since(start).Round(100*time.Millisecond))
		return nil
	})
	if err == nil {
		err = r.write(ctx, j) // only a dry run has yet to
	}
	if err != nil {
		return err
	}
	return r.paid(ctx, j.component)
}

func (r *round) paid(ctx context.Context, program staticpod.Component) error {
	r.Report(store.Change{Name: string(program), Action: store.Updated, Reason: "restarted"})
	return r.Host.Files.Remove(ctx, marker(program))
}

// cycle takes a component from its old container to a healthy new one.
func (r *round) cycle(ctx context.Context, j *job) error {
	if err := r.awaitKubelet(ctx); err != nil {
		return fmt.Errorf("restart %s: %w", j.component, err)
	}
	if j.component == staticpod.Etcd {
		if err := r.prepareEtcd(ctx, j); err != nil {
			return err
		}
	}
	if err := Owe(ctx, r.Node, j.component); err != nil {
		return err
	}
	r.Progress("restarting %s", j.component)
	watch := r.watch(j.component)
	var err error
	if j.change.Action == store.Unchanged && j.retired.IsZero() {
		err = r.bounce(ctx, j)
	} else {
		err = r.swap(ctx, j)
	}
	if err != nil {
		return fmt.Errorf("restart %s: %w", j.component, err)
	}
	if err := r.awaitNew(ctx, j, watch); errors.Is(err, context.Canceled) {
		return err
	} else if err != nil {
		return &Error{j.component, err}
	}
	if j.component == staticpod.APIServer && !r.stranded {
		return r.reviveClients(ctx)
	}
	return nil
}
