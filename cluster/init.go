package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

const initFlow = "init"

// InitOption is a choice that kubeadm's configuration has no field for.
type InitOption int

// UploadCerts shares the certificates with further control planes for two
// hours, as --upload-certs does.
const UploadCerts InitOption = iota + 1

// Init returns the plan that makes host the first control plane of a new
// cluster. A nil cfg is kubeadm's defaults, at the version of the node's kubelet.
//
// Until a run has finished, the configuration may be corrected between runs.
// Afterwards a run only checks the node, and refuses a different configuration
// with [ErrDifferentConfig].
func Init(cfg *kubeadmconfig.Config, host Host, options ...InitOption) (Plan, error) {
	cfg, err := cmp.Or(cfg, &kubeadmconfig.Config{}).ForInit()
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{flow: flow{initFlow, examineInit, markFinished}, config: cfg, host: host, steps: initSteps()}
	if plan = plan.Skip(cfg.SkipPhases()...); !slices.Contains(options, UploadCerts) {
		plan = plan.Skip("upload-certs")
	}
	return plan, plan.err
}

func initSteps() []Step {
	const up = "wait-control-plane"
	steps := []Step{changing("preflight", runPreflight)}
	for _, cert := range []struct{ name, after string }{
		{pki.ClusterCA, "preflight"},
		{pki.APIServer, "certs/ca"},
		{pki.APIServerKubeletClient, "certs/ca"},
		{pki.FrontProxyCA, "preflight"},
		{pki.FrontProxyClient, "certs/front-proxy-ca"},
		{pki.EtcdCA, "preflight"},
		{pki.EtcdServer, "certs/etcd-ca"},
		{pki.EtcdPeer, "certs/etcd-ca"},
		{pki.EtcdHealthcheckClient, "certs/etcd-ca"},
		{pki.APIServerEtcdClient, "certs/etcd-ca"},
		{pki.ServiceAccount, "preflight"},
	} {
		step := changing("certs/"+strings.ReplaceAll(cert.name, "/", "-"), ensureCertificates(cert.name), cert.after)
		if strings.Contains(cert.name, "etcd") {
			step.unless = externalEtcd
		}
		steps = append(steps, step)
	}
	for _, file := range []string{
		kubeconfig.AdminFile, kubeconfig.SuperAdminFile, kubeconfig.KubeletFile,
		kubeconfig.ControllerManagerFile, kubeconfig.SchedulerFile,
	} {
		steps = append(steps, changing("kubeconfig/"+strings.TrimSuffix(file, ".conf"), ensureKubeconfigs(file), "certs/ca"))
	}
	return append(steps,
		changing("etcd/local", ensureManifests(staticpod.Etcd), "certs").except(externalEtcd),
		changing("control-plane/apiserver", ensureManifests(staticpod.APIServer), "certs"),
		changing("control-plane/controller-manager", ensureManifests(staticpod.ControllerManager), "certs", "kubeconfig"),
		changing("control-plane/scheduler", ensureManifests(staticpod.Scheduler), "kubeconfig"),
		changing("kubelet-start", startKubelet, "kubeconfig", "etcd", "control-plane"),
		Step{Name: up, Run: waitForControlPlane, After: []string{"kubelet-start"}},
		changing("cluster-admins", bindControlPlane, up),
		changing("upload-config/kubeadm", uploadClusterConfig, up),
		changing("upload-config/kubelet", uploadKubeletConfig, up),
		changing("upload-certs", uploadCertificates, up),
		changing("mark-control-plane", markNode, up),
		// Publishing cluster-info lets waiting nodes in, so what they read comes first.
		changing("bootstrap-token", createTokens, "cluster-admins", "upload-config", "upload-certs"),
		changing("kubelet-finalize/enable-client-cert-rotation", finalizeKubelet, up).
			alsoCalled("kubelet-finalize/experimental-cert-rotation"),
		changing("addon/coredns", installCoreDNS, up),
		changing("addon/kube-proxy", installKubeProxy, up),
		Step{Name: "show-join-command", Run: showJoinCommand, After: []string{"bootstrap-token", "mark-control-plane", "kubelet-finalize", "addon"}},
	)
}

func examineInit(ctx context.Context, n *Node) error {
	if err := n.findFinished(ctx); err != nil {
		return err
	}
	// Later upgrades must know not to install what was left out.
	cluster, givenVersion := n.Config.Cluster, n.Config.Cluster.KubernetesVersion
	if !n.plan.picked {
		cluster.DNS.Disabled = cluster.DNS.Disabled || n.plan.skips("addon/coredns")
		cluster.Proxy.Disabled = cluster.Proxy.Disabled || n.plan.skips("addon/kube-proxy")
	}
	if err := n.completeConfig(ctx); err != nil {
		return err
	}
	if !n.finished {
		if err := n.refuseJoiner(ctx); err != nil {
			return err
		}
		n.finished = n.record.Flow == "" && n.servesConfiguredCluster(ctx)
	}
	if n.finished {
		n.note("this node has finished init; checking it")
		return n.checkFinishedInit(ctx, givenVersion)
	}
	if !n.Config.CertificateKey().IsZero() && !n.plan.picked && n.plan.skips("upload-certs") {
		n.Warn("certificateKey has no effect unless the certificates are uploaded (--upload-certs)")
	}
	n.note("Kubernetes %s on %s, at %s", n.Config.Cluster.KubernetesVersion, n.Config.Registration().Name, n.Config.LocalEndpoint())
	_, addonErr := n.addonObjects()
	return errors.Join(n.checkBuilds(ctx), addonErr)
}

// refuseJoiner keeps init off a node that has begun to join, and may hold
// another cluster's CA.
func (n *Node) refuseJoiner(ctx context.Context) error {
	joining := n.record.Flow == joinFlow || n.exists(ctx, kubelet.BootstrapKubeconfigPath)
	if pod, _ := n.manifest(ctx, staticpod.Etcd); pod != nil && n.record.Flow == "" {
		state, _ := staticpod.ArgsOf(pod).Get("initial-cluster-state")
		joining = joining || state == "existing"
	}
	if joining {
		return fmt.Errorf("%w: it has begun to join one", ErrOtherCluster)
	}
	return nil
}

// servesConfiguredCluster recognises kubeadm's finished init where the kubelet
// has no rotating certificate to show for it, as with an external CA.
func (n *Node) servesConfiguredCluster(ctx context.Context) bool {
	if pod, _ := n.manifest(ctx, staticpod.APIServer); pod == nil {
		return false
	}
	client, err := n.Client(ctx)
	if err != nil || !answers(ctx, client) {
		n.client.made = false // its credentials may be about to be reissued
		return false
	}
	_, err = kubeadmconfig.Download(ctx, client)
	return !errors.Is(err, kubeadmconfig.ErrNotUploaded)
}

func (n *Node) checkFinishedInit(ctx context.Context, givenVersion string) error {
	if pod, err := n.manifest(ctx, staticpod.APIServer); pod == nil {
		return cmp.Or(err, fmt.Errorf("%w: it has joined one, and runs no API server", ErrOtherCluster))
	}
	const remedy = "starting etcd without it would begin a second cluster under the same CA; restore the data, or reset the node"
	member, err := n.localMember(ctx)
	if err != nil {
		return err
	}
	if member != nil && !n.hasEtcdData(ctx, member) {
		return fmt.Errorf("%w from %s: %s", ErrEtcdDataMissing, member.DataDir, remedy)
	}
	if err := refuseChanged(n.changedSettings(ctx)); err != nil {
		return err
	}

	n.startWatching()
	live, err := n.downloadLiveConfig(ctx)
	switch {
	case errors.Is(err, kubeadmconfig.ErrNotUploaded) && (n.plan.picked || n.plan.skips("upload-config/kubeadm")):
		return nil
	case errors.Is(err, kubeadmconfig.ErrNotUploaded):
		return fmt.Errorf("%w, for the cluster no longer holds its configuration: restore the data, or reset the node", ErrEtcdDataMissing)
	case err != nil:
		return err
	}
	wanted := n.Config.Cluster
	if givenVersion == "" {
		wanted.KubernetesVersion = live.KubernetesVersion
	}
	if n.plan.picked {
		wanted.DNS.Disabled, wanted.Proxy.Disabled = live.DNS.Disabled, live.Proxy.Disabled
	}
	changed, err := changedClusterFields(live, wanted)
	return cmp.Or(err, refuseChanged(changed))
}

func (n *Node) downloadLiveConfig(ctx context.Context) (live *kubeadmconfig.ClusterConfiguration, err error) {
	client, err := n.Client(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().ControlPlaneComponentHealthCheck)
	defer cancel()
	// A dry run asks too, so this is no Node.Wait.
	err = raceDiagnosis(n, ctx, func(ctx context.Context) (err error) {
		live, err = kubeadmconfig.Download(ctx, client)
		return err
	})
	return live, err
}
