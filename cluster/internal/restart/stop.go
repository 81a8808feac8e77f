package restart

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	// drainTime is for the API server to leave its Service and answer what it
	// has begun. It would wait a minute for its watches.
	drainTime = 2 * time.Second
	// exitTime is for the others, which end as soon as they can.
	exitTime = 10 * time.Second
	// forgetTime is how long the kubelet takes to forget a pod that it has
	// stopped, which nothing shows: one look at the runtime, which it takes every
	// second, and the unmounting. Too short a time costs only speed.
	forgetTime = 2 * time.Second
)

// Pods returns the node's runtime, and the sandboxes in it of some static pods.
func Pods(ctx context.Context, n *cluster.Node, components ...staticpod.Component) (cri.Runtime, []cri.Pod, error) {
	runtime, err := n.Runtime()
	if err != nil {
		return nil, nil, err
	}
	pods, err := runtime.Pods(ctx, metav1.NamespaceSystem)
	return runtime, slices.DeleteFunc(pods, func(pod cri.Pod) bool {
		return !slices.ContainsFunc(components, func(component staticpod.Component) bool {
			// A static pod is named for its node, which the kubelet may spell otherwise
			// than we do. Its UID, a hash, has no hyphens.
			node, named := strings.CutPrefix(pod.Name, string(component)+"-")
			return named && (node == n.Config.Registration().Name || !strings.Contains(pod.UID, "-") &&
				slices.ContainsFunc(pod.Containers, func(c cri.Container) bool { return c.Name == string(component) }))
		})
	}), err
}

// RemovePods deletes the sandboxes of some static pods, with no grace. A kubelet
// that has their manifests starts them again at once, even if it was backing off.
func RemovePods(ctx context.Context, n *cluster.Node, components ...staticpod.Component) error {
	runtime, pods, err := Pods(ctx, n, components...)
	for _, pod := range pods {
		err = errors.Join(err, runtime.StopPod(ctx, pod.ID), runtime.RemovePod(ctx, pod.ID))
	}
	return err
}

func isReady(pod cri.Pod) bool { return pod.Ready }

func isRunning(run cri.Container) bool { return run.State == cri.Running }

// runsOf returns the runs of a component's own container, and none of a sidecar.
func runsOf(component staticpod.Component, pods ...cri.Pod) (runs []cri.Container) {
	for _, pod := range pods {
		named := slices.ContainsFunc(pod.Containers, func(run cri.Container) bool { return run.Name == string(component) })
		for _, run := range pod.Containers {
			if run.Name == string(component) || !named {
				runs = append(runs, run)
			}
		}
	}
	return runs
}

func (j *job) grace() time.Duration {
	if j.component != staticpod.APIServer {
		return exitTime
	}
	// An outside load balancer is given this long to notice.
	value, _ := staticpod.ArgsOf(j.old).Get("shutdown-delay-duration")
	delay, _ := time.ParseDuration(value)
	return drainTime + max(delay, 0)
}

// stop ends and removes a component's containers. The running one goes last, so
// that the kubelet finds no exit to hold against the next.
func (r *round) stop(ctx context.Context, j *job, runtime cri.Runtime, pods []cri.Pod) error {
	runs := runsOf(j.component, pods...)
	release := func() {}
	if j.component == staticpod.ControllerManager && slices.ContainsFunc(runs, isRunning) {
		release = r.leaseOf(ctx, j)
	}
	for _, run := range runs {
		j.stopped[run.ID] = true
		if err := runtime.StopContainer(ctx, run.ID, j.grace()); err != nil {
			return err
		}
		_ = runtime.RemoveContainer(ctx, run.ID) // the kubelet may be at it too, and one that stays costs only time
	}
	release()
	return nil
}

// bounce has the kubelet start a new container for the same manifest.
func (r *round) bounce(ctx context.Context, j *job) error {
	runtime, pods, err := Pods(ctx, r.Node, j.component)
	if err != nil {
		return err
	}
	runs := runsOf(j.component, pods...)
	if len(runs) > 0 && !slices.ContainsFunc(runs, isRunning) {
		return RemovePods(ctx, r.Node, j.component)
	}
	return r.stop(ctx, j, runtime, pods)
}

// retire has the kubelet give up a component's pod, for a stand-in that it will
// not start for ten seconds.
func (r *round) retire(ctx context.Context, j *job) error {
	runtime, old, err := Pods(ctx, r.Node, j.component)
	if err != nil {
		return err
	}
	if err := r.writeStandIn(ctx, j); err != nil {
		return err
	}
	if err := r.stop(ctx, j, runtime, old); err != nil {
		return err
	}
	err = wait.For(ctx, func(ctx context.Context) error {
		_, pods, err := Pods(ctx, r.Node, j.component)
		for _, pod := range pods {
			if pod.Ready && slices.ContainsFunc(old, func(o cri.Pod) bool { return o.UID == pod.UID }) {
				return fmt.Errorf("the kubelet has not stopped the old pod of %s; see that it reads %s", j.component, staticpod.DefaultManifestsDir)
			}
		}
		return err
	})
	j.retired = time.Now()
	return err
}

// swap puts the job's manifest in the place of the old pod.
func (r *round) swap(ctx context.Context, j *job) error {
	// A stand-in that has had the time to start is in the way in its turn.
	for tries := 0; j.old != nil; tries++ {
		if !j.retired.IsZero() {
			select {
			case <-ctx.Done():
				return retry.Ended(ctx)
			case <-time.After(time.Until(j.retired.Add(forgetTime))):
			}
			_, pods, err := Pods(ctx, r.Node, j.component)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(pods, isReady) || tries > 1 {
				break
			}
		}
		if err := r.retire(ctx, j); err != nil {
			return err
		}
	}
	// If the manifest is one that ran before, its exits would count against it.
	if err := RemovePods(ctx, r.Node, j.component); err != nil {
		r.Warn("the old pod of %s is left to the kubelet: %v", j.component, err)
	}
	return r.write(ctx, j)
}
