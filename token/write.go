package token

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// Create adds a token to the cluster, generating it unless opts holds one. If
// the id of your own token is taken, the error matches [ErrExists].
func Create(ctx context.Context, client kubernetes.Interface, opts Options) (Info, error) {
	if !opts.Token.IsZero() {
		return create(ctx, client, opts)
	}
	for {
		opts.Token = Generate()
		if info, err := create(ctx, client, opts); !errors.Is(err, ErrExists) {
			return info, err
		}
	}
}

func create(ctx context.Context, client kubernetes.Interface, opts Options) (Info, error) {
	want, err := opts.liveInfo()
	if err != nil {
		return Info{}, err
	}
	secrets, sent := client.CoreV1().Secrets(Namespace), false
	secret, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Secret, error) {
		live, err := secrets.Get(ctx, SecretPrefix+want.Token.id, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			sent = true
			return secrets.Create(ctx, want.secret(), metav1.CreateOptions{})
		}
		if err != nil {
			return nil, err
		}
		if have, _ := FromSecret(live); !sent || have.Token != want.Token {
			return nil, ErrExists
		}
		return live, nil // our own write, whose reply was lost
	})
	if err != nil {
		return Info{}, failed(want.Token.id, err)
	}
	return FromSecret(secret)
}

// liveInfo refuses a token that would be dead on arrival.
func (o Options) liveInfo() (Info, error) {
	info, err := o.info()
	if err != nil {
		return Info{}, err
	}
	return info, failed(info.Token.id, info.checkLive(o.now()))
}

// Ensure makes the cluster hold opts.Token, which must be set, as opts
// describes it. A TTL counts from the first call: a later one keeps the expiry
// unless it has passed. Another token with the same id is never replaced; the
// error then matches [ErrExists].
func Ensure(ctx context.Context, client kubernetes.Interface, opts Options) (Info, store.Change, error) {
	want, err := opts.liveInfo()
	if err != nil {
		return Info{}, store.Change{}, err
	}
	secret, change, err := upsert.Mutate(ctx, client.CoreV1().Secrets(Namespace), want.secret(), func(live *corev1.Secret) error {
		have, _ := FromSecret(live)
		if have.Token != want.Token {
			return ErrExists
		}
		next := want
		if byTTL := opts.Expires.IsZero() && opts.TTL != Never; byTTL && have.Expires.After(opts.now()) {
			next.Expires = have.Expires
		}
		next.writeTo(live.Data)
		return nil
	})
	if err != nil {
		return Info{}, store.Change{}, err
	}
	info, err := FromSecret(secret)
	return info, change, err
}

// Update changes the expiry, usages, groups or description of the token that
// an id or a whole token names. edit may be called more than once, each time
// on what the cluster holds then; an error from it ends the call.
func Update(ctx context.Context, client kubernetes.Interface, id string, edit func(*Info) error) (Info, error) {
	id, err := parseID(id)
	if err != nil {
		return Info{}, err
	}
	secret, _, err := upsert.Edit(ctx, client.CoreV1().Secrets(Namespace), SecretPrefix+id, func(live *corev1.Secret) error {
		info, err := FromSecret(live)
		if err != nil {
			return err
		}
		before := info.Token
		if err := edit(&info); err != nil {
			return err
		}
		if info.Token != before {
			return fmt.Errorf("%w: an update cannot change the token itself; create another", ErrInvalid)
		}
		info.writeTo(live.Data)
		return info.validate()
	})
	if err != nil {
		return Info{}, failed(id, err)
	}
	return FromSecret(secret)
}

// Extend makes a token live for at least ttl from now, where zero means
// [DefaultTTL] and [Never] means for ever. It never shortens a life, and does
// not revive an expired token.
func Extend(ctx context.Context, client kubernetes.Interface, id string, ttl time.Duration) (Info, error) {
	if err := (Options{TTL: ttl}).Validate(); err != nil {
		return Info{}, err
	}
	now := time.Now()
	until := expiry(now, ttl)
	return Update(ctx, client, id, func(info *Info) error {
		err := info.checkLive(now)
		if until.IsZero() || info.Expired(until) {
			info.Expires = until
		}
		return err
	})
}

// Delete removes the token that an id or a whole token names. If there is
// none, the change is [store.Unchanged].
func Delete(ctx context.Context, client kubernetes.Interface, id string) (store.Change, error) {
	id, err := parseID(id)
	if err != nil {
		return store.Change{}, err
	}
	secrets, name := client.CoreV1().Secrets(Namespace), SecretPrefix+id
	change := store.Change{Name: "Secret " + Namespace + "/" + name, Action: store.Unchanged}
	err = retry.Do(ctx, func(ctx context.Context) error {
		// Looking first tells a lost reply from a token that was never there.
		if _, err := secrets.Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		change.Action = store.Deleted
		return secrets.Delete(ctx, name, metav1.DeleteOptions{})
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return store.Change{}, failed(id, err)
	}
	return change, nil
}

// failed names the token that err is about.
func failed(id string, err error) error {
	if err == nil {
		return nil
	}
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("bootstrap token %s: %w (%w)", id, ErrNotFound, err)
	}
	return fmt.Errorf("bootstrap token %s: %w", id, err)
}
