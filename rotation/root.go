package rotation

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/pki"
)

// Root is a root of trust.
type Root string

// The roots of a cluster.
const (
	ClusterCA      Root = "ca"
	EtcdCA         Root = "etcd-ca"
	FrontProxyCA   Root = "front-proxy-ca"
	ServiceAccount Root = "sa"
)

// Roots lists the roots.
func Roots() []Root { return []Root{ClusterCA, EtcdCA, FrontProxyCA, ServiceAccount} }

// Validate returns an error if r is not one of the roots.
func (r Root) Validate() error {
	if !slices.Contains(Roots(), r) {
		return fmt.Errorf("%.40q is no root of trust: choose one of %v", string(r), Roots())
	}
	return nil
}

// Name returns the root's name in package pki, such as "etcd/ca".
func (r Root) Name() string {
	if r == EtcdCA {
		return pki.EtcdCA
	}
	return string(r)
}

// BundleFile returns the file, in a PKI folder, of what is trusted for the root.
func (r Root) BundleFile() string {
	if r == ServiceAccount {
		return pki.PublicKeyFile(r.Name())
	}
	return pki.CertFile(r.Name())
}

// Anchor is the public half of a root: a CA's certificate, or the public key
// that service-account tokens are verified with.
type Anchor struct {
	cert *x509.Certificate
	key  crypto.PublicKey
	pin  pki.Pin
}

// AnchorOf returns a CA's anchor.
func AnchorOf(ca *x509.Certificate) Anchor { return Anchor{ca, ca.PublicKey, pki.PinOf(ca)} }

// KeyAnchor returns a service-account key's anchor.
func KeyAnchor(key crypto.PublicKey) (Anchor, error) {
	pin, err := controlplane.KeyPin(key)
	return Anchor{key: key, pin: pin}, err
}

// Certificate returns the CA's certificate, or nil for a service-account key.
func (a Anchor) Certificate() *x509.Certificate { return a.cert }

// Pin identifies the anchor's key.
func (a Anchor) Pin() pki.Pin { return a.pin }

// String returns the pin.
func (a Anchor) String() string { return a.pin.String() }

// Owns reports whether key, which may be nil, is the anchor's private half.
func (a Anchor) Owns(key crypto.Signer) bool {
	if key == nil {
		return false
	}
	pin, err := controlplane.KeyPin(key.Public())
	return err == nil && pin == a.pin
}

// MarshalText writes PEM.
func (a Anchor) MarshalText() ([]byte, error) {
	switch {
	case a.cert != nil:
		return pki.EncodeCertificates(a.cert), nil
	case a.key != nil:
		return pki.EncodePublicKeys(a.key)
	}
	return nil, nil
}

// UnmarshalText reads one certificate or public key from PEM.
func (a *Anchor) UnmarshalText(text []byte) error {
	root := ServiceAccount
	if strings.Contains(string(text), "BEGIN CERTIFICATE") {
		root = ClusterCA
	}
	bundle, err := ParseBundle(root, text)
	if err != nil {
		return err
	}
	if len(bundle) > 1 {
		return errors.New("an anchor is one certificate or key, not several")
	}
	*a = bundle[0]
	return nil
}

// Successor makes a new root like the old: with a key of the same type and, for
// a CA, the same name. A zero validity means [pki.DefaultCAValidity].
func Successor(old Anchor, validity time.Duration) (Anchor, crypto.Signer, error) {
	key, err := pki.GenerateKey(pki.KeyTypeLike(old.key))
	if err != nil {
		return Anchor{}, nil, err
	}
	if old.cert == nil {
		anchor, err := KeyAnchor(key.Public())
		return anchor, key, err
	}
	ca, err := pki.NewCA(pki.CAOptions{Name: old.cert.Subject.CommonName, Signer: key, Validity: validity})
	if err != nil {
		return Anchor{}, nil, err
	}
	return AnchorOf(ca.Cert), key, nil
}

// Bundle is all that is trusted for one root, as ca.crt or sa.pub holds it.
type Bundle []Anchor

// BundleOf returns CAs as a bundle.
func BundleOf(cas ...*x509.Certificate) (bundle Bundle) {
	for _, ca := range cas {
		bundle = append(bundle, AnchorOf(ca))
	}
	return bundle
}

// ParseBundle reads a root's [Root.BundleFile].
func ParseBundle(root Root, data []byte) (Bundle, error) {
	if root != ServiceAccount {
		cas, err := pki.ParseCertificates(data)
		return BundleOf(cas...), err
	}
	keys, err := pki.ParsePublicKeys(data)
	bundle := make(Bundle, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		bundle[i], err = KeyAnchor(keys[i])
	}
	return bundle, err
}

// Marshal writes PEM, in order.
func (b Bundle) Marshal() (data []byte, _ error) {
	for _, anchor := range b {
		text, err := anchor.MarshalText()
		if err != nil {
			return nil, err
		}
		data = append(data, text...)
	}
	return data, nil
}

// Certificates returns the CAs, in order.
func (b Bundle) Certificates() (cas []*x509.Certificate) {
	for _, anchor := range b {
		if anchor.cert != nil {
			cas = append(cas, anchor.cert)
		}
	}
	return cas
}

// Has reports whether the bundle trusts an anchor's key.
func (b Bundle) Has(a Anchor) bool {
	return slices.ContainsFunc(b, func(own Anchor) bool { return own.pin == a.pin })
}

// Same reports whether two bundles trust the same keys, in whatever order.
func (b Bundle) Same(other Bundle) bool { return b.within(other) && other.within(b) }

func (b Bundle) within(other Bundle) bool {
	return !slices.ContainsFunc(b, func(a Anchor) bool { return !other.Has(a) })
}
