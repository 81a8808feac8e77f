package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
)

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
		if err := n.refuseChangeUnderOthers(ctx); err != nil {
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

// refuseChangeUnderOthers ends the time for corrections once another node has
// joined, which can be before init has finished.
func (n *Node) refuseChangeUnderOthers(ctx context.Context) error {
	changed := changedDigests(n.record.Settings, n.settings())
	if n.record.Settings == nil || len(changed) == 0 {
		return nil
	}
	if client := n.runningCluster(ctx); client != nil {
		if nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 2}); err == nil && len(nodes.Items) > 1 {
			return refuseChanged(changed)
		}
	}
	return nil
}

// runningCluster returns a client if the node's API server answers right now.
// It is not the run's own, whose credentials may be about to be reissued.
func (n *Node) runningCluster(ctx context.Context) kubernetes.Interface {
	if pod, _ := n.manifest(ctx, staticpod.APIServer); pod == nil {
		return nil
	}
	client, err := n.newClient(ctx)
	if err != nil || !answers(ctx, client) {
		return nil
	}
	return client
}

// servesConfiguredCluster recognises kubeadm's finished init where the kubelet
// has no rotating certificate to show for it, as with an external CA.
func (n *Node) servesConfiguredCluster(ctx context.Context) bool {
	client := n.runningCluster(ctx)
	if client == nil {
		return false
	}
	_, err := kubeadmconfig.Download(ctx, client)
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
	// Without its kubelet, the node has no API server to ask.
	if err := n.mendKubeletService(ctx); err != nil {
		return err
	}

	n.startWatching()
	live, err := n.downloadLiveConfig(ctx)
	switch {
	case errors.Is(err, kubeadmconfig.ErrNotUploaded) && (n.plan.picked || n.record.ConfigNotUploaded):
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
