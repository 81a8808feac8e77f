package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// controllerAccounts returns the ServiceAccounts that a controller manager of
// any supported release makes for itself, or none if its controllers are not
// the usual ones. Its client is throttled, so making them takes it three
// seconds, in which it signs no kubelet's certificate.
func controllerAccounts(controllerManager *corev1.Pod) (accounts []upsert.Object) {
	for _, usual := range []staticpod.Arg{
		{Name: "controllers", Value: "*,bootstrapsigner,tokencleaner"},
		{Name: "use-service-account-credentials", Value: "true"},
	} {
		if args := staticpod.ArgsOf(controllerManager); !slices.Contains(args, usual) ||
			slices.ContainsFunc(args, func(arg staticpod.Arg) bool { return arg.Name == usual.Name && arg != usual }) {
			return nil
		}
	}
	for _, name := range []string{
		"attachdetach-controller", "bootstrap-signer", "certificate-controller", "clusterrole-aggregation-controller",
		"cronjob-controller", "daemon-set-controller", "deployment-controller", "disruption-controller",
		"endpoint-controller", "endpointslice-controller", "endpointslicemirroring-controller",
		"ephemeral-volume-controller", "expand-controller", "generic-garbage-collector", "horizontal-pod-autoscaler",
		"job-controller", "legacy-service-account-token-cleaner", "namespace-controller", "node-controller",
		"persistent-volume-binder", "pod-garbage-collector", "pv-protection-controller", "pvc-protection-controller",
		"replicaset-controller", "replication-controller", "resourcequota-controller", "root-ca-cert-publisher",
		"service-account-controller", "statefulset-controller", "token-cleaner", "ttl-after-finished-controller",
		"ttl-controller", "validatingadmissionpolicy-status-controller",
	} {
		accounts = append(accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}})
	}
	return accounts
}
