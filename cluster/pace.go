package cluster

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

// cueTimeout bounds a wait that only saves time. Past it, the back-off that it
// avoids no longer matters.
const cueTimeout = 10 * time.Second

// cue waits for the best moment to go on, and reports whether it came. It never
// fails: a fault is for the step that waits in earnest to name.
func (n *Node) cue(ctx context.Context, moment wait.Condition) bool {
	return n.Wait(ctx, cueTimeout, func(ctx context.Context) error { return wait.For(ctx, moment) }) == nil
}

// paceInit returns init's steps in the order that is quickest on an empty node.
// Any other run keeps kubeadm's order, in which a correction is in place before
// the kubelet starts, and on which the caller's own steps may count.
func paceInit(ctx context.Context, n *Node) []Step {
	plan := n.plan
	empty := func(dir string) bool {
		entries, err := n.Host.Files.List(ctx, dir)
		return err == nil && !slices.ContainsFunc(entries, func(name string) bool { return name[0] != '.' })
	}
	if plan.picked || plan.customised || plan.skips("kubelet-start") || n.finished || n.record.Flow != "" ||
		n.exists(ctx, kubelet.ConfigPath) || !empty(staticpod.DefaultManifestsDir) {
		return plan.steps
	}
	// Certificates that the user supplied are judged before anything starts.
	allKeysOurs := empty(n.Config.CertificatesDir()) && !slices.ContainsFunc(plan.steps, func(s Step) bool {
		return s.skip && (s.named("certs") || s.named("kubeconfig"))
	})
	apiServerStarted := []string{"kubelet-start", "kubeconfig", "etcd", "control-plane/apiserver"}
	steps := slices.Clone(plan.steps)
	for i := range steps {
		switch step := &steps[i]; {
		case step.named("kubelet-start") && allKeysOurs:
			step.After = []string{"kubeconfig/kubelet"}
		case step.named("kubelet-start"):
			step.After = []string{"kubeconfig", "etcd", "control-plane/apiserver"}
		case step.named("control-plane/controller-manager"):
			step.After, step.Run = apiServerStarted, startLate(staticpod.ControllerManager)
		case step.named("control-plane/scheduler"):
			step.After, step.Run = apiServerStarted, startLate(staticpod.Scheduler)
		case step.named("wait-control-plane"):
			step.After = []string{"control-plane"}
		case allKeysOurs && (step.named("certs") || step.named("kubeconfig")) &&
			!slices.ContainsFunc([]string{"certs/ca", "kubeconfig/kubelet", "certs/etcd-ca"}, step.named):
			// The other keys are made while the kubelet starts.
			step.After = append(slices.Clip(step.After), "kubelet-start")
		}
	}
	return steps
}

// awaitObject is a cue for one of the objects that a new API server makes.
func (n *Node) awaitObject(ctx context.Context, get func(context.Context, kubernetes.Interface) error) bool {
	client, err := n.Client(ctx)
	if err != nil {
		return false
	}
	ready := wait.APIServerReady(n.Config.LocalEndpoint(), wait.Options{Dial: n.Host.Dial})
	n.waitingFor("waiting for the API server")
	return n.cue(ctx, func(ctx context.Context) error {
		if err := get(ctx, client); !apierrors.IsNotFound(err) {
			return err
		}
		return ready(ctx)
	})
}

func systemNamespace(ctx context.Context, client kubernetes.Interface) error {
	_, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	return err
}

// startLate writes the manifest of the scheduler or the controller manager.
// A new API server refuses them until it has made their roles, and after a
// refusal they sleep for seconds. It begins on the roles, and on the priority
// classes, a second after it starts to serve, and takes less time over them
// than a pod takes to start.
func startLate(component staticpod.Component) stepFunc {
	const shortlyBefore = 550 * time.Millisecond // from kube-system, which comes 200 ms into that second
	return func(ctx context.Context, n *Node) error {
		pods, err := n.pods(ctx, component)
		if err != nil {
			return err
		}
		if n.awaitObject(ctx, systemNamespace) {
			seen := time.Now()
			accounts := n.makeAccounts(ctx, pods[0])
			defer n.Report(accounts...) // after the manifest, which says more
			n.awaitObject(ctx, func(ctx context.Context, client kubernetes.Interface) error {
				if time.Since(seen) >= shortlyBefore {
					return nil
				}
				_, err := client.SchedulingV1().PriorityClasses().Get(ctx, "system-node-critical", metav1.GetOptions{})
				return err
			})
		}
		return n.writeManifests(ctx, pods...)
	}
}
