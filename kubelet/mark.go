package kubelet

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
	"github.com/kubeboot/kubeboot/wait"
)

// What [Mark] puts on a Node.
const (
	// ControlPlaneLabel is a control plane's label, and the key of its default taint.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// CRISocketAnnotation tells kubeadm the runtime's socket, through 1.33.
	CRISocketAnnotation = "kubeadm.alpha.kubernetes.io/cri-socket"
)

// Mark waits for the kubelet to register its Node, and then calls [MarkNode] on
// it. A worker may mark itself; a control plane needs an administrator's client.
func Mark(ctx context.Context, client kubernetes.Interface, opts NodeOptions) (store.Change, error) {
	name, nameErr := opts.name()
	_, taintsErr := opts.taints()
	if err := errors.Join(nameErr, taintsErr); err != nil {
		return store.Change{}, err
	}
	if name == "" {
		return store.Change{}, errors.New("no Node to mark: set NodeOptions.Name")
	}
	if err := wait.NodeRegistered(ctx, client, name, wait.Options{}); err != nil {
		return store.Change{}, err
	}
	_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), name, func(node *corev1.Node) error { return MarkNode(node, opts) })
	return change, err
}

// MarkNode adds to node the annotation that its version needs and, for a
// control plane, the labels and taints. All else that it has stays. A worker
// gets its taints from [Files], so that no pod reaches it before they do.
func MarkNode(node *corev1.Node, opts NodeOptions) error {
	taints, err := opts.taints()
	if err != nil {
		return err
	}
	if !opts.socketInFile() {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, CRISocketAnnotation, opts.criSocket(""))
	}
	if !opts.ControlPlane {
		return nil
	}
	for _, label := range []string{ControlPlaneLabel, corev1.LabelNodeExcludeBalancers} {
		if !metav1.HasLabel(node.ObjectMeta, label) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, label, "")
		}
	}
	for _, taint := range taints {
		if i := indexOfTaint(node.Spec.Taints, taint); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	return nil
}

// APIServerBinding names the ClusterRoleBinding that [APIServerRBAC] returns.
const APIServerBinding = "kubeadm:apiserver-kubelet-client"

// APIServerRBAC returns the binding that lets the API server call kubelets, for
// logs and exec. It returns nothing for a version in which the API server's
// certificate carries those rights itself.
func APIServerRBAC(version release.Version) []upsert.Object {
	if !version.KubeletClientHasOwnBinding() {
		return nil
	}
	user := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: pki.KubeletClientUser}
	return []upsert.Object{componentconfig.Bind(APIServerBinding, "system:kubelet-api-admin", user)}
}
