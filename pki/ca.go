package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/big"
	"slices"
	"time"
)

// CA is a certificate authority. Printing or logging it shows no key.
type CA struct {
	// Cert is the certificate that signs.
	Cert *x509.Certificate
	// Others is the rest of its bundle: the CAs above it, or the other CA of
	// a rotation. All of the bundle is trusted.
	Others []*x509.Certificate
	// Signer is Cert's key, or nil for an external CA. It must be safe for
	// concurrent use.
	Signer crypto.Signer `json:"-"`
}

// CAOptions describes a new CA. The zero value is kubeadm's cluster CA.
type CAOptions struct {
	// Name is the common name. Empty means "kubernetes".
	Name string
	// Signer is the CA's key, which may live in hardware or a key service.
	// Nil generates one of KeyType.
	Signer  crypto.Signer `json:"-"`
	KeyType KeyType
	// Parent signs the new CA, making it an intermediate. Nil makes a root.
	Parent *CA
	// Validity counts from now. Zero means [DefaultCAValidity].
	Validity time.Duration
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// Format prints the name, and no key.
func (o CAOptions) Format(w fmt.State, _ rune) { _, _ = fmt.Fprintf(w, "options for CA %q", o.name()) }

// LogValue logs what [CAOptions.Format] prints.
func (o CAOptions) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(o)) }

func (o CAOptions) name() string { return cmp.Or(o.Name, "kubernetes") }

func (o CAOptions) check() error { return cmp.Or(o.KeyType.Validate(), checkValidity(o.Validity)) }

// NewCA makes a root or an intermediate CA.
func NewCA(opts CAOptions) (*CA, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	key, err := givenOrNew(opts.Signer, opts.KeyType)
	if err != nil {
		return nil, err
	}
	now := readClock(opts.Now)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: opts.name()},
		IsCA:      true,
		KeyUsage:  x509.KeyUsageCertSign,
		NotBefore: now.Add(-Backdate),
		NotAfter:  now.Add(cmp.Or(opts.Validity, DefaultCAValidity)),
	}
	// The common name doubles as a DNS name, unless it is not one.
	_ = addNames(template, []string{opts.name()})
	ca := &CA{Signer: key}
	if opts.Parent == nil {
		ca.Cert, err = create(template, template, key.Public(), key)
	} else {
		ca.Others = opts.Parent.Bundle()
		ca.Cert, err = opts.Parent.sign(template, key.Public(), now)
	}
	if err != nil {
		return nil, err
	}
	return ca, nil
}

// ParseCA reads a CA from a PEM bundle and a PEM key. A nil key gives an
// external CA.
func ParseCA(bundle, key []byte) (*CA, error) {
	certs, err := ParseCertificates(bundle)
	if err != nil {
		return nil, err
	}
	var private crypto.Signer
	if key != nil {
		if private, err = ParseKey(key); err != nil {
			return nil, err
		}
	}
	return assemble(certs, private)
}

// assemble makes the first certificate that belongs to key the signing one.
func assemble(bundle []*x509.Certificate, key crypto.Signer) (*CA, error) {
	at := slices.IndexFunc(bundle, func(cert *x509.Certificate) bool { return key == nil || owns(key, cert.PublicKey) })
	if at < 0 {
		return nil, errorf(ErrKeyMismatch, "the key does not belong to CA %q: supply the key that it was made with", bundle[0].Subject.CommonName)
	}
	if !bundle[at].IsCA {
		return nil, errorf(ErrInvalid, "certificate %q is not a CA: its basic constraints lack CA:TRUE", bundle[at].Subject.CommonName)
	}
	return &CA{Cert: bundle[at], Others: slices.Concat(bundle[:at], bundle[at+1:]), Signer: key}, nil
}

// WithSigner returns a copy of the CA that signs with a key held elsewhere.
// It fails if the key belongs to no certificate of the bundle.
func (ca *CA) WithSigner(signer crypto.Signer) (*CA, error) { return assemble(ca.Bundle(), signer) }

// Bundle returns Cert and then Others.
func (ca *CA) Bundle() []*x509.Certificate { return append([]*x509.Certificate{ca.Cert}, ca.Others...) }

// Pins returns [PinsOf] the bundle.
func (ca *CA) Pins() []Pin { return PinsOf(ca.Bundle()...) }

// Pool returns the bundle as roots for a [crypto/tls.Config].
func (ca *CA) Pool() *x509.CertPool { return PoolOf(ca.Bundle()...) }

// PoolOf returns certificates as a pool for a [crypto/tls.Config].
func PoolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// External reports whether the CA's key is not at hand.
func (ca *CA) External() bool { return ca.Signer == nil }

// Format prints the name and the expiry.
func (ca CA) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, describe("CA", ca.Cert)) }

// LogValue logs what [CA.Format] prints.
func (ca CA) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(ca)) }

// Issue makes a leaf certificate, and its key unless the request has one.
func (ca *CA) Issue(req Request) (*Pair, error) {
	template, err := req.template()
	if err != nil {
		return nil, err
	}
	key, err := givenOrNew(req.Key, req.KeyType)
	if err != nil {
		return nil, err
	}
	cert, err := ca.signLeaf(template, key.Public(), req)
	if err != nil {
		return nil, err
	}
	return &Pair{Cert: cert, Chain: ca.intermediates(), Key: key}, nil
}

// intermediates walks up from Cert, and stops below the root.
func (ca *CA) intermediates() []*x509.Certificate {
	var chain []*x509.Certificate
	for cert := ca.Cert; !bytes.Equal(cert.RawIssuer, cert.RawSubject) && !slices.Contains(chain, cert); {
		chain = append(chain, cert)
		at := slices.IndexFunc(ca.Others, func(parent *x509.Certificate) bool { return cert.CheckSignatureFrom(parent) == nil })
		if at < 0 {
			break
		}
		cert = ca.Others[at]
	}
	return chain
}

// end returns the latest time at which a certificate of this CA can end.
func (ca *CA) end() time.Time {
	byEnd := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	return slices.MinFunc(append(ca.intermediates(), ca.Cert), byEnd).NotAfter
}

// signLeaf signs a template for the lifetime that req asks for.
func (ca *CA) signLeaf(template *x509.Certificate, public crypto.PublicKey, req Request) (*x509.Certificate, error) {
	now := readClock(req.Now)
	template.NotBefore, template.NotAfter = req.NotBefore, now.Add(cmp.Or(req.Validity, DefaultValidity))
	if req.NotBefore.IsZero() {
		template.NotBefore = now.Add(-Backdate)
	}
	return ca.sign(template, public, now)
}

func (ca *CA) sign(template *x509.Certificate, public crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	if ca == nil || ca.Cert == nil {
		return nil, errorf(ErrInvalid, "no CA was given to sign for %q", template.Subject.CommonName)
	}
	name := ca.Cert.Subject.CommonName
	if ca.External() {
		return nil, errorf(ErrExternalCA, "CA %q is external, as its key is absent, and cannot sign for %q: send it a CSR, or supply its key",
			name, template.Subject.CommonName)
	}
	if err := ca.checkDates(now); err != nil {
		return nil, err
	}
	if end := ca.end(); end.Before(template.NotAfter) {
		template.NotAfter = end
	}
	if !template.NotBefore.Before(template.NotAfter) {
		return nil, errorf(ErrInvalid, "the certificate for %q would end at %s, before its start", template.Subject.CommonName, stamp(template.NotAfter))
	}
	cert, err := create(template, ca.Cert, public, ca.Signer)
	if err != nil {
		return nil, err
	}
	// A CA with constraints signs anything, and every peer then refuses the result.
	if err := ca.verify(&Pair{Cert: cert}, template.ExtKeyUsage, cert.NotAfter); err != nil {
		return nil, fmt.Errorf("CA %q cannot vouch for %q: %w", name, template.Subject.CommonName, err)
	}
	return cert, nil
}

func create(template, parent *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	serial, err := rand.Int(rand.Reader, big.NewInt(math.MaxInt64))
	if err != nil {
		return nil, err
	}
	template.SerialNumber = serial.Add(serial, big.NewInt(1))
	template.KeyUsage |= x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return nil, fmt.Errorf("sign the certificate for %q: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}
