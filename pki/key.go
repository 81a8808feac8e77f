package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
)

// KeyType is a key's algorithm and size, spelt as kubeadm's
// encryptionAlgorithm. The zero value means [RSA2048].
type KeyType string

// The key types.
const (
	RSA2048   KeyType = "RSA-2048"
	RSA3072   KeyType = "RSA-3072"
	RSA4096   KeyType = "RSA-4096"
	ECDSAP256 KeyType = "ECDSA-P256"
	ECDSAP384 KeyType = "ECDSA-P384"
)

func (t KeyType) orDefault() KeyType { return cmp.Or(t, RSA2048) }

// Validate returns an error if t is not one of the key types.
func (t KeyType) Validate() error {
	switch t.orDefault() {
	case RSA2048, RSA3072, RSA4096, ECDSAP256, ECDSAP384:
		return nil
	}
	return errorf(ErrInvalid, "unknown key type %.40q: use %s, %s, %s, %s or %s", string(t), RSA2048, RSA3072, RSA4096, ECDSAP256, ECDSAP384)
}

// KeyTypeLike returns the type of a key or else the nearest that is no weaker, as far as there is one.
func KeyTypeLike(public crypto.PublicKey) KeyType {
	switch key := public.(type) {
	case *ecdsa.PublicKey:
		if key.Params().BitSize > 256 {
			return ECDSAP384
		}
		return ECDSAP256
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits > 3072 {
			return RSA4096
		} else if bits > 2048 {
			return RSA3072
		}
	}
	return RSA2048
}

// GenerateKey makes a private key.
func GenerateKey(t KeyType) (crypto.Signer, error) {
	switch t.orDefault() {
	case RSA2048:
		return signer(rsa.GenerateKey(rand.Reader, 2048))
	case RSA3072:
		return signer(rsa.GenerateKey(rand.Reader, 3072))
	case RSA4096:
		return signer(rsa.GenerateKey(rand.Reader, 4096))
	case ECDSAP256:
		return signer(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	case ECDSAP384:
		return signer(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	}
	return nil, t.Validate()
}

// signer narrows a key to the two kinds that every part of Kubernetes loads.
func signer(key any, err error) (crypto.Signer, error) {
	if err != nil {
		return nil, err
	}
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return key, nil
	case *ecdsa.PrivateKey:
		return key, nil
	}
	return nil, fmt.Errorf("its type is %T, and only RSA and ECDSA keys are supported", key)
}

// ParseKey reads one RSA or ECDSA private key from PEM, in PKCS#1, PKCS#8 or
// SEC 1 form. Text, certificates and EC parameters around it are passed over.
func ParseKey(data []byte) (crypto.Signer, error) {
	return parseBlock(data, "private key", map[string]func([]byte) (crypto.Signer, error){
		"RSA PRIVATE KEY": func(der []byte) (crypto.Signer, error) { return signer(x509.ParsePKCS1PrivateKey(der)) },
		"EC PRIVATE KEY":  func(der []byte) (crypto.Signer, error) { return signer(x509.ParseECPrivateKey(der)) },
		"PRIVATE KEY":     func(der []byte) (crypto.Signer, error) { return signer(x509.ParsePKCS8PrivateKey(der)) },
	})
}

// EncodeKey writes a private key as kubeadm does: PKCS#1 for RSA, SEC 1 for
// ECDSA. It fails for any other signer, such as one that hardware holds.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return encodeBlock("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)), nil
	case *ecdsa.PrivateKey:
		der, err := x509.MarshalECPrivateKey(key)
		if err != nil {
			return nil, errorf(ErrInvalid, "encode the key: %w", err)
		}
		return encodeBlock("EC PRIVATE KEY", der), nil
	}
	return nil, errorf(ErrInvalid, "a key of type %T cannot be exported: only RSA and ECDSA keys in memory can", key)
}

// ParsePublicKeys reads one or more PEM public keys, as sa.pub holds them.
// A certificate stands for its key.
func ParsePublicKeys(data []byte) ([]crypto.PublicKey, error) {
	keys, _, err := parseBlocks(data, "public key", map[string]func([]byte) (crypto.PublicKey, error){
		labelPublicKey:   func(der []byte) (crypto.PublicKey, error) { return x509.ParsePKIXPublicKey(der) },
		"RSA PUBLIC KEY": func(der []byte) (crypto.PublicKey, error) { return x509.ParsePKCS1PublicKey(der) },
		labelCertificate: func(der []byte) (crypto.PublicKey, error) {
			cert, err := x509.ParseCertificate(der)
			if err != nil {
				return nil, err
			}
			return cert.PublicKey, nil
		},
	})
	return keys, err
}

// EncodePublicKeys writes public keys as PEM, in order.
func EncodePublicKeys(keys ...crypto.PublicKey) ([]byte, error) {
	var data []byte
	for _, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, errorf(ErrInvalid, "encode the public key: %w", err)
		}
		data = append(data, encodeBlock(labelPublicKey, der)...)
	}
	return data, nil
}

// owns reports whether public is the public half of key.
func owns(key crypto.Signer, public crypto.PublicKey) bool {
	own, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && own.Equal(public)
}

func givenOrNew(key crypto.Signer, t KeyType) (crypto.Signer, error) {
	if key != nil {
		return key, nil
	}
	return GenerateKey(t)
}
