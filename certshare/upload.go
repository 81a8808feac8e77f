package certshare

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// Upload shares the CAs and service-account keys in pkiStore, encrypted under
// key, for opts.TTL. A CA whose key is absent is shared without it.
//
// While an upload of the same files under the same key lasts, be it kubeadm's,
// a further call changes nothing, not even the expiry. Any other upload is
// replaced, and its key stops working.
func Upload(ctx context.Context, client kubernetes.Interface, pkiStore store.Store, key Key, opts Options) (store.Changes, error) {
	if key.IsZero() {
		return nil, errNoKey
	}
	owner, err := Owner(opts)
	if err != nil {
		return nil, err
	}
	u := upload{secrets: client.CoreV1().Secrets(Namespace), key: key, files: opts.files(pkiStore), now: time.Now()}
	if opts.Now != nil {
		u.now = opts.Now()
	}
	if u.contents, err = readAll(ctx, u.files); err != nil {
		return nil, err
	}
	changes, err := u.ensure(ctx, owner)
	if err != nil {
		return changes, fmt.Errorf("upload the shared certificates: %w", err)
	}
	granted, err := upsert.Objects(ctx, client, access()...)
	return append(changes, granted...), err
}

type upload struct {
	secrets  corev1client.SecretInterface
	key      Key
	files    []file
	contents contents
	now      time.Time
}

func (u upload) ensure(ctx context.Context, owner *corev1.Secret) (store.Changes, error) {
	live, err := find(ctx, u.secrets, SecretName)
	if err != nil {
		return nil, err
	}
	if live != nil {
		liveOwner, err := u.liveOwner(ctx, live)
		if err != nil {
			return nil, err
		}
		if liveOwner == nil {
			// The garbage collector may be about to delete it, whatever we write to it.
			if err := u.remove(ctx, live); err != nil {
				return nil, err
			}
		} else if have, err := openAll(u.key, live.Data, u.files); err == nil && maps.EqualFunc(have, u.contents, bytes.Equal) {
			return store.Changes{unchanged(liveOwner), unchanged(live)}, nil
		}
	}
	owner, ownerChange, err := u.renew(ctx, owner)
	if err != nil {
		return nil, err
	}
	// Sealed once, so that a retry recognises its own write.
	want, err := newSecret(u.contents, u.key, owner)
	if err != nil {
		return nil, err
	}
	_, change, err := upsert.Mutate(ctx, u.secrets, want, func(live *corev1.Secret) error {
		live.Data, live.OwnerReferences = want.Data, want.OwnerReferences
		return nil
	})
	if err != nil {
		return store.Changes{ownerChange}, err
	}
	return store.Changes{ownerChange, change}, nil
}

// liveOwner returns the token that keeps secret alive, or nil if none does.
func (u upload) liveOwner(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	ref := metav1.GetControllerOf(secret)
	if ref == nil {
		return nil, nil
	}
	owner, err := find(ctx, u.secrets, ref.Name)
	if owner == nil || owner.UID != ref.UID {
		return nil, err
	}
	if info, invalid := token.FromSecret(owner); invalid != nil || info.Expired(u.now) {
		return nil, nil
	}
	return owner, nil
}

// renew makes the owning token exist with want's expiry.
func (u upload) renew(ctx context.Context, want *corev1.Secret) (*corev1.Secret, store.Change, error) {
	live, err := find(ctx, u.secrets, want.Name)
	if err != nil {
		return nil, store.Change{}, err
	}
	if live != nil {
		info, invalid := token.FromSecret(live)
		if invalid != nil || len(info.Usages) > 0 {
			return nil, store.Change{}, fmt.Errorf("bootstrap token %s: %w", OwnerID, token.ErrExists)
		}
		if info.Expired(u.now) {
			// The token cleaner may be about to delete it, and the new upload with it.
			if err := u.remove(ctx, live); err != nil {
				return nil, store.Change{}, err
			}
		}
	}
	return upsert.Mutate(ctx, u.secrets, want, func(live *corev1.Secret) error {
		live.Data[bootstrapapi.BootstrapTokenExpirationKey] = want.Data[bootstrapapi.BootstrapTokenExpirationKey]
		return nil
	})
}

// remove deletes this very Secret, and not a successor of the same name.
func (u upload) remove(ctx context.Context, secret *corev1.Secret) error {
	return retry.Do(ctx, func(ctx context.Context) error {
		err := u.secrets.Delete(ctx, secret.Name, *metav1.NewPreconditionDeleteOptions(string(secret.UID)))
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
}

// find returns a Secret, or nil if it is absent.
func find(ctx context.Context, secrets corev1client.SecretInterface, name string) (*corev1.Secret, error) {
	secret, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Secret, error) {
		return secrets.Get(ctx, name, metav1.GetOptions{})
	})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s: %w", describe(name), err)
	}
	return secret, nil
}

func describe(name string) string { return "Secret " + Namespace + "/" + name }

func unchanged(secret *corev1.Secret) store.Change {
	return store.Change{Name: describe(secret.Name), Action: store.Unchanged}
}
