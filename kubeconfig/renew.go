package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Renew reissues a kubeconfig's client certificate if it is due, as [pki.Renew]
// does, and brings an embedded CA in line with ca's bundle whether it is due or
// not. The rest of the file stays, and so do other credentials, such as a token.
//
// A certificate that the kubeconfig names by path is renewed where it lies, so
// kubelet.conf needs a store of the node's root. A file with several clusters
// whose current one does not trust ca is an error matching [ErrOtherContext].
func Renew(ctx context.Context, s store.Store, ca *pki.CA, name string, opts pki.RenewOptions) (store.Change, error) {
	return update(ctx, s, ca, name, func(cfg *Config) (*pki.Pair, string, error) {
		old, err := cfg.Pair()
		if errors.Is(err, ErrNoCertificate) && cfg.HasCredentials() {
			return nil, "", nil
		} else if err != nil {
			return nil, "", err
		}
		reason := ca.Due(old, opts)
		if reason == "" {
			return nil, "", nil
		}
		renewed, err := ca.Reissue(old, opts)
		return renewed, reason, err
	})
}

// Install is [Renew] with a certificate that was issued elsewhere, such as by
// an external CA. The pair must pass [pki.CA.Check], which is the caller's to call.
func Install(ctx context.Context, s store.Store, ca *pki.CA, name string, pair *pki.Pair) (store.Change, error) {
	return update(ctx, s, ca, name, func(cfg *Config) (*pki.Pair, string, error) {
		if have, err := cfg.Pair(); err == nil && have.Cert.Equal(pair.Cert) {
			return nil, "", nil
		}
		return pair, "it was given another certificate", nil
	})
}

// update gives a kubeconfig the pair that next returns, if any, and ca's bundle.
func update(ctx context.Context, s store.Store, ca *pki.CA, name string, next func(*Config) (*pki.Pair, string, error)) (store.Change, error) {
	cfg, err := Load(ctx, s, name)
	if err != nil {
		return store.Change{}, err
	}
	fail := func(err error) (store.Change, error) {
		return store.Change{}, fmt.Errorf("renew %s: %w", store.Locate(s, name), err)
	}
	if len(cfg.raw.Clusters) > 1 && cfg.checkTrust(ca) != nil {
		return fail(fmt.Errorf("%w: %.100q is not on this cluster: switch back with kubectl config use-context", ErrOtherContext, cfg.raw.CurrentContext))
	}
	pair, reason, err := next(cfg)
	if err != nil {
		return fail(err)
	}
	var reasons []string
	edited := cfg
	if pair != nil {
		reasons = append(reasons, reason)
		if cfg.CertificatePath() == "" {
			edited, err = cfg.WithPair(pair)
		} else {
			edited, err = cfg.writePair(ctx, s, path.Dir(name), pair)
		}
		if err != nil {
			return fail(err)
		}
	}
	if len(cfg.cluster().CertificateAuthorityData) > 0 && !cfg.embeds(ca.Bundle()) {
		edited, reasons = edited.WithCA(ca.Bundle()...), append(reasons, "the CA differed from the cluster's")
	}
	if len(reasons) == 0 {
		return store.Change{Name: name, Action: store.Unchanged}, nil
	}
	if edited != cfg {
		data, err := edited.Marshal()
		if err == nil {
			err = s.Write(ctx, name, data, store.Private)
		}
		if err != nil {
			return fail(err)
		}
	}
	return store.Change{Name: name, Action: store.Updated, Reason: strings.Join(reasons, "; ")}, nil
}

// writePair writes to the files that c names. It returns c, or a copy if c
// embeds the key.
func (c *Config) writePair(ctx context.Context, s store.Store, dir string, pair *pki.Pair) (*Config, error) {
	key, err := pki.EncodeKey(pair.Key)
	if err != nil {
		return nil, err
	}
	certs, certFile := pki.EncodeCertificates(pair.Certificates()...), nameIn(s, dir, c.CertificatePath())
	switch keyPath := c.keyField().external(); keyPath {
	case "":
		return c.WithPair(pair)
	case c.CertificatePath():
		return c, s.Write(ctx, certFile, append(certs, key...), store.Private)
	default:
		if _, err := store.Put(ctx, s, nameIn(s, dir, keyPath), key, store.Private); err != nil {
			return nil, err
		}
		return c, s.Write(ctx, certFile, certs, store.Public)
	}
}
