package token

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/upsert"
)

const (
	// DefaultGroup is the group of tokens that join nodes.
	DefaultGroup = "system:bootstrappers:kubeadm:default-node-token"
	// NodesGroup is the group of every node that has joined.
	NodesGroup = "system:nodes"
)

// The names of the objects that [RBAC] returns.
const (
	// GetNodesRole names a ClusterRole and its binding. A joiner uses them to
	// see whether its name is taken.
	GetNodesRole = "kubeadm:get-nodes"
	// BootstrapBinding lets a bearer ask for a certificate.
	BootstrapBinding = "kubeadm:kubelet-bootstrap"
	// ApproveBootstrapBinding has a bearer's request for a node's client
	// certificate approved.
	ApproveBootstrapBinding = "kubeadm:node-autoapprove-bootstrap"
	// ApproveRotationBinding has a node's request to renew that certificate approved.
	ApproveRotationBinding = "kubeadm:node-autoapprove-certificate-rotation"
)

// RBAC returns the roles and bindings that let a bearer in [DefaultGroup]
// become a node, and let a node renew its certificate. Apply them with
// [upsert.Objects].
func RBAC() []upsert.Object {
	const approval = "system:certificates.k8s.io:certificatesigningrequests:"
	return []upsert.Object{
		&rbacv1.ClusterRole{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
			ObjectMeta: metav1.ObjectMeta{Name: GetNodesRole},
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"nodes"}}},
		},
		bind(GetNodesRole, GetNodesRole, DefaultGroup),
		bind(BootstrapBinding, "system:node-bootstrapper", DefaultGroup),
		bind(ApproveBootstrapBinding, approval+"nodeclient", DefaultGroup),
		bind(ApproveRotationBinding, approval+"selfnodeclient", NodesGroup),
	}
}

func bind(name, role, group string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}},
	}
}
