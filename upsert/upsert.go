// Package upsert is the one create-or-update. It reads an object, writes only
// if something differs, and says what it did.
//
// Conflicts, outages, overload and lost replies are retried, reading the
// object again each time, until the context ends or, if it has no deadline,
// for two minutes. Retry-After is honoured. A refusal is returned at once.
//
// [Objects] is for objects that are wholly yours. [Mutate] and [Edit] are for
// changing one part of an object that others write too.
package upsert

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
)

// Object is a typed API object, such as a *corev1.Secret.
type Object interface {
	metav1.Object
	runtime.Object
}

// Client is the part of a typed client, such as CoreV1().Secrets(namespace),
// that an upsert uses.
type Client[T Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
	Create(ctx context.Context, object T, opts metav1.CreateOptions) (T, error)
	Update(ctx context.Context, object T, opts metav1.UpdateOptions) (T, error)
}

// Ensure creates want, or makes the live object agree with every field that
// want sets. Fields that want leaves out, such as the server's defaults and
// other people's labels, are kept and are no reason to write. A list that
// differs is replaced whole.
func Ensure[T Object](ctx context.Context, client Client[T], want T) (store.Change, error) {
	_, change, err := Mutate(ctx, client, want, func(live T) error { return merge(live, want) })
	return change, err
}

// Mutate creates initial if there is no object of its name. Otherwise it calls
// edit on the live object, and updates it if edit changed anything. It returns
// the object as the server holds it. edit may be called more than once; an
// error from it ends the call.
func Mutate[T Object](ctx context.Context, client Client[T], initial T, edit func(live T) error) (T, store.Change, error) {
	return apply(ctx, client, initial.GetName(), &initial, edit)
}

// Edit is [Mutate] for an object that must exist already. If it does not, the
// error satisfies [apierrors.IsNotFound].
func Edit[T Object](ctx context.Context, client Client[T], name string, edit func(live T) error) (T, store.Change, error) {
	return apply(ctx, client, name, nil, edit)
}

func apply[T Object](ctx context.Context, client Client[T], name string, initial *T, edit func(T) error) (T, store.Change, error) {
	change := store.Change{Name: describe[T]("", name), Action: store.Unchanged}
	if initial != nil {
		change.Name = describe[T]((*initial).GetNamespace(), name)
	}
	// A write whose reply was lost looks unchanged on the next attempt, and is
	// still reported. One that lost a race is somebody else's.
	sent := func(action store.Action, reason string, err error) error {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && change.Action != store.Created {
			change.Action, change.Reason = action, reason
		}
		return err
	}
	object, err := retry.Value(ctx, func(ctx context.Context) (T, error) {
		live, err := client.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && initial != nil {
			fresh := deepCopy(*initial)
			fresh.SetResourceVersion("") // an object that was read earlier has one, and Create refuses it
			live, err = client.Create(ctx, fresh, metav1.CreateOptions{})
			return live, sent(store.Created, "", err)
		}
		if err != nil {
			return live, err
		}
		change.Name = describe[T](live.GetNamespace(), name)
		edited := deepCopy(live)
		if err := edit(edited); err != nil || equality.Semantic.DeepEqual(live, edited) {
			return live, retry.Stop(err)
		}
		reason := differences(live, edited)
		live, err = client.Update(ctx, edited, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			return live, retry.Again(err) // deleted since it was read
		}
		// Admission comes before the check for a conflict, and takes what someone
		// else has changed meanwhile, such as a Node's taints, for our change.
		if apierrors.IsForbidden(err) {
			if now, getErr := client.Get(ctx, name, metav1.GetOptions{}); getErr == nil && now.GetResourceVersion() != edited.GetResourceVersion() {
				return live, retry.Again(err)
			}
		}
		return live, sent(store.Updated, reason, err)
	})
	if err != nil {
		var none T
		return none, store.Change{}, fmt.Errorf("%s: %w", change.Name, err)
	}
	return object, change, nil
}

// ErrUnsupportedKind is returned by [Objects] for a kind that it has no client for.
var ErrUnsupportedKind = errors.New("unsupported kind: use upsert.Ensure with its typed client")

func deepCopy[T Object](object T) T { return object.DeepCopyObject().(T) }

func describe[T Object](namespace, name string) string {
	return reflect.TypeFor[T]().Elem().Name() + " " + path.Join(namespace, name)
}
