package secretstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// edit is one call of Write, Create or Remove.
type edit struct {
	ctx       context.Context
	place     Place
	want      content
	mustBeNew bool

	// inDoubt says that it was sent, and that no answer came.
	inDoubt bool
	done    bool
	err     error
}

func (e *edit) finish(err error) {
	if !e.done {
		e.done, e.err = true, err
	}
}

// commit makes edits to one Secret. Without an error, each of them is finished.
func (v *view) commit(ctx context.Context, batch []*edit) error {
	name := batch[0].place.Secret
	return retry.Do(ctx, func(ctx context.Context) error {
		if err := v.confirm(ctx, name); err != nil {
			return err
		}
		live := v.secrets[name].secret
		next, sent := v.stage(name, live, batch)
		if len(sent) == 0 {
			return nil
		}
		var err error
		if live == nil {
			next, err = v.client.Create(ctx, next, metav1.CreateOptions{})
		} else {
			next, err = v.client.Update(ctx, next, metav1.UpdateOptions{})
		}
		if err == nil {
			v.secrets[name].secret = next
			for _, e := range sent {
				v.told[e.place] = e.want
				e.finish(nil)
			}
			return nil
		}
		v.secrets[name].live = false
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || live != nil && apierrors.IsNotFound(err) {
			return retry.Again(err)
		}
		for _, e := range sent {
			e.inDoubt = true
		}
		return err
	})
}

// confirm fetches the Secret to be written, and those that were read, unless
// they came from the API server.
func (v *view) confirm(ctx context.Context, name string) error {
	names := []string{name}
	for place := range v.told {
		names = append(names, place.Secret)
	}
	for _, name := range names {
		if k := v.secrets[name]; k == nil || !k.live {
			if _, err := v.fetchOnce(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// stage returns the Secret with the edits that need sending, and finishes the others.
func (v *view) stage(name string, live *corev1.Secret, batch []*edit) (next *corev1.Secret, sent []*edit) {
	for _, e := range batch {
		switch have := contentOf(live, e.place.Key); {
		case e.done:
		case e.ctx.Err() != nil:
			// Its caller has been told that it failed, and an outage may have lasted minutes since.
			e.finish(e.ctx.Err())
		case have.equal(e.want) && (!e.mustBeNew || e.inDoubt):
			v.told[e.place] = have
			e.finish(nil)
		case have.exists && e.mustBeNew:
			e.finish(fs.ErrExist)
		default:
			if told, read := v.told[e.place]; read && !told.equal(have) {
				e.finish(v.conflict(e.place))
			}
		}
	}
	if next = live.DeepCopy(); next == nil {
		next = &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: v.namespace, Labels: maps.Clone(v.layout.Labels), OwnerReferences: slices.Clone(v.Owners)},
			Type:       cmp.Or(v.layout.Types[name], v.layout.Type),
		}
	}
	if next.Data == nil {
		next.Data = map[string][]byte{}
	}
	refusal := v.refusal(next)
	for _, e := range batch {
		if e.done {
			continue
		}
		err := refusal
		if err == nil {
			err = apply(next, e)
		}
		if err != nil {
			e.finish(err)
		} else {
			sent = append(sent, e)
		}
	}
	return next, sent
}

// refusal says why nothing may be written to a Secret, if that is so.
func (v *view) refusal(secret *corev1.Secret) error {
	if err := checkStays(secret); err != nil {
		return err
	}
	for place, told := range v.told {
		if !told.exists {
			continue
		}
		source := v.secrets[place.Secret].secret
		if !told.equal(contentOf(source, place.Key)) {
			return v.conflict(place)
		}
		// Leaves would outlive the CA that they were made from.
		if err := checkStays(source); err != nil {
			return err
		}
	}
	if secret.Immutable != nil && *secret.Immutable {
		return fmt.Errorf("the Secret is %w: replace it with one that is not, or give the file another place in the layout", ErrImmutable)
	}
	return nil
}

func checkStays(secret *corev1.Secret) error {
	if secret.DeletionTimestamp != nil {
		return fmt.Errorf("the Secret %s is %w: wait until its finalizers %q let it go", secret.Name, ErrDeleted, secret.Finalizers)
	}
	return nil
}

func (v *view) conflict(place Place) error {
	return fmt.Errorf("%s has %w: reconcile again, with a new store", v.layout.fileAt(place), ErrConflict)
}

func apply(secret *corev1.Secret, e *edit) error {
	key := e.place.Key
	size := len(e.want.data) - len(secret.Data[key])
	for _, data := range secret.Data {
		size += len(data)
	}
	switch {
	case size > corev1.MaxSecretSize:
		return fmt.Errorf("that makes %d bytes, %w: give the file another place in the layout", size, ErrTooLarge)
	case !e.want.exists:
		delete(secret.Data, key)
	case len(e.want.data) == 0 && isTLSKey(key):
		return errors.New("the file is empty, which under this key means absent: remove it instead")
	default:
		secret.Data[key] = e.want.data
	}
	// The API server wants both keys, and takes them empty.
	for _, key := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
		if secret.Type == corev1.SecretTypeTLS && secret.Data[key] == nil {
			secret.Data[key] = []byte{}
		}
	}
	return nil
}
