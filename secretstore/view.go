package secretstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// view is what a store knows of its Secrets, and what it has told its callers.
type view struct {
	Options
	client    corev1client.SecretInterface
	namespace string
	layout    Layout

	secrets map[string]*known
	// news counts the versions of Secrets that were seen and not written here.
	news int
	// told is what callers take each file to hold. Their writes rest on it.
	told map[Place]content
}

// known is the latest that was seen of a Secret.
type known struct {
	// secret is nil if there was none. It may be the cache's own copy.
	secret *corev1.Secret
	// live says that it came from the API server, when news stood at asOf.
	live bool
	asOf int
}

type content struct {
	data   []byte
	exists bool
}

func (c content) equal(other content) bool {
	return c.exists == other.exists && bytes.Equal(c.data, other.data)
}

func isTLSKey(key string) bool { return key == corev1.TLSCertKey || key == corev1.TLSPrivateKeyKey }

func contentOf(secret *corev1.Secret, key string) content {
	if secret == nil {
		return content{}
	}
	data, ok := secret.Data[key]
	return content{data, ok && (len(data) > 0 || !isTLSKey(key))}
}

// get returns a Secret from the cheapest source.
func (v *view) get(ctx context.Context, name string) (*known, error) {
	if k := v.secrets[name]; k != nil {
		return k, nil
	}
	if v.Cache == nil {
		return v.fetch(ctx, name)
	}
	k := &known{}
	switch secret, err := v.Cache(ctx, name); {
	case apierrors.IsNotFound(err), err == nil && secret == nil:
	case err != nil, v.checkOwner(secret) != nil:
		return v.fetch(ctx, name)
	default:
		k.secret = secret
		v.news++
	}
	v.secrets[name] = k
	return k, nil
}

// fetch asks the API server, and rides out its outages.
func (v *view) fetch(ctx context.Context, name string) (*known, error) {
	return retry.Value(ctx, func(ctx context.Context) (*known, error) { return v.fetchOnce(ctx, name) })
}

func (v *view) fetchOnce(ctx context.Context, name string) (*known, error) {
	secret, err := v.client.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		secret = nil
	case err != nil:
		return nil, err
	default:
		if err := v.checkOwner(secret); err != nil {
			return nil, err
		}
		if old := v.secrets[name]; old == nil || old.secret == nil || old.secret.ResourceVersion != secret.ResourceVersion {
			v.news++
		}
	}
	v.secrets[name] = &known{secret, true, v.news}
	return v.secrets[name], nil
}

// checkOwner refuses what a deleted namesake of an owner has left behind. A
// cluster built on that CA would lose it to the garbage collector.
func (v *view) checkOwner(secret *corev1.Secret) error {
	kind := func(ref metav1.OwnerReference) schema.GroupKind {
		return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	}
	for _, owner := range v.Owners {
		refs := secret.OwnerReferences
		if !slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }) &&
			slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ref.Name == owner.Name && kind(ref) == kind(owner) }) {
			return fmt.Errorf("the Secret is %w: it belongs to an earlier %s %s: wait until it is collected, or remove its owner reference to keep it",
				ErrDeleted, owner.Kind, owner.Name)
		}
	}
	return nil
}

// read takes a file's absence only from the API server, and only if no other
// Secret has brought news since: a leaf must never be seen without its CA.
func (v *view) read(ctx context.Context, place Place) (content, error) {
	k, err := v.get(ctx, place.Secret)
	if err == nil && !contentOf(k.secret, place.Key).exists && (!k.live || k.asOf != v.news) {
		k, err = v.fetch(ctx, place.Secret)
	}
	if err != nil {
		return content{}, err
	}
	found := contentOf(k.secret, place.Key)
	// Another goroutine may still be acting on what an earlier read returned.
	if !v.told[place].exists {
		v.told[place] = found
	}
	return found, nil
}
