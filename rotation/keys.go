package rotation

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// keysLabel marks the Secrets of sealed keys, so that one whose rotation
	// was never recorded is found and deleted with the next.
	keysLabel = "kubeboot.io/rotation-keys"
	oldEntry  = "old.key"
	newEntry  = "new.key"
)

// Keys are the private halves of both roots. The old one travels too, so that
// a control plane that joins meanwhile can go back to it.
type Keys struct {
	Old crypto.Signer `json:"-"`
	New crypto.Signer `json:"-"`
}

// Format prints no key.
func (Keys) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, "[hidden]") }

// LogValue logs what [Keys.Format] prints.
func (k Keys) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(k)) }

// SecretName names the Secret in kube-system that has the sealed keys until the rotation ends.
func (s State) SecretName() string { return ConfigMapName + "-" + s.ID }

func (s State) checkKeys(keys Keys) error {
	if !s.Old.Owns(keys.Old) || !s.New.Owns(keys.New) {
		return fmt.Errorf("%w: the keys are not those of the rotation's two roots", pki.ErrKeyMismatch)
	}
	return nil
}

func (s State) seal(keys Keys, key certshare.Key) (*corev1.Secret, error) {
	if !s.BeganWith(key) {
		return nil, ErrWrongKey
	}
	if err := s.checkKeys(keys); err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		TypeMeta:   componentconfig.Type(corev1.SchemeGroupVersion, "Secret"),
		ObjectMeta: componentconfig.System(s.SecretName()),
		Data:       map[string][]byte{},
	}
	secret.Labels = map[string]string{keysLabel: string(s.Root)}
	for entry, private := range map[string]crypto.Signer{oldEntry: keys.Old, newEntry: keys.New} {
		data, err := pki.EncodeKey(private)
		if err == nil {
			secret.Data[entry], err = certshare.Seal(key, data)
		}
		if err != nil {
			return nil, err
		}
	}
	return secret, nil
}

// OpenKeys returns the private keys of a rotation that is under way. The client
// must be an administrator's.
func OpenKeys(ctx context.Context, client kubernetes.Interface, s State, key certshare.Key) (Keys, error) {
	if !s.BeganWith(key) {
		return Keys{}, ErrWrongKey
	}
	secret, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Secret, error) {
		return client.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, s.SecretName(), metav1.GetOptions{})
	})
	open := func(entry string) crypto.Signer {
		data, openErr := certshare.Open(key, secret.Data[entry])
		private, parseErr := pki.ParseKey(data)
		if openErr != nil || parseErr != nil {
			err = errors.New(entry + " is damaged")
		}
		return private
	}
	var keys Keys
	if err == nil {
		keys.Old, keys.New = open(oldEntry), open(newEntry)
	}
	if err == nil {
		err = s.checkKeys(keys)
	}
	if err != nil {
		return Keys{}, fmt.Errorf("open Secret kube-system/%s: %w", s.SecretName(), err)
	}
	return keys, nil
}

// deleteKeys comes before the end is recorded, while no other rotation can begin.
func deleteKeys(ctx context.Context, client kubernetes.Interface, s State) (changes store.Changes, _ error) {
	names, err := paging.Collect(ctx, client.CoreV1().Secrets(metav1.NamespaceSystem).List, metav1.ListOptions{LabelSelector: keysLabel},
		func(secret *corev1.Secret) (string, bool) { return secret.Name, true })
	if err != nil {
		return nil, fmt.Errorf("list the sealed keys: %w", err)
	}
	// Another control plane may have ended this rotation, and begun the next, before the list was made.
	if latest, err := Read(ctx, client, s.Root); err != nil || latest.Step() != s.Step() {
		return nil, err
	}
	for _, name := range names {
		change, err := deleteSecret(ctx, client, name)
		if changes = append(changes, change); err != nil {
			return changes, err
		}
	}
	return changes, nil
}

func deleteSecret(ctx context.Context, client kubernetes.Interface, name string) (store.Change, error) {
	change := store.Change{Name: "Secret kube-system/" + name, Action: store.Deleted}
	err := retry.Do(ctx, func(ctx context.Context) error {
		return client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return store.Change{}, fmt.Errorf("delete %s: %w", change.Name, err)
	}
	return change, nil
}
