package cluster

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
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
// Afterwards a run checks the node, mends the kubelet's service if that lacks
// its flags or is disabled, and refuses a different configuration with
// [ErrDifferentConfig].
//
// On an empty node, a plan with none of your own steps saves seconds by leaving
// the order that [Plan.Steps] states: the kubelet starts while keys are still
// being made, and the scheduler and controller manager after the API server.
func Init(cfg *kubeadmconfig.Config, host Host, options ...InitOption) (Plan, error) {
	cfg, err := cmp.Or(cfg, &kubeadmconfig.Config{}).ForInit()
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{flow: flow{initFlow, examineInit, markFinished, paceInit}, config: cfg, host: host, steps: initSteps()}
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
