package kubelet

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// Why [RequestCertificate] got no certificate.
var (
	// ErrDenied reports a request that an approver denied or the signer refused.
	ErrDenied = errors.New("denied")
	// ErrNotApproved reports a request that nobody answered in time.
	ErrNotApproved = errors.New("not approved yet: check that the controller manager runs and that the binding " +
		token.ApproveBootstrapBinding + " covers the token's groups, or approve it with kubectl")
	// ErrNotSigned reports a request that was approved, and not signed in time.
	ErrNotSigned = errors.New("approved, but not signed yet: the controller manager signs only if it has the CA's key")
)

// CertificateOptions adjusts [RequestCertificate].
type CertificateOptions struct {
	// Key is the key to certify. Nil generates one of KeyType.
	Key crypto.Signer `json:"-"`
	// KeyType defaults to ECDSA P-256, which is what a kubelet generates.
	KeyType pki.KeyType
	// Validity asks for a shorter life than the signer's year. The least is ten minutes.
	Validity time.Duration
}

// Format prints no key.
func (o CertificateOptions) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "{KeyType:%s Validity:%s}", o.KeyType, o.Validity)
}

// Credential is a node's client certificate and key. Printing or logging it
// shows no key.
type Credential struct{ pki.Pair }

// PEM returns the certificates and then the key, as a kubelet keeps them.
func (c *Credential) PEM() ([]byte, error) {
	key, err := pki.EncodeKey(c.Key)
	if err != nil {
		return nil, err
	}
	return append(pki.EncodeCertificates(c.Certificates()...), key...), nil
}

// REST returns a copy of base that acts as the node, and as nobody else.
func (c *Credential) REST(base *rest.Config) (*rest.Config, error) {
	key, err := pki.EncodeKey(c.Key)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(base)
	config.CertData, config.KeyData = pki.EncodeCertificates(c.Certificates()...), key
	return config, nil
}

// identity describes the client certificate of a node.
func identity(node string) (pki.Request, error) {
	node, err := checkName(node)
	return pki.Request{CommonName: "system:node:" + node, Groups: []string{token.NodesGroup}, Usage: pki.ClientAuth, KeyType: pki.ECDSAP256}, err
}

// RequestCertificate does a kubelet's TLS bootstrap: it asks for the node's
// client certificate and watches until that is issued. The client is usually a
// bootstrap token's. Outages and lost replies make no second request.
//
// It waits until ctx ends or, if that has no deadline, for two minutes.
func RequestCertificate(ctx context.Context, client kubernetes.Interface, node string, opts CertificateOptions) (*Credential, error) {
	csr, key, err := newCSR(node, opts)
	if err != nil {
		return nil, fmt.Errorf("request a certificate: %w", err)
	}
	issued, err := retry.Value(ctx, func(ctx context.Context) ([]byte, error) {
		return submit(ctx, client.CertificatesV1().CertificateSigningRequests(), csr)
	})
	var credential *Credential
	if err == nil {
		credential, err = newCredential(issued, key)
	}
	switch {
	case apierrors.IsUnauthorized(err):
		err = fmt.Errorf("%w: the token is mistyped, expired or deleted; create a new one", err)
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("%w: the binding %s must cover one of the token's groups", err, token.BootstrapBinding)
	}
	if err != nil {
		return nil, fmt.Errorf("CertificateSigningRequest %s of node %s: %w", csr.Name, foldName(node), err)
	}
	return credential, nil
}

func newCredential(certificates []byte, key crypto.Signer) (*Credential, error) {
	chain, err := pki.ParseCertificates(certificates)
	if err != nil {
		return nil, err
	}
	if public, ok := chain[0].PublicKey.(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(key.Public()) {
		return nil, fmt.Errorf("%w: the certificate is for another key", pki.ErrKeyMismatch)
	}
	return &Credential{pki.Pair{Cert: chain[0], Chain: chain[1:], Key: key}}, nil
}

func newCSR(node string, opts CertificateOptions) (*certificatesv1.CertificateSigningRequest, crypto.Signer, error) {
	request, err := identity(node)
	if err != nil {
		return nil, nil, err
	}
	spec := certificatesv1.CertificateSigningRequestSpec{
		SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
		Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
	}
	if opts.Validity != 0 {
		if opts.Validity < 10*time.Minute {
			return nil, nil, fmt.Errorf("a validity of %s is under the least, ten minutes", opts.Validity)
		}
		spec.ExpirationSeconds = new(int32(min(opts.Validity/time.Second, math.MaxInt32)))
	}
	if request.Key = opts.Key; request.Key == nil {
		if request.Key, err = pki.GenerateKey(cmp.Or(opts.KeyType, request.KeyType)); err != nil {
			return nil, nil, err
		}
	}
	if spec.Request, err = pki.NewCSR(request); err != nil {
		return nil, nil, err
	}
	// A name of our own choosing lets a retry find what it has already created.
	name := "node-csr-" + strings.ToLower(rand.Text())
	return &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, request.Key, nil
}

// submit creates the request unless it exists, and waits for its certificate.
func submit(ctx context.Context, csrs certificatesclient.CertificateSigningRequestInterface, csr *certificatesv1.CertificateSigningRequest) ([]byte, error) {
	live, err := csrs.Create(ctx, csr.DeepCopy(), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if live, err = csrs.Get(ctx, csr.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			err = retry.Again(err)
		}
	}
	if err != nil {
		return nil, err
	}
	certificate, pending := outcome(live)
	if !retry.Temporary(pending) {
		return certificate, pending
	}
	// With no resource version, a watch starts with the present state.
	watcher, err := csrs.Watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", csr.Name).String()})
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	for retry.Temporary(pending) {
		var event watch.Event
		select {
		case <-ctx.Done():
		case event = <-watcher.ResultChan():
		}
		live, ok := event.Object.(*certificatesv1.CertificateSigningRequest)
		if !ok || event.Type == watch.Deleted {
			break // the next attempt looks again
		}
		if live.Name == csr.Name {
			certificate, pending = outcome(live)
		}
	}
	return certificate, pending
}

// outcome returns the certificate, or why there is none.
func outcome(csr *certificatesv1.CertificateSigningRequest) ([]byte, error) {
	pending := ErrNotApproved
	for _, condition := range csr.Status.Conditions {
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == certificatesv1.CertificateDenied, condition.Type == certificatesv1.CertificateFailed:
			return nil, fmt.Errorf("%w: %s: %s", ErrDenied, condition.Reason, condition.Message)
		case condition.Type == certificatesv1.CertificateApproved:
			pending = ErrNotSigned
		}
	}
	if len(csr.Status.Certificate) > 0 {
		return csr.Status.Certificate, nil
	}
	return nil, retry.Again(pending)
}
