package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// makeAccounts makes a controller manager's ServiceAccounts. Its own client is
// throttled, so they would take it three seconds, in which it signs no kubelet's
// certificate. A failure is no error: it makes those that are missing.
func (n *Node) makeAccounts(ctx context.Context, pod *corev1.Pod) store.Changes {
	client, err := n.Client(ctx)
	version, versionErr := n.Config.Version()
	if err != nil || versionErr != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cueTimeout)
	defer cancel()
	changes, _ := upsert.Objects(ctx, client, controllerAccounts(pod, version)...)
	return changes
}

// controllerAccounts returns none unless the pod runs the usual controllers.
func controllerAccounts(pod *corev1.Pod, version release.Version) (accounts []upsert.Object) {
	args := staticpod.ArgsOf(pod)
	for _, usual := range []staticpod.Arg{
		{Name: "controllers", Value: "*,bootstrapsigner,tokencleaner"},
		{Name: "use-service-account-credentials", Value: "true"},
	} {
		if !slices.Contains(args, usual) ||
			slices.ContainsFunc(args, func(arg staticpod.Arg) bool { return arg.Name == usual.Name && arg != usual }) {
			return nil
		}
	}
	names := []string{
		"attachdetach-controller", "bootstrap-signer", "certificate-controller", "clusterrole-aggregation-controller",
		"cronjob-controller", "daemon-set-controller", "deployment-controller", "disruption-controller",
		"endpoint-controller", "endpointslice-controller", "endpointslicemirroring-controller",
		"ephemeral-volume-controller", "expand-controller", "generic-garbage-collector", "horizontal-pod-autoscaler",
		"job-controller", "legacy-service-account-token-cleaner", "namespace-controller", "node-controller",
		"persistent-volume-binder", "pod-garbage-collector", "pv-protection-controller", "pvc-protection-controller",
		"replicaset-controller", "replication-controller", "resourcequota-controller", "root-ca-cert-publisher",
		"service-account-controller", "statefulset-controller", "token-cleaner", "ttl-after-finished-controller",
		"ttl-controller", "validatingadmissionpolicy-status-controller",
	}
	if _, gated := args.Get("feature-gates"); !gated && version.RunsResourceControllers() {
		names = append(names, "resource-claim-controller", "service-cidrs-controller", "volumeattributesclass-protection-controller")
	}
	for _, name := range names {
		accounts = append(accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}})
	}
	return accounts
}
