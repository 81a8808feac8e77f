package repair

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubelet"
)

const endpointProbeTimeout = 15 * time.Second

// check sees that the new endpoint leads to an API server that has this
// cluster's CA, accepts this node, and holds its Node.
func (m endpointMove) check(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	ownNode := func(ctx context.Context, client kubernetes.Interface) (*corev1.Node, error) {
		return retry.Value(ctx, func(ctx context.Context) (*corev1.Node, error) {
			return client.CoreV1().Nodes().Get(ctx, n.Config.Registration().Name, metav1.GetOptions{})
		})
	}
	var known *corev1.Node
	if n.Config.IsControlPlane() {
		var err error
		if known, err = ownNode(ctx, client); err != nil {
			return fmt.Errorf("ask this node's API server: %w", err)
		}
	}
	return m.through(ctx, n, false, func(client kubernetes.Interface) error {
		probe, cancel := context.WithTimeout(ctx, endpointProbeTimeout)
		defer cancel()
		seen, err := ownNode(probe, client)
		if err == nil && known != nil && seen.UID != known.UID {
			err = errors.New("the cluster there has the same CA and other data")
		}
		return m.refusal(ctx, err)
	})
}

// refusal quotes its cause without wrapping it: the fault is not this node's,
// and the remedies for a node would mislead.
func (m endpointMove) refusal(ctx context.Context, cause error) error {
	if cause == nil || ctx.Err() != nil {
		return cause
	}
	return fmt.Errorf("%w: %s: %s; point it at the control planes, passing TLS through, and run again", ErrWrongEndpoint, m.to, cause.Error())
}

// through calls use with the kubelet's identity at the new endpoint. Unless
// named is set, the server's certificate need not have the new name yet.
func (m endpointMove) through(ctx context.Context, n *cluster.Node, named bool, use func(kubernetes.Interface) error) error {
	config, settings, err := m.credentials(ctx, n, named)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: settings, DialContext: n.Host.Dial, Proxy: config.Proxy, TLSHandshakeTimeout: endpointProbeTimeout}
	if transport.Proxy == nil {
		transport.Proxy = n.Host.Proxy
	}
	defer transport.CloseIdleConnections()
	client, err := n.Host.ConnectAPI(ctx, &rest.Config{Host: m.to.URL(), Transport: transport, BearerToken: config.BearerToken, QPS: config.QPS})
	if err != nil {
		return err
	}
	if closer, ok := client.(io.Closer); ok {
		defer closer.Close()
	}
	return use(client)
}

// credentials returns the kubelet's, and TLS settings that accept only this
// cluster's API servers. They always ask for the new name, which a balancer may route by.
func (m endpointMove) credentials(ctx context.Context, n *cluster.Node, named bool) (*rest.Config, *tls.Config, error) {
	identity, err := kubelet.LoadKubeconfig(ctx, n.Host.Files)
	if err != nil {
		return nil, nil, err
	}
	if _, err := identity.CA(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", kubelet.KubeconfigPath, err)
	}
	config, err := identity.REST()
	if err != nil {
		return nil, nil, err
	}
	settings, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	settings.ServerName, settings.InsecureSkipVerify = m.to.Host().String(), true // verified below
	settings.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		// The cluster's CA alone proves too little: it also signs kubelets' serving certificates.
		opts := x509.VerifyOptions{DNSName: balancer.ServerName, Roots: settings.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range chain[1:] {
			opts.Intermediates.AddCert(cert)
		}
		_, err := chain[0].Verify(opts)
		if err == nil && named {
			err = chain[0].VerifyHostname(settings.ServerName)
		}
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
	return config, settings, nil
}

// servesName asks one API server itself whether it has the new name.
func (m endpointMove) servesName(ctx context.Context, n *cluster.Node, server endpoint.Endpoint) error {
	_, settings, err := m.credentials(ctx, n, true)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, endpointProbeTimeout)
	defer cancel()
	conn, err := n.Host.Dial.DialContext(ctx, "tcp", server.String())
	if err != nil {
		return err
	}
	secured := tls.Client(conn, settings)
	defer secured.Close()
	return secured.HandshakeContext(ctx)
}

// checkLive sees the change's own record through the new endpoint, verified as
// any client will. A cluster restored from this one's snapshot passes check, and not this.
func (m endpointMove) checkLive(ctx context.Context, n *cluster.Node, id string) error {
	return m.through(ctx, n, true, func(client kubernetes.Interface) error {
		return m.refusal(ctx, n.Wait(ctx, endpointProbeTimeout, func(ctx context.Context) error {
			return retry.Do(ctx, func(ctx context.Context) error {
				record, err := readEndpointChange(ctx, client)
				if err == nil && record.ID != id {
					return retry.Again(errors.New("the cluster there does not hold what was just written here"))
				}
				return err
			})
		}))
	})
}
