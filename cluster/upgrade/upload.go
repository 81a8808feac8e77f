package upgrade

import (
	"bytes"
	"context"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func (u *run) uploadCluster(ctx context.Context, n *cluster.Node) error {
	if applied, err := u.isApplied(ctx, n); !applied {
		if err == nil {
			n.Warn("the stored configuration is left as it is, because this node's control plane does not run with the new one")
		}
		return err
	}
	// Each node knows its own version, so a change of that alone is not worth keeping.
	moved, _ := u.stored.AtVersion(u.version)
	before, beforeErr := moved.Marshal()
	after, err := u.target.Marshal()
	if err := errors.Join(beforeErr, err); err != nil {
		return err
	}
	return callAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (changes store.Changes, err error) {
		if !bytes.Equal(before, after) {
			if changes, err = u.history.retire(ctx, client, &u.history.Cluster, before); err != nil {
				return changes, err
			}
		}
		more, err := kubeadmconfig.Upload(ctx, client, u.target)
		return append(changes, more...), err
	})
}

// uploadKubelet leaves the stored text alone unless the caller gave another.
func (u *run) uploadKubelet(ctx context.Context, n *cluster.Node) error {
	k := u.kubelet
	return callAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (changes store.Changes, err error) {
		objects := k.shared.Objects()
		if bytes.Equal(k.stored.Marshal(), k.shared.Marshal()) {
			objects = onlyRBAC(objects)
		} else if changes, err = u.history.retire(ctx, client, &u.history.Kubelet, k.stored.Marshal()); err != nil {
			return changes, err
		}
		more, err := upsert.Objects(ctx, client, objects...)
		return append(changes, more...), err
	})
}

// restoreJoinRBAC brings the rights of joiners, nodes and admin.conf up to date. It makes no token.
func (u *run) restoreJoinRBAC(ctx context.Context, n *cluster.Node) error {
	ca, err := pki.LoadCertificates(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	objects, err := cluster.JoinObjects(configOf(n, u.target, u.version), ca)
	if err != nil {
		return err
	}
	return callAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return upsert.Objects(ctx, client, onlyRBAC(objects)...)
	})
}

func onlyRBAC(objects []upsert.Object) []upsert.Object {
	return slices.DeleteFunc(objects, func(object upsert.Object) bool {
		switch object.(type) {
		case *rbacv1.Role, *rbacv1.RoleBinding, *rbacv1.ClusterRole, *rbacv1.ClusterRoleBinding:
			return false
		}
		return true
	})
}
