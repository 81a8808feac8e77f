package kubeconfig

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/pki"
)

// Check reports whether the kubeconfig belongs to ca's cluster: it trusts a
// certificate of the CA's bundle, and its client certificate, if it has one,
// is within its dates, matches its key and chains to the CA. It needs no CA
// key, and dials nothing. It takes at most one [Options], for the clock.
//
// The error matches [ErrForeignCA], or what [pki.CA.Check] returns.
func (c *Config) Check(ca *pki.CA, opts ...Options) error {
	o, err := optional(opts)
	if err != nil {
		return err
	}
	if err := c.checkTrust(ca); err != nil {
		return err
	}
	if err := c.checkCertificate(ca, o.request(User{})); !errors.Is(err, ErrNoCertificate) {
		return err
	}
	return nil
}

func (c *Config) checkTrust(ca *pki.CA) error {
	trusted, err := c.CA()
	if err != nil {
		return err
	}
	pins := ca.Pins()
	if !slices.ContainsFunc(trusted, func(cert *x509.Certificate) bool { return slices.Contains(pins, pki.PinOf(cert)) }) {
		return fmt.Errorf("%w: it trusts %s, not %s", ErrForeignCA, pki.PinOf(trusted[0]), pins[0])
	}
	return nil
}

func (c *Config) checkCertificate(ca *pki.CA, want pki.Request) error {
	pair, err := c.Pair()
	if err != nil {
		return err
	}
	return ca.Check(pair, want)
}
