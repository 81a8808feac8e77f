package pki

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/store"
)

// NewCSR returns a PEM certificate signing request for the subject and names
// of req, signed with req.Key, which is required.
func NewCSR(req Request) ([]byte, error) {
	if req.Key == nil {
		return nil, errorf(ErrInvalid, "a CSR needs a key: set Request.Key, for example from GenerateKey")
	}
	// A CSR carries no usage; whoever signs it decides.
	req.Usage = ClientAuth
	want, err := req.template()
	if err != nil {
		return nil, err
	}
	template := &x509.CertificateRequest{Subject: want.Subject, DNSNames: want.DNSNames, IPAddresses: want.IPAddresses}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, req.Key)
	if err != nil {
		return nil, fmt.Errorf("sign the CSR for %q: %w", req.CommonName, err)
	}
	return encodeBlock(labelCSR, der), nil
}

// ParseCSR reads one PEM certificate signing request, and checks its signature.
func ParseCSR(data []byte) (*x509.CertificateRequest, error) {
	parse := func(der []byte) (*x509.CertificateRequest, error) {
		csr, err := x509.ParseCertificateRequest(der)
		if err != nil {
			return nil, err
		}
		return csr, csr.CheckSignature()
	}
	return parseBlock(data, "CSR", map[string]func([]byte) (*x509.CertificateRequest, error){labelCSR: parse, "NEW " + labelCSR: parse})
}

// Sign certifies the key of a CSR. The usage and lifetime come from req. So do
// the subject and names if req has a common name; otherwise they are the CSR's
// own, so look at them first.
func (ca *CA) Sign(csr *x509.CertificateRequest, req Request) (*x509.Certificate, error) {
	if err := csr.CheckSignature(); err != nil {
		return nil, errorf(ErrInvalid, "the CSR for %q is not signed by its own key: %w", csr.Subject.CommonName, err)
	}
	if req.CommonName == "" {
		if len(req.Groups)+len(req.Names) > 0 {
			return nil, errorf(ErrInvalid, "groups and names replace the CSR's only together with a common name")
		}
		req.CommonName, req.Groups, req.Names = csr.Subject.CommonName, csr.Subject.Organization, csrNames(csr)
	}
	template, err := req.template()
	if err != nil {
		return nil, err
	}
	return ca.signLeaf(template, csr.PublicKey, req)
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

func csrNames(csr *x509.CertificateRequest) []string {
	return Names(&x509.Certificate{DNSNames: csr.DNSNames, IPAddresses: csr.IPAddresses})
}

// PutCSR makes a file hold a CSR for req, and keeps one that already asks for
// the same with the same key.
func PutCSR(ctx context.Context, s store.Store, name string, req Request) (store.Change, error) {
	data, err := NewCSR(req)
	if err != nil {
		return store.Change{}, err
	}
	return PutEncodedCSR(ctx, s, name, data)
}

// PutEncodedCSR is [PutCSR] for a request that is made already, as by [RenewalCSR].
func PutEncodedCSR(ctx context.Context, s store.Store, name string, data []byte) (store.Change, error) {
	wanted, err := ParseCSR(data)
	if err != nil {
		return store.Change{}, err
	}
	// ECDSA signatures differ each time, so only the signed part is compared.
	if old, err := s.Read(ctx, name); err == nil {
		if csr, err := ParseCSR(old); err == nil && bytes.Equal(csr.RawTBSCertificateRequest, wanted.RawTBSCertificateRequest) {
			return store.Change{Name: name, Action: store.Unchanged}, nil
		}
	}
	return store.Put(ctx, s, name, data, store.Public)
}

// EnsureCSRs writes a key and a NAME.csr for each leaf that is absent or no
// longer good and whose CA cannot sign here, being external or not in the
// store yet. Existing keys are kept. Save each signed certificate as NAME.crt,
// followed by any intermediates, and call [Ensure].
func EnsureCSRs(ctx context.Context, s store.Store, set Set) (store.Changes, error) {
	found, err := survey(ctx, s, set)
	if err != nil {
		return nil, err
	}
	wanting := slices.DeleteFunc(found.leaves, func(l *leafState) bool {
		if l.issuer.ca == nil {
			return l.issuer.key != nil
		}
		return !l.issuer.ca.External() || len(l.externalProblems()) == 0
	})
	var types []KeyType
	for _, l := range wanting {
		types = l.order(types)
	}
	keys := NewKeyPool(types...)
	defer keys.Close()
	return each(ctx, wanting, func(ctx context.Context, l *leafState) (store.Changes, error) {
		changes, err := l.ensureKey(ctx, keys)
		if err != nil {
			return nil, err
		}
		req := l.Request
		req.Key = l.key
		change, err := PutCSR(ctx, s, l.Name+".csr", req)
		if err != nil {
			return changes, err
		}
		return append(changes, change), nil
	})
}
