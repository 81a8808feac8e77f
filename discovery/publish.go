package discovery

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// ErrFull reports that cluster-info has no room for a signature. It has room for about 12,000.
var ErrFull = errors.New("cluster-info would pass the 1 MiB of a ConfigMap: delete some bootstrap tokens, or let nodes share one")

// checkRoom counts as the API server does, whose own error does not say what to do.
func checkRoom(info *corev1.ConfigMap) error {
	size := 0
	for _, value := range info.Data {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		return ErrFull
	}
	return nil
}

// Publish makes cluster-info hold the address and the CA, lets anyone read it,
// and signs it for exactly the cluster's live signing tokens. A cluster-info
// that says the same in another spelling keeps its bytes.
func Publish(ctx context.Context, client kubernetes.Interface, server endpoint.Endpoint, ca []*x509.Certificate) (store.Changes, error) {
	want, err := newClusterInfo(server, ca)
	if err != nil {
		return nil, err
	}
	if err := signForAll(ctx, client, want); err != nil {
		return nil, err
	}
	_, change, err := upsert.Mutate(ctx, client.CoreV1().ConfigMaps(Namespace), want, func(live *corev1.ConfigMap) error {
		if live.Data == nil {
			live.Data = map[string]string{}
		}
		if have, err := parse(live); err != nil || !have.equal(&Cluster{Endpoint: server, CA: ca}) {
			live.Data[KubeconfigKey] = want.Data[KubeconfigKey]
		}
		// Listing after the read keeps the signature of a token made meanwhile.
		return signForAll(ctx, client, live)
	})
	if err != nil {
		return nil, err
	}
	changes, err := upsert.Objects(ctx, client, access()...)
	return append(store.Changes{change}, changes...), err
}

func signForAll(ctx context.Context, client kubernetes.Interface, info *corev1.ConfigMap) error {
	tokens, err := token.List(ctx, client)
	if err != nil {
		return err
	}
	maps.DeleteFunc(info.Data, func(key, _ string) bool { return strings.HasPrefix(key, SignaturePrefix) })
	now := time.Now()
	for _, t := range tokens {
		if t.Allows(token.Signing) && !t.Expired(now) {
			addSignature(info, t.Token)
		}
	}
	return checkRoom(info)
}

// AddSignature signs the published cluster-info for t, so that its bearer need
// not wait for the controller manager to. The cluster must hold t as a signing
// token, or the controller manager takes the signature away again.
func AddSignature(ctx context.Context, client kubernetes.Interface, t token.Token) (store.Change, error) {
	_, change, err := sign(ctx, client, t)
	return change, err
}

// sign also returns what it signed.
func sign(ctx context.Context, client kubernetes.Interface, t token.Token) (cluster *Cluster, _ store.Change, _ error) {
	if t.IsZero() {
		return nil, store.Change{}, invalid("the token is not set")
	}
	_, change, err := upsert.Edit(ctx, client.CoreV1().ConfigMaps(Namespace), ConfigMapName, func(live *corev1.ConfigMap) (err error) {
		if cluster, err = parse(live); err != nil {
			return err
		}
		addSignature(live, t)
		return checkRoom(live)
	})
	return cluster, change, unpublished(err)
}

// Read returns the address and the CA that a cluster publishes, for a client
// that trusts the cluster already.
func Read(ctx context.Context, client kubernetes.Interface) (*Cluster, error) {
	info, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(Namespace).Get(ctx, ConfigMapName, metav1.GetOptions{})
	})
	if err != nil {
		return nil, unpublished(fmt.Errorf("read cluster-info: %w", err))
	}
	return parse(info)
}

func unpublished(err error) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%w (%w)", ErrNotPublished, err)
	}
	return err
}

// cleanupTimeout lets a cancelled Invite still return within a second.
const cleanupTimeout = 500 * time.Millisecond

// Invite mints a token, signs cluster-info for it, and returns all that a
// joiner needs. The invitation works as soon as Invite returns.
//
// With your own opts.Token it calls [token.Ensure], and is safe to repeat. If
// signing fails, it tries to delete a token that it generated.
func Invite(ctx context.Context, client kubernetes.Interface, opts token.Options) (Invitation, error) {
	if asked := (token.Info{Usages: opts.Usages}); opts.Usages != nil && (!asked.Allows(token.Signing) || !asked.Allows(token.Authentication)) {
		return Invitation{}, fmt.Errorf("%w: an invitation needs both usages, %s and %s", token.ErrInvalid, token.Authentication, token.Signing)
	}
	// A cluster that cannot be discovered should not be left with a token.
	_, err := Read(ctx, client)
	if err != nil {
		return Invitation{}, err
	}
	var info token.Info
	if opts.Token.IsZero() {
		info, err = token.Create(ctx, client, opts)
	} else {
		info, _, err = token.Ensure(ctx, client, opts)
	}
	if err != nil {
		return Invitation{}, err
	}
	cluster, _, err := sign(ctx, client, info.Token)
	if err == nil {
		return Invitation{Endpoint: cluster.Endpoint, Token: info.Token, Pins: cluster.Pins(), Expires: info.Expires}, nil
	}
	if opts.Token.IsZero() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if _, deleteErr := token.Delete(ctx, client, info.Token.ID()); deleteErr != nil {
			err = errors.Join(err, fmt.Errorf("an unused token is left behind: %w", deleteErr))
		}
	}
	return Invitation{}, fmt.Errorf("sign cluster-info for token %s: %w", info.Token, err)
}
