package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

// The reasons for which an upgrade is refused, whichever checks are ignored. So
// is a cluster part-way through a rotation, with rotation.ErrUnderWay.
var (
	// ErrVersion reports a target that cannot be reached from here: a skipped
	// minor, an older one, or a pre-release that was not allowed.
	ErrVersion = errors.New("the cluster cannot move to this version")
	// ErrUnsupportedChange reports a setting that an upgrade cannot apply.
	ErrUnsupportedChange = errors.New("an upgrade cannot apply this")
)

// Apply returns the plan that upgrades the first control plane, as "kubeadm
// upgrade apply" does. It reads the apply section and the timeouts of cfg.Upgrade.
//
// A Cluster, Kubelet or KubeProxy in cfg takes the place of the cluster's. With
// one of those the version may be left out, and then stays as it is. The add-ons
// follow here if this is the only API server, and else in the last [Node].
func Apply(cfg *kubeadmconfig.Config, host cluster.Host) (cluster.Plan, error) {
	r, err := newRequest(cfg)
	if err != nil {
		return cluster.Plan{}, err
	}
	r.UpgradeApplyConfiguration = r.given.Upgrade.Apply
	if r.asked() == "" && len(r.documents()) == 0 {
		return cluster.Plan{}, fmt.Errorf("%w: give the version to move to, or a changed configuration", ErrVersion)
	}
	return r.plan(host), nil
}

// Node returns the plan that brings a further control plane, or a worker, to the
// version and the configuration that [Apply] has stored, as "kubeadm upgrade
// node" does. It reads the node section and the timeouts of cfg.Upgrade, and cfg may be nil.
func Node(cfg *kubeadmconfig.Config, host cluster.Host) (cluster.Plan, error) {
	r, err := newRequest(cfg)
	if err != nil {
		return cluster.Plan{}, err
	}
	if kinds := r.documents(); len(kinds) > 0 {
		return cluster.Plan{}, fmt.Errorf(`%w: %s has no effect on "upgrade node", which reads the cluster's own; give it to "upgrade apply"`, ErrUnsupportedChange, kinds[0])
	}
	node := r.given.Upgrade.Node
	r.follows = true
	r.UpgradeApplyConfiguration = kubeadmconfig.UpgradeApplyConfiguration{
		CertificateRenewal: node.CertificateRenewal, DryRun: node.DryRun, EtcdUpgrade: node.EtcdUpgrade,
		IgnorePreflightErrors: node.IgnorePreflightErrors, SkipPhases: node.SkipPhases, Patches: node.Patches,
		ImagePullPolicy: node.ImagePullPolicy, ImagePullSerial: node.ImagePullSerial,
	}
	return r.plan(host), nil
}

// request is what the caller asks for. The other sections are parts of apply's.
type request struct {
	kubeadmconfig.UpgradeApplyConfiguration
	given    *kubeadmconfig.Config
	timeouts kubeadmconfig.Timeouts
	// follows says that the target is what the cluster has stored.
	follows bool
	// report, in a preview, collects what would otherwise stop the run.
	report *Report
}

func newRequest(cfg *kubeadmconfig.Config) (request, error) {
	cfg, err := cfg.ForUpgrade()
	if err != nil {
		return request{}, err
	}
	own := &kubeadmconfig.Config{Upgrade: cfg.Upgrade}
	r := request{given: cfg, timeouts: own.Timeouts()}
	// A file of printed defaults has them all, so only a choice is refused.
	switch usual := new(kubeadmconfig.Config).Timeouts(); {
	case r.timeouts.TLSBootstrap != usual.TLSBootstrap:
		return r, noEffect("timeouts.tlsBootstrap")
	case r.timeouts.Discovery != usual.Discovery:
		return r, noEffect("timeouts.discovery")
	}
	return r, own.Validate()
}

func noEffect(field string) error {
	return fmt.Errorf("%w: %s.%s would have no effect; leave it out", ErrUnsupportedChange, kubeadmconfig.UpgradeKind, field)
}

func on(setting *bool) bool          { return setting != nil && *setting }
func onByDefault(setting *bool) bool { return setting == nil || *setting }

// asked returns the version or label to move to, or "".
func (r request) asked() string {
	return cmp.Or(r.KubernetesVersion, cmp.Or(r.given.Cluster, &kubeadmconfig.ClusterConfiguration{}).KubernetesVersion)
}

// documents names those that replace the cluster's.
func (r request) documents() (kinds []string) {
	if r.given.Cluster != nil {
		kinds = append(kinds, kubeadmconfig.ClusterKind)
	}
	if r.given.Kubelet != nil {
		kinds = append(kinds, kubeadmconfig.KubeletKind)
	}
	if r.given.KubeProxy != nil {
		kinds = append(kinds, kubeadmconfig.KubeProxyKind)
	}
	return kinds
}

func (r request) steps() []cluster.Step {
	step := func(name string, do func(*run, context.Context, *cluster.Node) error, after ...string) cluster.Step {
		return cluster.Step{Name: name, After: after, Run: func(ctx context.Context, n *cluster.Node) error {
			return do(n.Prepared().(*run), ctx, n)
		}}
	}
	steps := []cluster.Step{step("preflight", (*run).preflight), step("control-plane", (*run).controlPlane, "preflight")}
	if r.follows {
		steps = append(steps, step("kubelet-config", (*run).configureKubelet, "control-plane"))
	} else {
		// The cluster is told of a configuration only once this node has run with it.
		steps = append(steps,
			step("upload-config/kubeadm", (*run).uploadCluster, "control-plane"),
			step("upload-config/kubelet", (*run).uploadKubelet, "kubelet-config"),
			step("kubelet-config", (*run).configureKubelet, "upload-config/kubeadm"),
			step("bootstrap-token", (*run).restoreJoinRBAC, "upload-config"),
		)
	}
	last := steps[len(steps)-1].Name
	return append(steps,
		step("addon/coredns", (*run).coreDNS, last),
		step("addon/kube-proxy", (*run).kubeProxy, last),
		step("post-upgrade", (*run).postUpgrade, "addon"),
	)
}

func (r request) plan(host cluster.Host) cluster.Plan {
	plan := cluster.NewPlan("upgrade", host, r.steps()...).Skip(r.SkipPhases...)
	if on(r.DryRun) {
		plan = plan.DryRun()
	}
	return plan.Prepare(func(ctx context.Context, n *cluster.Node) (any, error) {
		u := &run{request: r}
		return u, u.prepare(ctx, n)
	})
}
