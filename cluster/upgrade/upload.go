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
	"github.com/kubeboot/kubeboot/release"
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
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return UploadConfig(ctx, client, u.target)
	})
}

// UploadConfig is [kubeadmconfig.Upload] for a live cluster. It also keeps the
// configuration from before, so that [Node] can tell, even on a node that has
// never been upgraded, what was changed here from what was edited there.
func UploadConfig(ctx context.Context, client kubernetes.Interface, c *kubeadmconfig.ClusterConfiguration) (changes store.Changes, _ error) {
	if _, err := kubeadmconfig.Objects(c); err != nil {
		return nil, err
	}
	// What cannot be read is what an upload is there to mend.
	if stored, err := kubeadmconfig.Download(ctx, client); err == nil {
		// Each node knows its own version, so a change of that alone is not worth keeping.
		version, _ := release.Parse(c.KubernetesVersion)
		moved, _ := withDefaults(stored).AtVersion(version)
		before, beforeErr := moved.Marshal()
		after, err := withDefaults(c).Marshal()
		if err = errors.Join(beforeErr, err); err == nil && !bytes.Equal(before, after) {
			changes, err = retire(ctx, client, before, func(h *history) *[]string { return &h.Cluster })
		}
		if err != nil {
			return changes, err
		}
	}
	more, err := kubeadmconfig.Upload(ctx, client, c)
	return append(changes, more...), err
}

// uploadKubelet leaves the stored text alone unless the caller gave another.
func (u *run) uploadKubelet(ctx context.Context, n *cluster.Node) error {
	k := u.kubelet
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (changes store.Changes, err error) {
		objects := k.shared.Objects()
		if bytes.Equal(k.stored.Marshal(), k.shared.Marshal()) {
			objects = onlyRBAC(objects)
		} else if changes, err = retire(ctx, client, k.stored.Marshal(), func(h *history) *[]string { return &h.Kubelet }); err != nil {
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
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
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
