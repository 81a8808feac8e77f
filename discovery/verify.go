package discovery

import (
	"crypto/hmac"
	"crypto/x509"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// Verify checks a cluster-info against a token and opts.Pins, with no network.
//
// The result trusts only the certificates that match a pin, because anyone who
// knows the token can add a CA of their own to the bundle and sign it. Only the
// second fetch that [Fetch] makes can vouch for the rest, and for the address.
func Verify(info *corev1.ConfigMap, t token.Token, opts Options) (*Cluster, error) {
	if err := opts.check(t); err != nil {
		return nil, err
	}
	cluster, pinned, err := verify(info, t, opts.Pins)
	if err != nil {
		return nil, err
	}
	cluster.CA = pinned
	return cluster.withToken(t)
}

func (o Options) check(t token.Token) error {
	if t.IsZero() {
		return invalid("the token is not set")
	}
	if len(o.Pins) == 0 && !o.UnsafeSkipPins {
		return ErrNoPins
	}
	return nil
}

// verify returns what info says, and those of its certificates that match a
// pin: all of them if there are no pins.
func verify(info *corev1.ConfigMap, t token.Token, pins []pki.Pin) (*Cluster, []*x509.Certificate, error) {
	cluster, err := parse(info)
	if err != nil {
		return nil, nil, err
	}
	// The pin comes first: at the wrong cluster no signature will ever appear.
	pinned := slices.DeleteFunc(slices.Clone(cluster.CA), func(cert *x509.Certificate) bool {
		return len(pins) > 0 && !slices.Contains(pins, pki.PinOf(cert))
	})
	if len(pinned) == 0 {
		return nil, nil, &PinError{Want: pins, Got: cluster.Pins()}
	}
	signature, signed := info.Data[SignaturePrefix+t.ID()]
	if !signed {
		return nil, nil, fmt.Errorf("bootstrap token %s: %w", t, ErrUnsigned)
	}
	if !hmac.Equal([]byte(signature), []byte(Sign(info.Data[KubeconfigKey], t))) {
		return nil, nil, fmt.Errorf("bootstrap token %s does not match cluster-info's signature: %w", t, ErrWrongSecret)
	}
	return cluster, pinned, nil
}

func (c *Cluster) withToken(t token.Token) (_ *Cluster, err error) {
	if c.Kubeconfig, err = kubeconfig.ForToken(c.Endpoint, c.CA, t); err != nil {
		return nil, err
	}
	return c, nil
}
