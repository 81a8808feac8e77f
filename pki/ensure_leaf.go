package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"github.com/kubeboot/kubeboot/store"
)

type leafState struct {
	Leaf
	pairState
	issuer *authorityState
	certs  []*x509.Certificate
	// damage says why an existing certificate file could not be parsed.
	damage error
}

func (l *leafState) read(ctx context.Context, s store.Store) error {
	l.pairState = newPairState(s, l.Name, CertFile(l.Name), store.Public, l.Request.KeyType)
	l.newKey = l.Request.Key
	if err := l.readCert(ctx); err != nil {
		return err
	}
	if err := l.readKey(ctx); err != nil {
		return err
	}
	if l.key != nil && l.newKey != nil && !owns(l.key, l.newKey.Public()) {
		return errorf(ErrKeyMismatch, "%s is not the key in the request, and a key is never replaced: remove it first", l.private.locate())
	}
	return nil
}

func (l *leafState) readCert(ctx context.Context) (err error) {
	l.damage = nil
	l.certs, err = load(ctx, &l.public, func(data []byte) ([]*x509.Certificate, error) {
		certs, err := ParseCertificates(data)
		if err != nil {
			l.damage = fmt.Errorf("the file was unreadable: %w", err)
		}
		return certs, nil
	})
	return err
}

// drift says why the certificate is not what want asks for, if it is not.
func (l *leafState) drift(want Request) error {
	switch {
	case !l.public.exists:
		return errorf(fs.ErrNotExist, "absent")
	case l.damage != nil:
		return l.damage
	}
	return l.issuer.ca.Check(&Pair{Cert: l.certs[0], Chain: l.certs[1:], Key: l.key}, want)
}

// externalProblems judges a leaf that cannot be reissued here. An outside CA
// has its own rules for subjects, so the subject counts only where the control
// plane depends on it: the API server takes one name from its front proxy.
func (l *leafState) externalProblems() []Problem {
	want := l.Request
	want.CommonName = ""
	err := l.drift(want)
	if err == nil && l.Name == FrontProxyClient {
		err = checkCommonName(l.certs[0], l.Request.CommonName)
	}
	var problems []Problem
	if err != nil {
		problems = append(problems, Problem{l.public.name, err})
	}
	if l.key == nil {
		problems = append(problems, Problem{l.private.name, errorf(fs.ErrNotExist, "absent")})
	}
	return problems
}

func (l *leafState) ensure(ctx context.Context, keys *KeyPool) (store.Changes, error) {
	changes, err := l.ensureKey(ctx, keys)
	if err != nil {
		return nil, err
	}
	cert, err := l.ensureCert(ctx)
	if errors.Is(err, fs.ErrExist) {
		// A concurrent call came first, so its certificate is judged like any other.
		if err = l.readCert(ctx); err == nil {
			cert, err = l.ensureCert(ctx)
		}
	}
	if err == nil {
		cert[0].Due, _ = l.issuer.ca.Schedule(l.certs[0], l.Request)
	}
	return append(changes, cert...), err
}

func (l *leafState) ensureCert(ctx context.Context) (store.Changes, error) {
	if l.issuer.ca.External() {
		return l.public.keep(ctx)
	}
	drift := l.drift(l.Request)
	if drift == nil {
		_, drift = l.issuer.ca.Schedule(l.certs[0], l.Request)
	}
	if drift == nil {
		return l.public.keep(ctx)
	}
	data, err := l.issue()
	if err != nil {
		return nil, fmt.Errorf("issue %s: %w", l.public.locate(), err)
	}
	if l.public.exists {
		return l.public.update(ctx, data, drift.Error())
	}
	if err := l.public.store.Create(ctx, l.public.name, data, l.public.mode); err != nil {
		return nil, err
	}
	return l.public.created(), nil
}

// issue keeps the names of the old certificate, which clients may still dial.
// No chain is added: whoever trusts the CA's file has the issuer.
func (l *leafState) issue() ([]byte, error) {
	template, err := l.Request.template()
	if err != nil {
		return nil, err
	}
	if len(l.certs) > 0 {
		template.DNSNames = append(template.DNSNames, l.certs[0].DNSNames...)
		template.IPAddresses = append(template.IPAddresses, l.certs[0].IPAddresses...)
		dropRepeatedNames(template)
	}
	cert, err := l.issuer.ca.signLeaf(template, l.key.Public(), l.Request)
	if err != nil {
		return nil, err
	}
	l.certs = []*x509.Certificate{cert}
	return EncodeCertificates(cert), nil
}
