package kubelet

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// The serving certificates in the kubelet's certificate folder.
const (
	// SelfSigned names the pair, kubelet.crt and kubelet.key, that a kubelet
	// makes when it first starts and never renews.
	SelfSigned = "kubelet"
	// CurrentServingCertificate takes its place under serverTLSBootstrap. The
	// kubelet asks for the next by itself.
	CurrentServingCertificate = "kubelet-server-current.pem"
)

// selfSignedMark is in the name of the CA that a kubelet makes for one use.
const selfSignedMark = "-ca@"

// InstallCertificate makes pair the kubelet's identity, whatever became of the
// one before, and has kubelet.conf trust ca's bundle. Restart the kubelet afterwards.
func InstallCertificate(ctx context.Context, root store.Store, ca *pki.CA, pair *pki.Pair) (store.Change, error) {
	config, err := kubeconfig.Load(ctx, root, KubeconfigPath)
	if err != nil {
		return store.Change{}, err
	}
	// A plain file in the place of a lost link would keep the kubelet from renewing.
	current := config.CertificatePath()
	if _, lost := config.Certificates(); lost == nil || path.Base(current) != CurrentCertificate || !store.CanLink(root) {
		return kubeconfig.Install(ctx, root, ca, KubeconfigPath, pair)
	}
	if err := linkCurrent(ctx, root, current, pair); err != nil {
		return store.Change{}, fmt.Errorf("write %s: %w", store.Locate(root, current), err)
	}
	if _, err := kubeconfig.Install(ctx, root, ca, KubeconfigPath, pair); err != nil {
		return store.Change{}, err
	}
	return store.Change{Name: current, Action: store.Created}, nil
}

// IssueCertificate signs a node's client certificate with no API server. With a
// request it certifies that key, and the pair has none; without, it makes one.
// A request for any other identity than the node's is refused. Zero validity is a year.
func IssueCertificate(ca *pki.CA, node string, csr *x509.CertificateRequest, opts pki.RenewOptions) (*pki.Pair, error) {
	want, err := identity(node)
	if err != nil {
		return nil, err
	}
	if want.Validity, want.Now = opts.Validity, opts.Now; csr == nil {
		return ca.Issue(want)
	}
	if csr.Subject.CommonName != want.CommonName {
		return nil, fmt.Errorf("%w: the request is for %.100q, not for %q", pki.ErrInvalid, csr.Subject.CommonName, want.CommonName)
	}
	cert, err := ca.Sign(csr, want)
	if err != nil {
		return nil, err
	}
	return &pki.Pair{Cert: cert}, nil
}

// IsSelfSigned reports whether a serving certificate is one that a kubelet made for itself.
func IsSelfSigned(cert *x509.Certificate) bool {
	return strings.Contains(cert.Issuer.CommonName, selfSignedMark)
}

// RenewSelfSigned renews the [SelfSigned] certificate, due or not, with its key
// and names. Removing the two files would do as well, but a kubelet that finds
// one without the other does not start. certDir is [Settings].CertDir.
func RenewSelfSigned(ctx context.Context, root store.Store, certDir string, opts pki.RenewOptions) (store.Change, error) {
	name := path.Join(cmp.Or(certDir, DefaultCertDir), SelfSigned)
	old, err := pki.LoadPair(ctx, root, name)
	if err != nil {
		return store.Change{}, err
	}
	if !IsSelfSigned(old.Cert) {
		return store.Change{}, fmt.Errorf("%w: %s was issued by %q, which must renew it", pki.ErrExternalCA, store.Locate(root, pki.CertFile(name)), old.Cert.Issuer.CommonName)
	}
	opts.NewKey, opts.Validity = false, cmp.Or(opts.Validity, pki.DefaultValidity)
	ca, err := pki.NewCA(pki.CAOptions{Name: old.Cert.Issuer.CommonName, KeyType: pki.ECDSAP256, Validity: opts.Validity + time.Minute, Now: opts.Now})
	if err != nil {
		return store.Change{}, err
	}
	renewed, err := ca.Reissue(old, opts)
	if err != nil {
		return store.Change{}, err
	}
	if err := root.Write(ctx, pki.CertFile(name), pki.EncodeCertificates(renewed.Cert, ca.Cert), store.Public); err != nil {
		return store.Change{}, err
	}
	return store.Change{Name: pki.CertFile(name), Action: store.Updated}, nil
}
