package pki

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/kubeboot/kubeboot/internal/grace"
	"github.com/kubeboot/kubeboot/store"
)

// RenewOptions says when a certificate is renewed, and for how long. The zero
// value renews, for a year, one that has under four months left.
type RenewOptions struct {
	// Validity counts from now. Zero means [DefaultValidity]. A certificate
	// ends with its CA at the latest.
	Validity time.Duration
	// Before is how long before its end a certificate is due. Zero means a
	// third of Validity, and it must be less than all. The certificate's own
	// start says nothing of its age, since kubeadm's start when their CA did.
	Before time.Duration
	// Force renews a certificate that is not due.
	Force bool
	// NewKey replaces the key with another of its type, for when it may have
	// leaked. See [Renew] for what that costs.
	NewKey bool
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// Reissue signs a successor to a certificate, due or not, with its subject,
// its usages and all its names, whoever added them and whichever CA issued it.
// The key is old.Key, or with none, the one in the old certificate.
func (ca *CA) Reissue(old *Pair, opts RenewOptions) (_ *Pair, err error) {
	if old.Cert.IsCA {
		return nil, errorf(ErrInvalid, "certificate %q is a CA, not a leaf: extend or rotate it", old.Cert.Subject.CommonName)
	}
	if err := cmp.Or(checkValidity(opts.Validity), checkMargin(opts.Before, opts.Validity)); err != nil {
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
	if err == nil {
		// Once a key is written, an interrupt must not hold back its certificate.
		err = grace.Do(ctx, func(ctx context.Context) error { return replace(ctx, s, name, renewed, opts.NewKey) })
	}
	if err != nil {
		return store.Change{}, fmt.Errorf("renew %s: %w", store.Locate(s, CertFile(name)), err)
	}
	return store.Change{Name: CertFile(name), Action: store.Updated, Reason: reason}, nil
}

func replace(ctx context.Context, s store.Store, name string, pair *Pair, withKey bool) error {
	if withKey {
		key, err := EncodeKey(pair.Key)
		if err != nil {
			return err
		}
		if err := s.Write(ctx, KeyFile(name), key, store.Private); err != nil {
			return err
		}
	}
	return s.Write(ctx, CertFile(name), EncodeCertificates(pair.Certificates()...), store.Public)
}
