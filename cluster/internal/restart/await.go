package restart

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

// QuorumPatience is how long an etcd that may have no peers gets to find them.
const QuorumPatience = 15 * time.Second

// watch returns a check for faults of the node and of one program, from now on.
// The run's own would hold a pod that failed against the one that replaces it,
// and the API server's absence against its clients.
func (r *round) watch(program staticpod.Component) wait.Condition {
	runtime, _ := r.Runtime() // with none, diagnose finds the kubelet's, or says why not
	check := diagnose.Watch(diagnose.Node{Machine: r.Host.Machine, Runtime: runtime})
	return func(ctx context.Context) error {
		err := check(ctx)
		finding, _ := errors.AsType[diagnose.Finding](err)
		if subject := staticpod.Component(finding.Subject); subject != program && slices.Contains(staticpod.Components(), subject) {
			return nil
		}
		return err
	}
}

// runs holds once a container runs that is neither an old one nor a stand-in's.
func (r *round) runs(j *job) wait.Condition {
	return func(ctx context.Context) error {
		_, pods, err := Pods(ctx, r.Node, j.component)
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, func(pod cri.Pod) bool { return pod.Annotations[standInAnnotation] != "" })
		if slices.ContainsFunc(runsOf(j.component, pods...), func(run cri.Container) bool { return isRunning(run) && !j.stopped[run.ID] }) {
			return nil
		}
		return fmt.Errorf("no new container of %s runs", j.component)
	}
}

// healthy holds once the new container passes its probe, if it has one.
func (r *round) healthy(j *job) wait.Condition {
	probe, runs := wait.ComponentReady(j.pod, wait.Options{Dial: r.Host.Dial}), r.runs(j)
	return func(ctx context.Context) error {
		// The probe comes first because it is far cheaper.
		if err := probe(ctx); err != nil && !errors.Is(err, wait.ErrNoProbe) {
			return err
		}
		return runs(ctx)
	}
}

func until(ctx context.Context, goal, watch wait.Condition) error {
	return wait.Race(ctx, func(ctx context.Context) error { return wait.For(ctx, goal) }, watch)
}

func (r *round) awaitNew(ctx context.Context, j *job, watch wait.Condition) error {
	if j.component == staticpod.Etcd && r.doubt != nil {
		if err := until(ctx, r.runs(j), watch); err != nil {
			return err
		}
		patient, cancel := context.WithTimeout(ctx, QuorumPatience)
		defer cancel()
		err := until(patient, r.healthy(j), watch)
		if r.stranded = errors.Is(err, context.DeadlineExceeded); !r.stranded {
			return err
		}
	}
	switch {
	case !r.stranded:
		return until(ctx, r.healthy(j), watch)
	case j.component == staticpod.Etcd:
		return until(ctx, r.runs(j), watch)
	}
	return nil // with no etcd it keeps exiting, and whichever run lasts has read the new files
}

// reviveClients starts a controller manager or a scheduler that gave up while
// the API server was away, and that the kubelet may be backing off from.
func (r *round) reviveClients(ctx context.Context) error {
	for _, component := range []staticpod.Component{staticpod.ControllerManager, staticpod.Scheduler} {
		if r.job(component) != nil {
			continue
		}
		_, pods, err := Pods(ctx, r.Node, component)
		if err != nil {
			return err
		}
		runs := runsOf(component, pods...)
		// From a first exit the kubelet does not back off.
		if len(runs) == 0 || runs[len(runs)-1].State != cri.Exited || runs[len(runs)-1].Attempt == 0 {
			continue
		}
		if _, err := r.Manifests().Read(ctx, component.FileName()); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		r.Progress("starting %s, which had exited", component)
		if err := RemovePods(ctx, r.Node, component); err != nil {
			r.Warn("%s is left to the kubelet: %v", component, err)
		}
	}
	return nil
}
