package discovery

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

const (
	clusterInfoPath = "/api/v1/namespaces/" + Namespace + "/configmaps/" + ConfigMapName
	// mostChanges is how often cluster-info may honestly change between two fetches.
	mostChanges = 2
)

// Options says whom to trust, and how to reach them.
type Options struct {
	// Pins identify the cluster's CA. One match is enough.
	Pins []pki.Pin
	// UnsafeSkipPins allows Pins to be empty. Anyone who knows the token can
	// then pose as the cluster. Pins that are given are checked all the same.
	UnsafeSkipPins bool
	// Dial opens connections. Nil dials directly.
	Dial endpoint.Dialer
	// Proxy chooses an HTTP proxy, as [http.ProxyFromEnvironment] does. Nil means none.
	Proxy func(*http.Request) (*url.URL, error)
	// OnWait is told why discovery is waiting: at once, and again whenever the
	// reason changes. It is called on the caller's goroutine.
	OnWait func(reason error)
}

// Fetch discovers the cluster at server. It never sends the token.
//
// A wrong pin, a wrong secret or a server that cannot prove itself fails at
// once. An outage, [ErrNotPublished] and [ErrUnsigned] are waited out until
// ctx ends or, if it has no deadline, for [DefaultTimeout]; the error then
// matches both the context's error and the last reason.
func Fetch(ctx context.Context, server endpoint.Endpoint, t token.Token, opts Options) (*Cluster, error) {
	if server.IsZero() {
		return nil, invalid("the endpoint is not set")
	}
	if err := opts.check(t); err != nil {
		return nil, err
	}
	network := network{opts.Dial, opts.Proxy}
	// No credential is sent on this connection, and what it returns is checked below.
	unverified := network.client(&tls.Config{InsecureSkipVerify: true})
	defer unverified.CloseIdleConnections()

	changes := 0
	cluster, err := await(ctx, opts.OnWait, func(ctx context.Context) (*Cluster, error) {
		first, err := getClusterInfo(ctx, unverified, server)
		if err != nil {
			return nil, waitForPublishing(err)
		}
		cluster, pinned, err := verify(first, t, opts.Pins)
		if errors.Is(err, ErrUnsigned) {
			return nil, retry.Again(err)
		}
		if err != nil || len(opts.Pins) == 0 {
			return cluster, retry.Stop(err)
		}
		second, err := network.getVerified(ctx, server, trusting(pinned))
		if err != nil {
			return nil, waitForPublishing(err)
		}
		if first.Data[KubeconfigKey] == second.Data[KubeconfigKey] {
			return cluster, nil
		}
		err = fmt.Errorf("%w: cluster-info reads differently once TLS is verified, so something on the way alters it", ErrUntrusted)
		if changes++; changes <= mostChanges {
			err = retry.Again(err)
		}
		return nil, err
	})
	if err != nil {
		return nil, fmt.Errorf("discover the cluster at %s: %w", server, err)
	}
	return cluster.withToken(t)
}

func waitForPublishing(err error) error {
	if errors.Is(err, ErrNotPublished) {
		return retry.Again(err)
	}
	return err
}

func trusting(certs []*x509.Certificate) *tls.Config {
	return &tls.Config{RootCAs: pki.PoolOf(certs...)}
}

func (n network) getVerified(ctx context.Context, server endpoint.Endpoint, config *tls.Config) (*corev1.ConfigMap, error) {
	client := n.client(config)
	defer client.CloseIdleConnections()
	info, err := getClusterInfo(ctx, client, server)
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, fmt.Errorf("%w; %s: %w", ErrUntrusted, explain(failure), err)
	}
	return info, err
}

func explain(failure error) string {
	if _, ok := errors.AsType[x509.HostnameError](failure); ok {
		return "dial a name that its certificate holds, or add this one to the API server's certSANs"
	}
	if bad, ok := errors.AsType[x509.CertificateInvalidError](failure); ok && bad.Reason == x509.Expired {
		return "check this machine's clock, and renew the certificate if it has expired"
	}
	return "it is an impostor, something on the way ends TLS, or its certificate is from another CA"
}

func getClusterInfo(ctx context.Context, client *http.Client, server endpoint.Endpoint) (*corev1.ConfigMap, error) {
	body, err := get(ctx, client, server.URL()+clusterInfoPath)
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w (%w)", ErrNotPublished, err)
	case apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf("%w (%w)", ErrAnonymousRefused, err)
	case err != nil:
		return nil, err
	}
	var info corev1.ConfigMap
	if err := json.Unmarshal(body, &info); err != nil {
		return nil, invalid("the reply is no ConfigMap, so this may not be an API server: %w", err)
	}
	return &info, nil
}
