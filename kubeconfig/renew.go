package kubeconfig

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/internal/grace"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Renew reissues a kubeconfig's client certificate if it is due, as [pki.Renew]
// does, and brings an embedded CA in line with ca's bundle whether it is due or
// not. The rest of the file stays, and so do other credentials, such as a token.
//
// A certificate or a key that the kubeconfig names by path stays where it lies,
// so kubelet.conf needs a store of the node's root. A file with several clusters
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
// an external CA. A pair with no key is for the key that the kubeconfig has.
//
// Nothing is written if the error matches [pki.ErrKeyMismatch] or
// [pki.ErrUntrusted]. The dates and the subject are for the caller to judge.
func Install(ctx context.Context, s store.Store, ca *pki.CA, name string, pair *pki.Pair) (store.Change, error) {
	return update(ctx, s, ca, name, func(cfg *Config) (_ *pki.Pair, _ string, err error) {
		whole := *pair
		if whole.Key == nil {
			if whole.Key, err = cfg.Key(); err != nil {
				return nil, "", err
			}
		}
		have, err := cfg.Certificates()
		if err == nil && slices.EqualFunc(have, whole.Certificates(), (*x509.Certificate).Equal) && cfg.hasKey(whole.Key) {
			return nil, "", nil
		}
		if err := ca.Check(&whole, pki.Request{}); errors.Is(err, pki.ErrKeyMismatch) || errors.Is(err, pki.ErrUntrusted) {
			return nil, "", err
		}
		return &whole, "it was given another certificate", nil
	})
}

func (c *Config) hasKey(key crypto.Signer) bool {
	have, err := c.Key()
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return err == nil && ok && public.Equal(have.Public())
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
	if pair != nil {
		reasons = append(reasons, reason)
	}
	edited := cfg
	if len(cfg.cluster().CertificateAuthorityData) > 0 && !cfg.embeds(ca.Bundle()) {
		edited, reasons = cfg.WithCA(ca.Bundle()...), append(reasons, "the CA differed from the cluster's")
	}
	if required := requiredName(ctx, s, name); cfg.lacksCluster(required) {
		edited, reasons = edited.WithClusterName(required), append(reasons, cfg.whyRenamed(required))
	}
	if len(reasons) == 0 {
		return store.Change{Name: name, Action: store.Unchanged}, nil
	}
	// Once half of a pair is written, an interrupt must not hold back the other.
	err = grace.Do(ctx, func(ctx context.Context) (err error) {
		if pair != nil {
			edited, err = edited.putPair(ctx, s, path.Dir(name), pair)
		}
		if err != nil || edited == cfg {
			return err
		}
		data, err := edited.Marshal()
		if err != nil {
			return err
		}
		return s.Write(ctx, name, data, store.Private)
	})
	if err != nil {
		return fail(err)
	}
	return store.Change{Name: name, Action: store.Updated, Reason: strings.Join(reasons, "; ")}, nil
}

// putPair puts each half of a pair where c has it. It writes the files that c
// names, and returns c, or a copy if anything is to be embedded.
func (c *Config) putPair(ctx context.Context, s store.Store, dir string, pair *pki.Pair) (*Config, error) {
	key, err := pki.EncodeKey(pair.Key)
	if err != nil {
		return nil, err
	}
	certs, certPath, keyPath := pki.EncodeCertificates(pair.Certificates()...), c.CertificatePath(), c.keyField().external()
	certFile, keyFile := nameIn(s, dir, certPath), nameIn(s, dir, keyPath)
	// To a store, a leading slash makes no difference.
	if certPath != "" && path.Join("/", certFile) == path.Join("/", keyFile) {
		return c, s.Write(ctx, certFile, append(certs, key...), store.Private)
	}
	switch {
	case c.hasKey(pair.Key):
	case keyPath == "":
		c = c.withUser(pair.Cert.Subject.CommonName)
		c.keyField().embed(key)
	default:
		if err := s.Write(ctx, keyFile, key, store.Private); err != nil {
			return nil, err
		}
	}
	if certPath != "" {
		return c, s.Write(ctx, certFile, certs, store.Public)
	}
	c = c.withUser(pair.Cert.Subject.CommonName)
	c.certField().embed(certs)
	return c, nil
}
