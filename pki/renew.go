package pki

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/store"
)

// RenewOptions says when a certificate is renewed, and for how long. The zero
// value renews, for a year, one that has under four months left.
type RenewOptions struct {
	// Validity counts from now. Zero means [DefaultValidity]. A certificate
	// ends with its CA at the latest.
	Validity time.Duration
	// Before is how long before its end a certificate is due. Zero means a
	// third of Validity. The certificate's own start says nothing of its age,
	// since kubeadm's start when their CA did.
	Before time.Duration
	// Force renews a certificate that is not due.
	Force bool
	// NewKey replaces the key with another of its type, for when it may have
	// leaked. See [Renew] for what that costs.
	NewKey bool
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// DueAt returns when cert becomes due by its age, which is when a reconciler
// should look again.
func (o RenewOptions) DueAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cmp.Or(o.Before, cmp.Or(o.Validity, DefaultValidity)/3))
}

// Due says why a certificate should be renewed now, or returns "". It is due
// if it fails [CA.Check], if another certificate of the bundle than ca.Cert
// signed it, or from [RenewOptions.DueAt] on. One that already ends with its CA
// is not due by age, as renewal would gain nothing. Due needs no CA key, and
// pair needs no key either.
func (ca *CA) Due(pair *Pair, opts RenewOptions) string {
	now := readClock(opts.Now)
	if err := ca.Check(pair, Request{Now: func() time.Time { return now }}); err != nil {
		return err.Error()
	}
	switch cert := pair.Cert; {
	case !ca.External() && len(pair.Chain) == 0 && cert.CheckSignatureFrom(ca.Cert) != nil:
		return "the certificate was issued by a CA that no longer signs"
	case !now.Before(opts.DueAt(cert)) && cert.NotAfter.Before(ca.end()):
		return "the certificate was to expire at " + stamp(cert.NotAfter)
	case opts.Force:
		return "renewal was asked for"
	}
	return ""
}

// end returns the latest time at which a certificate of this CA can end.
func (ca *CA) end() time.Time {
	byEnd := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	return slices.MinFunc(append(ca.intermediates(), ca.Cert), byEnd).NotAfter
}

// Reissue signs a successor to a certificate, due or not, with its subject,
// its usages and all its names, whoever added them and whichever CA issued it.
// The key is old.Key, or with none, the one in the old certificate.
func (ca *CA) Reissue(old *Pair, opts RenewOptions) (_ *Pair, err error) {
	if old.Cert.IsCA {
		return nil, errorf(ErrInvalid, "certificate %q is a CA, not a leaf: extend or rotate it", old.Cert.Subject.CommonName)
	}
	if err := checkValidity(opts.Validity); err != nil {
		return nil, err
	}
	renewed, public := &Pair{Key: old.Key}, old.Cert.PublicKey
	if opts.NewKey {
		if renewed.Key, err = GenerateKey(KeyTypeLike(public)); err != nil {
			return nil, err
		}
	}
	if renewed.Key != nil {
		public = renewed.Key.Public()
	}
	// Peers that were given intermediates may trust the root alone.
	if len(old.Chain) > 0 {
		renewed.Chain = ca.intermediates()
	}
	template := &x509.Certificate{
		Subject: old.Cert.Subject, RawSubject: old.Cert.RawSubject,
		ExtKeyUsage: old.Cert.ExtKeyUsage, UnknownExtKeyUsage: old.Cert.UnknownExtKeyUsage,
		DNSNames: old.Cert.DNSNames, IPAddresses: old.Cert.IPAddresses, URIs: old.Cert.URIs, EmailAddresses: old.Cert.EmailAddresses,
	}
	if renewed.Cert, err = ca.signLeaf(template, public, Request{Validity: opts.Validity, Now: opts.Now}); err != nil {
		return nil, err
	}
	return renewed, nil
}

// KeyTypeLike returns the type of a key or else the nearest that is no weaker, as far as there is one.
func KeyTypeLike(public crypto.PublicKey) KeyType {
	switch key := public.(type) {
	case *ecdsa.PublicKey:
		if key.Params().BitSize > 256 {
			return ECDSAP384
		}
		return ECDSAP256
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits > 3072 {
			return RSA4096
		} else if bits > 2048 {
			return RSA3072
		}
	}
	return RSA2048
}

// RenewalCSR returns the PEM request with which an external CA does what
// [CA.Reissue] does. It needs old.Key.
func RenewalCSR(old *Pair) ([]byte, error) {
	cert := old.Cert
	if old.Key == nil {
		return nil, errorf(ErrInvalid, "a CSR for %q needs its key", cert.Subject.CommonName)
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		RawSubject: cert.RawSubject, DNSNames: cert.DNSNames, IPAddresses: cert.IPAddresses, URIs: cert.URIs, EmailAddresses: cert.EmailAddresses,
	}, old.Key)
	if err != nil {
		return nil, fmt.Errorf("sign the CSR for %q: %w", cert.Subject.CommonName, err)
	}
	return encodeBlock(labelCSR, der), nil
}

// Renew reissues the named certificate in a store if it is [CA.Due]. Unlike
// [Ensure] it needs no description, only the old certificate. ca may be a new
// CA, a bundle, or hold just a signer; if it is external and the certificate
// is due, the error matches [ErrExternalCA].
//
// The key stays, so one write does it, and neither a kill nor a server that
// reloads the pair can find the two apart. [RenewOptions].NewKey takes two
// writes; after a kill between them the certificate is due, and the next call
// mends it.
func Renew(ctx context.Context, s store.Store, ca *CA, name string, opts RenewOptions) (store.Change, error) {
	certs, err := LoadCertificates(ctx, s, name)
	if err != nil {
		return store.Change{}, err
	}
	key, err := LoadKey(ctx, s, name)
	if err != nil {
		return store.Change{}, err
	}
	old := &Pair{Cert: certs[0], Chain: certs[1:], Key: key}
	reason := ca.Due(old, opts)
	if reason == "" {
		return store.Change{Name: CertFile(name), Action: store.Unchanged}, nil
	}
	renewed, err := ca.Reissue(old, opts)
	if err == nil && opts.NewKey {
		var data []byte
		if data, err = EncodeKey(renewed.Key); err == nil {
			// Once the key is written, an interrupt must not hold back its certificate.
			ctx = context.WithoutCancel(ctx)
			err = s.Write(ctx, KeyFile(name), data, store.Private)
		}
	}
	if err == nil {
		err = s.Write(ctx, CertFile(name), EncodeCertificates(renewed.Certificates()...), store.Public)
	}
	if err != nil {
		return store.Change{}, fmt.Errorf("renew %s: %w", store.Locate(s, CertFile(name)), err)
	}
	return store.Change{Name: CertFile(name), Action: store.Updated, Reason: reason}, nil
}

// Extended returns a root CA with a later end, even if it has expired. The
// key, the subject and the pin stay, so what it has signed stays good, and
// peers can be given the new certificate one by one. Of opts, only Validity,
// where zero means [DefaultCAValidity], and Now apply.
func (ca *CA) Extended(opts RenewOptions) (*CA, error) {
	name := ca.Cert.Subject.CommonName
	switch {
	case ca.External():
		return nil, errorf(ErrExternalCA, "CA %q is external, as its key is absent: have its holder issue a new certificate for the same key", name)
	case !slices.Equal(ca.Cert.RawIssuer, ca.Cert.RawSubject):
		return nil, errorf(ErrExternalCA, "CA %q is an intermediate: have %q issue a new certificate for the same key", name, ca.Cert.Issuer.CommonName)
	}
	template := *ca.Cert
	template.NotAfter, template.SignatureAlgorithm = readClock(opts.Now).Add(cmp.Or(opts.Validity, DefaultCAValidity)), 0
	if template.NotAfter.Before(ca.Cert.NotAfter) {
		return ca, checkValidity(opts.Validity)
	}
	// An authority key identifier may name the old serial number.
	template.AuthorityKeyId = nil
	cert, err := create(&template, &template, ca.Cert.PublicKey, ca.Signer)
	if err := errors.Join(err, checkValidity(opts.Validity)); err != nil {
		return nil, err
	}
	return &CA{Cert: cert, Others: ca.Others, Signer: ca.Signer}, nil
}
