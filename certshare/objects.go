package certshare

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/internal/rbac"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// The names of what [Objects] and [Owner] return.
const (
	Namespace  = metav1.NamespaceSystem
	SecretName = "kubeadm-certs"
	// RoleName names the Role and RoleBinding that let a joiner read the Secret.
	RoleName = "kubeadm:kubeadm-certs"
	// OwnerID is the id of the token whose expiry ends an upload. It is fixed,
	// so that no retry, rerun or new key can leave a second one.
	OwnerID = "kcerts"
)

// Owner returns the Secret of the token whose expiry ends an upload. The token
// has no usages.
func Owner(opts Options) (*corev1.Secret, error) {
	if opts.TTL < 0 {
		return nil, fmt.Errorf("%w: the TTL is negative, and an upload must expire", ErrInvalid)
	}
	return token.ToSecret(token.Options{
		Token:       token.MustParse(OwnerID + token.Generate().Reveal()[len(OwnerID):]),
		TTL:         cmp.Or(opts.TTL, DefaultTTL),
		Usages:      []token.Usage{},
		Description: "Removes the Secret " + SecretName + " when it expires",
		Now:         opts.Now,
	})
}

// Objects returns the Secret that holds the encrypted files, followed by the
// Role and RoleBinding that let a joiner read it.
//
// owner is what [Owner] returned, as the API server gave it back with its UID.
// With a nil owner the Secret stays until you delete it.
func Objects(ctx context.Context, pkiStore store.Store, key Key, owner *corev1.Secret, opts Options) ([]upsert.Object, error) {
	all, err := readAll(ctx, opts.files(pkiStore))
	if err != nil {
		return nil, err
	}
	secret, err := newSecret(all, key, owner)
	if err != nil {
		return nil, err
	}
	return append([]upsert.Object{secret}, access()...), nil
}

func newSecret(all contents, key Key, owner *corev1.Secret) (*corev1.Secret, error) {
	sealed, err := all.seal(key)
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: SecretName},
		Type:       corev1.SecretTypeOpaque,
		Data:       sealed,
	}
	if owner != nil {
		secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Secret"))}
	}
	return secret, nil
}

func access() []upsert.Object {
	return rbac.AllowGet(Namespace, RoleName, "secrets", SecretName,
		rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: token.DefaultGroup})
}
