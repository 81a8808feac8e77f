package pki

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"math"
	"math/big"
	"slices"
)

// CheckKey reports whether data holds a key that [ParseKey] accepts, and that
// belongs to cert. For RSA it is several times quicker than ParseKey. The error
// matches [ErrInvalid] or [ErrKeyMismatch].
func CheckKey(data []byte, cert *x509.Certificate) error {
	key, err := parseLeafKey(data)
	if err != nil {
		return err
	}
	return checkOwns(key, cert)
}

func checkOwns(key crypto.Signer, cert *x509.Certificate) error {
	if !owns(key, cert.PublicKey) {
		return errorf(ErrKeyMismatch, "the certificate did not match its key")
	}
	return nil
}

// parseLeafKey is ParseKey for a key that will be compared, and seldom used.
// Preparing RSA keys to sign would be a third of an idle Ensure.
func parseLeafKey(data []byte) (crypto.Signer, error) {
	return parseKey(data, func(der []byte) (*rsa.PrivateKey, error) {
		if key := soundRSAKey(der); key != nil {
			return key, nil
		}
		return x509.ParsePKCS1PrivateKey(der)
	})
}

// soundRSAKey returns a two-prime PKCS#1 key if it passes all the checks of
// [rsa.PrivateKey.Validate]. Anything else is for the standard library to
// judge, as this key is too before it signs. The arithmetic is not in constant
// time, but nothing goes into it except the key itself.
func soundRSAKey(der []byte) *rsa.PrivateKey {
	var fields []*big.Int
	if rest, err := asn1.Unmarshal(der, &fields); err != nil || len(rest) > 0 || len(fields) != 9 || fields[0].Sign() != 0 {
		return nil
	}
	one := big.NewInt(1)
	n, e, d, p, q, dP, dQ, qInv := fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], fields[7], fields[8]
	if slices.ContainsFunc(fields[1:], func(x *big.Int) bool { return x.Cmp(one) <= 0 }) || e.Cmp(big.NewInt(math.MaxInt32)) > 0 ||
		n.Bit(0) == 0 || e.Bit(0) == 0 || d.Cmp(n) >= 0 || qInv.Cmp(p) >= 0 || new(big.Int).Mul(p, q).Cmp(n) != 0 {
		return nil
	}
	inverse := func(a, b, modulus *big.Int) bool {
		product := new(big.Int).Mul(a, b)
		return product.Mod(product, modulus).Cmp(one) == 0
	}
	exponent := func(reduced, prime *big.Int) bool {
		order := new(big.Int).Sub(prime, one)
		return inverse(e, reduced, order) && new(big.Int).Mod(d, order).Cmp(reduced) == 0
	}
	half := n.BitLen() / 2
	if !exponent(dP, p) || !exponent(dQ, q) || !inverse(q, qInv, p) || d.BitLen() <= half || new(big.Int).Sub(p, q).BitLen() <= half-100 {
		return nil
	}
	return &rsa.PrivateKey{
		PublicKey: rsa.PublicKey{N: n, E: int(e.Int64())}, D: d, Primes: []*big.Int{p, q},
		Precomputed: rsa.PrecomputedValues{Dp: dP, Dq: dQ, Qinv: qInv},
	}
}
