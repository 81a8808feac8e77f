package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

// paceJoin has a control plane make its keys while its kubelet starts. Begun
// sooner, they would take the processor from the step that starts it.
func paceJoin(_ context.Context, n *Node) []Step {
	steps := slices.Clone(n.plan.steps)
	for i, step := range steps {
		if !n.plan.customised && (step.named("control-plane-prepare/certs") || step.named("control-plane-prepare/kubeconfig")) {
			steps[i].After = append(slices.Clip(step.After), "kubelet-start")
		}
	}
	return steps
}

// hurryLearner waits until a new learner has caught up, and reports whether it has.
//
// A member serves clients once it has applied the raft entry that announces it.
// That entry usually reaches a learner inside the leader's snapshot instead,
// and etcd then waits seven seconds before it announces itself again. Started
// afresh it does so at once, and with no vote it is missed by nobody.
func (n *Node) hurryLearner(ctx context.Context, pod *corev1.Pod) (caughtUp bool) {
	probed := pod.DeepCopy()
	for _, container := range probed.Spec.Containers {
		if probe := container.ReadinessProbe; probe != nil && probe.HTTPGet != nil {
			probe.HTTPGet.Path = "/health" // a linearizable read, which unlike /readyz a learner can pass
		}
	}
	var passed bool
	healthy := wait.ComponentReady(probed, wait.Options{Dial: n.Host.Dial})
	n.waitingFor("waiting for the etcd member to start and catch up")
	n.cue(ctx, func(ctx context.Context) error {
		// A read that is sent before the snapshot is lost, so it is better asked again.
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		err := healthy(ctx)
		passed = err == nil
		return err
	})
	if endpoints := memberOf(pod).Endpoints; !passed || len(endpoints) == 0 || !n.ignoresClients(ctx, endpoints[0]) {
		return passed
	}
	if runtime, container, err := n.runningContainer(ctx, staticpod.Etcd); err == nil && runtime.StopContainer(ctx, container.ID, 0) == nil {
		n.note("the learner was started twice, which spares it a wait")
	}
	return true
}

// ignoresClients reports an etcd that accepts a connection and leaves it unanswered.
func (n *Node) ignoresClients(ctx context.Context, clientURL string) bool {
	at, err := url.Parse(clientURL)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	conn, err := n.Host.Dial.DialContext(ctx, "tcp", at.Host)
	if err != nil {
		return false
	}
	defer conn.Close()
	err = tls.Client(conn, &tls.Config{ServerName: at.Hostname(), MinVersion: tls.VersionTLS12}).HandshakeContext(ctx)
	return errors.Is(err, context.DeadlineExceeded)
}

func (n *Node) runningContainer(ctx context.Context, component staticpod.Component) (cri.Runtime, cri.Container, error) {
	runtime, err := n.Runtime()
	if err != nil {
		return nil, cri.Container{}, err
	}
	pods, err := runtime.Pods(ctx, metav1.NamespaceSystem)
	for _, pod := range pods {
		i := slices.IndexFunc(pod.Containers, func(c cri.Container) bool { return c.Name == string(component) && c.State == cri.Running })
		if i >= 0 && pod.Name == string(component)+"-"+n.Config.Registration().Name {
			return runtime, pod.Containers[i], nil
		}
	}
	return nil, cri.Container{}, errors.Join(fmt.Errorf("%s does not run", component), err)
}

// hurryKubelet restarts a control plane's kubelet once the API server that it
// talks to, its own, answers. By then it has been refused so often that it
// would sleep for up to ten seconds more before its Node is Ready.
func (n *Node) hurryKubelet(ctx context.Context) error {
	features, err := n.Config.Features()
	if err != nil || !features.ControlPlaneKubeletLocalMode || !n.Config.IsControlPlane() || n.plan.skips("kubelet-start") {
		return err
	}
	apiServer := wait.APIServerReady(n.Config.LocalEndpoint(), wait.Options{Dial: n.Host.Dial})
	n.waitingFor("waiting for this node's API server")
	answered := n.cue(ctx, func(ctx context.Context) error {
		err := apiServer(ctx)
		if probe, failed := errors.AsType[*wait.ProbeError](err); !failed || probe.Code == 0 {
			return err
		}
		// A kubelet that is stopped in the middle of starting a container must clear that away first.
		for _, component := range []staticpod.Component{staticpod.ControllerManager, staticpod.Scheduler} {
			if _, _, err := n.runningContainer(ctx, component); err != nil {
				return err
			}
		}
		return nil
	})
	if !answered {
		return nil
	}
	return n.Host.Services.Restart(ctx, kubelet.Service)
}

// awaitCertificate waits for the kubelet's TLS bootstrap. A kubelet whose
// certificate is late has been refused meanwhile, and would sleep for as long
// again before it registers, so it is restarted.
func (n *Node) awaitCertificate(ctx context.Context) error {
	const late = 750 * time.Millisecond
	bootstrapped, start := kubelet.Bootstrapped(n.Host.Files), time.Now()
	var lacked time.Duration
	err := n.Wait(ctx, n.Config.Timeouts().TLSBootstrap, func(ctx context.Context) error {
		return wait.For(ctx, func(ctx context.Context) error {
			err := bootstrapped(ctx)
			if err != nil {
				lacked = time.Since(start)
			}
			return err
		})
	})
	if err != nil || lacked < late || n.plan.skips("kubelet-start") {
		return err
	}
	if err := n.Host.Services.Restart(ctx, kubelet.Service); err != nil {
		return err
	}
	return n.waitForHealthyKubelet(ctx)
}
