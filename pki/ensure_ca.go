package pki

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/kubeboot/kubeboot/store"
)

type authorityState struct {
	Authority
	pairState
	// ca is nil while the certificate is absent.
	ca *CA
}

func (a *authorityState) read(ctx context.Context, s store.Store) error {
	a.pairState = newPairState(s, a.Name, CertFile(a.Name), store.Public, a.Options.KeyType)
	bundle, err := load(ctx, &a.public, ParseCertificates)
	if err != nil {
		return err
	}
	holder := "the given signer"
	if a.key = a.Options.Signer; a.key == nil {
		holder = a.private.locate()
		if err := a.readKey(ctx); err != nil {
			return err
		}
	}
	if bundle == nil {
		return nil
	}
	if a.ca, err = assemble(bundle, a.key); errors.Is(err, ErrKeyMismatch) {
		return fmt.Errorf("load %s with %s: %w", a.public.locate(), holder, err)
	} else if err != nil {
		return fmt.Errorf("load %s: %w", a.public.locate(), err)
	}
	return nil
}

// judge refuses a CA that cannot be used, and the making of one that would
// take the place of another.
func (a *authorityState) judge(ctx context.Context, set Set) error {
	s := a.public.store
	if a.ca == nil && set.Joining {
		return errorf(fs.ErrNotExist, "%s is absent, and a joining node never makes a CA: copy it from a control-plane node", a.public.locate())
	}
	if a.ca == nil && !a.private.exists {
		orphan, err := a.orphan(ctx, set)
		if err != nil || orphan == "" {
			return err
		}
		// A concurrent call may have made both since the CA was read.
		if err := a.read(ctx, s); err != nil {
			return err
		}
		if a.ca == nil {
			return errorf(fs.ErrNotExist, "%s is absent, but %s shows that there was such a CA: restore it, or remove the certificates that it signed to start anew",
				a.public.locate(), store.Locate(s, orphan))
		}
	}
	if a.ca == nil {
		return nil
	}
	if err := a.ca.checkDates(readClock(a.Options.Now)); err != nil {
		return fmt.Errorf("%s: %w", a.public.locate(), err)
	}
	return nil
}

// orphan returns the file of some leaf of this CA, if the store has one.
func (a *authorityState) orphan(ctx context.Context, set Set) (string, error) {
	for _, leaf := range slices.Concat(set.Leaves, set.leftOut) {
		if leaf.CA != a.Name {
			continue
		}
		if _, err := a.public.store.Read(ctx, CertFile(leaf.Name)); !errors.Is(err, fs.ErrNotExist) {
			return CertFile(leaf.Name), err
		}
	}
	return "", nil
}

// lacking lists what an external CA still has to issue.
func (a *authorityState) lacking(leaves []*leafState) error {
	if a.ca == nil || !a.ca.External() {
		return nil
	}
	var problems []Problem
	for _, l := range leaves {
		if l.issuer == a {
			problems = append(problems, l.externalProblems()...)
		}
	}
	if problems == nil {
		return nil
	}
	return &ExternalCAError{CA: a.ca.Cert.Subject.CommonName, Problems: problems}
}

func (a *authorityState) ensure(ctx context.Context, keys *KeyPool) (changes store.Changes, err error) {
	if external := a.ca != nil && a.ca.External(); !external && a.Options.Signer == nil {
		if changes, err = a.ensureKey(ctx, keys); err != nil {
			return nil, err
		}
	}
	cert, err := a.ensureCert(ctx)
	if changes = append(changes, cert...); err != nil {
		return changes, err
	}
	signerCert, err := a.ensureSignerCert(ctx)
	return append(changes, signerCert...), err
}

func (a *authorityState) ensureCert(ctx context.Context) (_ store.Changes, err error) {
	if a.ca != nil {
		return a.public.keep(ctx)
	}
	opts := a.Options
	opts.Signer = a.key
	if a.ca, err = NewCA(opts); err != nil {
		return nil, fmt.Errorf("make %s: %w", a.public.locate(), err)
	}
	switch won, err := a.public.create(ctx, EncodeCertificates(a.ca.Bundle()...)); {
	case err != nil:
		return nil, err
	case won:
		return a.public.created(), nil
	}
	if err := a.read(ctx, a.public.store); err != nil {
		return nil, err
	}
	return a.public.keep(ctx)
}

// ensureSignerCert keeps [SignerCertFile]. The file outlives the bundle that
// called for it, because a manifest may still point at it.
func (a *authorityState) ensureSignerCert(ctx context.Context) (store.Changes, error) {
	if a.Name != ClusterCA || a.ca.External() {
		return nil, nil
	}
	s := a.public.store
	if len(a.ca.Others) == 0 {
		// A store with a cache can list from it, but must ask afar whether a file is absent.
		if names, err := s.List(ctx, "."); err != nil || !slices.Contains(names, SignerCertFile) {
			return nil, err
		}
	}
	change, err := store.Put(ctx, s, SignerCertFile, EncodeCertificates(a.ca.Cert), store.Public)
	if err != nil {
		return nil, err
	}
	return store.Changes{change}, nil
}
