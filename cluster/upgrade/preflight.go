package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	// healthGrace is for a cluster to get over the upgrade of the node before,
	// and resumeGrace for it to get over this node's own.
	healthGrace = 10 * time.Second
	resumeGrace = time.Minute

	kubeletSkewCheck = "KubeletSkew"
)

func (u *run) preflight(ctx context.Context, n *cluster.Node) error {
	checks := []preflight.Check{
		preflight.Root(n.Host.Machine),
		preflight.KubernetesVersion(u.version),
		preflight.KubeletVersion(n.Host.Machine, u.version),
		{Name: "ExtraArgs", Run: func(ctx context.Context) error { return u.checkArgs(ctx, n) }},
		{Name: "LocalEdits", Run: func(context.Context) error { return u.checkDisputes() }},
	}
	if u.version.KubeletRefusesCgroupV1() {
		checks = append(checks, preflight.Cgroups(n.Host.Machine, u.version, u.kubelet.allowsCgroupV1()))
	}
	if n.Config.IsControlPlane() {
		checks = append(checks, u.controlPlaneChecks(n)...)
	}
	if u.report != nil {
		return u.survey(ctx, n, checks)
	}
	if err := n.Preflight(ctx, checks...); err != nil || !n.Config.IsControlPlane() {
		return err
	}
	return u.pullImages(ctx, n)
}

func (u *run) controlPlaneChecks(n *cluster.Node) []preflight.Check {
	checks := []preflight.Check{
		u.patiently("ControlPlaneNodesReady", func(ctx context.Context) error {
			nodes, err := listNodes(ctx, n, kubelet.ControlPlaneLabel)
			for _, node := range nodes {
				if !node.ready {
					err = errors.Join(err, fmt.Errorf("%s is not Ready; bring it back, or remove it", node.name))
				}
			}
			return err
		}),
		u.patiently("ControlPlaneHealthy", func(ctx context.Context) error { return u.checkHealth(ctx, n) }),
		{Name: kubeletSkewCheck, Run: func(ctx context.Context) error {
			nodes, err := listNodes(ctx, n, "")
			return errors.Join(err, u.checkKubelets(nodes))
		}},
		{Name: "ServiceAccountTokens", Run: func(context.Context) error { return u.checkIssuers() }},
	}
	checks = append(checks, preflight.Check{Name: "EtcdVersion", Run: func(ctx context.Context) error {
		health, err := u.etcdHealth(ctx, n)
		if err != nil {
			return preflight.Warn(fmt.Errorf("the members' versions are not known: %w", err))
		}
		return u.checkEtcdMembers(health)
	}})
	if u.pod(staticpod.Etcd) == nil {
		return checks // an API server is ready only while its etcd works
	}
	return append(checks, u.patiently("EtcdHealthy", func(ctx context.Context) error {
		health, err := u.etcdHealth(ctx, n)
		if err != nil {
			return err
		}
		return health.Err()
	}))
}

// patiently returns a check that fails only if its condition does so for a while.
func (u *run) patiently(name string, healthy wait.Condition) preflight.Check {
	grace := healthGrace
	if u.resumes() {
		grace = resumeGrace
	}
	return preflight.Check{Name: name, Run: func(ctx context.Context) error {
		if err := healthy(ctx); err == nil {
			return nil
		}
		patient, cancel := context.WithTimeout(ctx, min(grace, u.timeouts.ControlPlaneComponentHealthCheck))
		defer cancel()
		if wait.For(patient, healthy) == nil {
			return nil
		}
		return healthy(ctx) // the fault itself says more than a time-out
	}}
}

func (u *run) checkHealth(ctx context.Context, n *cluster.Node) error {
	servers, err := otherServers(ctx, n)
	for _, server := range servers {
		if server.err != nil {
			err = errors.Join(err, fmt.Errorf("the API server on %s: %w", server.name, server.err))
		}
	}
	for _, change := range u.pods {
		// These two give up while the API server is away, and are about to be replaced.
		if u.resumes() && change.changes() && (change.component == staticpod.ControllerManager || change.component == staticpod.Scheduler) {
			continue
		}
		pod := change.live.DeepCopy()
		if change.component == staticpod.Scheduler {
			// It turns ready up to a minute after its API server is back, so alive is enough.
			containerOf(&pod.Spec, pod.Name).ReadinessProbe = nil
		}
		look, cancel := context.WithTimeout(ctx, askTimeout)
		if probeErr := wait.ComponentReady(pod, wait.Options{Dial: n.Host.Dial})(look); probeErr != nil && !errors.Is(probeErr, wait.ErrNoProbe) {
			err = errors.Join(err, fmt.Errorf("%s on this node: %w", change.component, probeErr))
		}
		cancel()
	}
	return err
}

func (u *run) checkDisputes() error {
	var lines []string
	add := func(program string, e edits) {
		if len(e.disputed) > 0 {
			lines = append(lines, program+": "+strings.Join(e.disputed, ", "))
		}
	}
	for _, change := range u.pods {
		add(string(change.component), change.edits)
	}
	if add(kubelet.Service, u.kubelet.edits); len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("this node and the cluster's configuration differ in\n%s\nto keep the node's values, pass them as patches; to go by the configuration, ignore this check",
		strings.Join(lines, "\n"))
}

// checkIssuers keeps a configuration from before a change of issuer from undoing it.
func (u *run) checkIssuers() (err error) {
	server := u.pod(staticpod.APIServer)
	accepted := func(args staticpod.Args, flag string) []string {
		values := args.All(flag)
		if flag != "api-audiences" {
			return values
		}
		if len(values) == 0 {
			return args.All("service-account-issuer")
		}
		return strings.Split(strings.Join(values, ","), ",")
	}
	for _, flag := range []string{"service-account-issuer", "api-audiences", "service-account-key-file"} {
		if lost := without(accepted(staticpod.ArgsOf(server.live), flag), accepted(staticpod.ArgsOf(server.next), flag)...); len(lost) > 0 {
			err = errors.Join(err, fmt.Errorf("--%s would lose %s, and tokens in use may then be refused; keep it in apiServer.extraArgs", flag, strings.Join(lost, ", ")))
		}
	}
	return err
}

func (u *run) pullImages(ctx context.Context, n *cluster.Node) error {
	addons, err := u.planAddons(ctx, n)
	if err != nil {
		return err
	}
	var images []string
	for _, change := range addons {
		if change.to != change.from {
			images = append(images, change.to)
		}
	}
	for _, change := range u.pods {
		for _, container := range slices.Concat(change.next.Spec.InitContainers, change.next.Spec.Containers) {
			if change.changes() {
				images = append(images, container.Image)
			}
		}
	}
	if all, err := configOf(n, u.target, u.version).Images(); err == nil && u.pod(staticpod.APIServer).running.PauseTag() != u.version.PauseTag() {
		images = append(images, all.Pause())
	}
	runtime, err := n.Runtime()
	if err != nil {
		return err
	}
	pull := preflight.ImagePull(runtime, images, preflight.PullOptions{Policy: u.ImagePullPolicy, Serial: on(u.ImagePullSerial), OnProgress: func(p preflight.Pull) {
		if p.State != preflight.Present {
			n.Progress("%s", p)
		}
	}})
	warnings, err := preflight.Run(ctx, []preflight.Check{pull}, u.IgnorePreflightErrors...)
	for _, warning := range warnings {
		n.Warn("%s", warning)
	}
	if err == nil {
		n.Progress("the checks pass, and the images are in place")
	}
	return err
}
