package token

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// Get returns the token that an id or a whole token names, expired or not. If
// there is none, the error matches [ErrNotFound].
func Get(ctx context.Context, client kubernetes.Interface, id string) (Info, error) {
	id, err := parseID(id)
	if err != nil {
		return Info{}, err
	}
	info, err := retry.Value(ctx, func(ctx context.Context) (Info, error) {
		secret, err := client.CoreV1().Secrets(Namespace).Get(ctx, SecretPrefix+id, metav1.GetOptions{})
		if err != nil {
			return Info{}, err
		}
		return FromSecret(secret)
	})
	return info, failed(id, err)
}

// Check says why the cluster would refuse t, which the API server never tells
// the bearer: [ErrNotFound], [ErrWrongSecret], [ErrExpired], or [ErrInvalid] for
// a token without the usage [Authentication]. The client must be one that may
// read tokens, such as an administrator's.
func Check(ctx context.Context, client kubernetes.Interface, t Token) error {
	info, err := Get(ctx, client, t.id)
	if err != nil {
		return err
	}
	if info.Token != t {
		return failed(t.id, ErrWrongSecret)
	}
	if !info.Allows(Authentication) {
		return failed(t.id, fmt.Errorf("%w: it lacks the usage %s; create a token that has it", ErrInvalid, Authentication))
	}
	return failed(t.id, info.checkLive(time.Now()))
}

// List returns all tokens, expired or not, in order of id. It reads them 500 at
// a time. A Secret that holds no usable token is left out; [Get] says why.
func List(ctx context.Context, client kubernetes.Interface) ([]Info, error) {
	tokens := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)}
	infos, err := paging.Collect(ctx, client.CoreV1().Secrets(Namespace).List, tokens, func(secret *corev1.Secret) (Info, bool) {
		info, err := FromSecret(secret)
		return info, err == nil
	})
	if err != nil {
		return nil, fmt.Errorf("list bootstrap tokens: %w", err)
	}
	slices.SortFunc(infos, func(a, b Info) int { return strings.Compare(a.Token.id, b.Token.id) })
	return infos, nil
}
