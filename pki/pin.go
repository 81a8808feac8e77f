package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"
)

const pinPrefix = "sha256:"

// Pin identifies a CA by the SHA-256 of its public key, as
// --discovery-token-ca-cert-hash does. It outlasts a renewal that keeps the
// key. Pins compare with ==, and the zero value means "not set".
type Pin struct{ sum [sha256.Size]byte }

// PinOf returns the pin of a certificate.
func PinOf(cert *x509.Certificate) Pin { return Pin{sha256.Sum256(cert.RawSubjectPublicKeyInfo)} }

// PinsOf returns a pin for each key among the certificates, in their order. A CA
// and its renewal share one.
func PinsOf(certs ...*x509.Certificate) []Pin {
	var pins []Pin
	for _, cert := range certs {
		if pin := PinOf(cert); !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	return pins
}

// ParsePin reads "sha256:" and 64 hex digits, in either case and with any
// space around them. An error does not quote the input, which may be a token
// or a certificate key pasted in the wrong place.
func ParsePin(s string) (Pin, error) {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(s)), pinPrefix)
	if !ok {
		return Pin{}, errorf(ErrInvalid, "invalid CA pin: it must start with %q, followed by 64 hex digits", pinPrefix)
	}
	var pin Pin
	if digits = strings.TrimSpace(digits); len(digits) != hex.EncodedLen(len(pin.sum)) {
		return Pin{}, errorf(ErrInvalid, "invalid CA pin: %q is followed by %d characters, not 64", pinPrefix, len(digits))
	}
	if _, err := hex.Decode(pin.sum[:], []byte(digits)); err != nil {
		return Pin{}, errorf(ErrInvalid, "invalid CA pin: only hex digits may follow %q", pinPrefix)
	}
	return pin, nil
}

// IsZero reports whether the pin is not set.
func (p Pin) IsZero() bool { return p == Pin{} }

// String returns "sha256:" and the lower-case digits.
func (p Pin) String() string { return pinPrefix + hex.EncodeToString(p.sum[:]) }

// MarshalText writes [Pin.String], or nothing for the zero value.
func (p Pin) MarshalText() ([]byte, error) {
	if p.IsZero() {
		return nil, nil
	}
	return []byte(p.String()), nil
}

// UnmarshalText reads what [ParsePin] reads. Empty text gives the zero value.
func (p *Pin) UnmarshalText(text []byte) (err error) {
	if *p = (Pin{}); len(text) > 0 {
		*p, err = ParsePin(string(text))
	}
	return err
}
