package balancer

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
)

const (
	requestTimeout = 5 * time.Second
	maxReply       = 1 << 20
)

// ErrUnverified reports credentials with which API servers cannot be told from other servers.
var ErrUnverified = errors.New("the balancer verifies every server: give it the cluster's CA, and do not skip TLS verification")

// client makes the balancer's own requests.
type client struct {
	digest    [sha256.Size]byte
	transport *http.Transport
	wrapped   http.RoundTripper
}

func (b *Balancer) currentClient() *client {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.client
}

// useCredentials keeps the client, and its connections, unless they have changed.
func (b *Balancer) useCredentials(config *rest.Config) error {
	if config.Insecure || len(config.CAData) == 0 && config.CAFile == "" {
		return ErrUnverified
	}
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return fmt.Errorf("the balancer's credentials: %w", err)
	}
	digest := sha256.Sum256(fmt.Append(nil, config.CAData, config.CertData, config.BearerToken))
	if old := b.currentClient(); old != nil && old.digest == digest {
		return nil
	}
	// The CA signs kubelets' serving certificates too, and those have addresses.
	config.ServerName, config.NextProtos = ServerName, nil
	settings, err := rest.TLSConfigFor(config)
	if err != nil {
		return fmt.Errorf("the balancer's credentials: %w", err)
	}
	// With HTTP/1, giving up on a request also gives up its connection.
	c := &client{digest: digest, transport: &http.Transport{
		DialContext: b.dial, TLSClientConfig: settings, TLSHandshakeTimeout: requestTimeout, IdleConnTimeout: time.Minute,
	}}
	if c.wrapped, err = rest.HTTPWrappersForConfig(config, c.transport); err != nil {
		return fmt.Errorf("the balancer's credentials: %w", err)
	}
	b.mu.Lock()
	old := b.client
	b.client = c
	b.mu.Unlock()
	old.close()
	return nil
}

// askReady asks a server's /readyz. A failure of trust, either way, counts only
// if the credentials are up to date: it costs the server its connections.
func (b *Balancer) askReady(ctx context.Context, server endpoint.Endpoint) error {
	used := b.currentClient()
	_, err := used.get(ctx, server, "/readyz")
	status, answered := errors.AsType[*statusError](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || answered && status.code == http.StatusUnauthorized {
		_, _ = b.credentials(ctx) // follow reports what is wrong with them
		if fresh := b.currentClient(); fresh != used {
			_, err = fresh.get(ctx, server, "/readyz")
		}
	}
	return err
}

func (c *client) close() {
	if c != nil {
		c.transport.CloseIdleConnections()
	}
}

// statusError is a verified server's answer, other than 200.
type statusError struct {
	path string
	code int
}

func (e *statusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.path, e.code, http.StatusText(e.code))
}

func (c *client) get(ctx context.Context, server endpoint.Endpoint, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL()+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", Service)
	reply, err := c.wrapped.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if reply.StatusCode != http.StatusOK {
		return nil, &statusError{path, reply.StatusCode}
	}
	return body, err
}
