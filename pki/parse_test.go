package pki_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
)

var savedForms = map[string]func(string) string{
	"plain":           func(s string) string { return s },
	"byte order mark": func(s string) string { return "\ufeff" + s },
	"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	"CR":              func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
	"UTF-16":          func(s string) string { return toUTF16(strings.ReplaceAll(s, "\n", "\r\n")) },
	"text around":     func(s string) string { return "Bag Attributes\n-------\n" + s + "\nregards\n" },
	"indented":        func(s string) string { return "    " + strings.ReplaceAll(s, "\n", "\n    ") },
	"one line":        func(s string) string { return strings.ReplaceAll(s, "\n", " ") },
	"joined files":    func(s string) string { return strings.ReplaceAll(s, "-----\n-----", "-----\ufeff-----") },
	"commented block": func(s string) string { return "# " + strings.ReplaceAll(s, "\n", "\n# ") + "\n" + s },
}

func pemOf(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

func TestPEMIsReadAsPeopleSaveIt(t *testing.T) {
	ca := newCA("lower", newCA("root", nil))
	bundle, key := pki.EncodeCertificates(ca.Bundle()...), must(pki.EncodeKey(ca.Signer))
	for name, save := range savedForms {
		t.Run(name, func(t *testing.T) {
			got, err := pki.ParseCA([]byte(save(string(bundle))), []byte(save(string(key))))
			require.NoError(t, err)
			assert.Equal(t, ca.Bundle(), got.Bundle())

			var standard []byte
			for block, rest := pem.Decode(must(pki.Normalize([]byte(save(string(bundle)))))); block != nil; block, rest = pem.Decode(rest) {
				standard = append(standard, pem.EncodeToMemory(block)...)
			}
			assert.Equal(t, bundle, standard, "the standard library reads the normal form whole")
		})
	}
}

func TestDamagedPEMNamesTheCauseAndTheLine(t *testing.T) {
	root := newCA("root", nil)
	good := string(pki.EncodeCertificates(root.Cert))
	second := fmt.Sprintf("line %d: ", strings.Count(good, "\n")+1)
	for input, want := range map[string]string{
		"":                                       "no certificate found",
		string(root.Cert.Raw):                    "expected PEM",
		good + good[:100]:                        second + "the CERTIFICATE block is cut short",
		good[:93] + good:                         "line 1: the CERTIFICATE block is cut short",
		good[40:]:                                "ends that never began",
		good + good[:40] + "!" + good[41:]:       second + "the CERTIFICATE block is damaged",
		good + good[:28] + good[93:]:             second + "unusable certificate",
		string(must(pki.EncodeKey(root.Signer))): "line 1 begins a EC PRIVATE KEY block",
		good + strings.Repeat(" ", 4<<20):        "4 MiB",
	} {
		_, err := pki.ParseCertificates([]byte(input))
		assert.ErrorIs(t, err, pki.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestKeysRoundTripInEveryForm(t *testing.T) {
	for keyType, bits := range map[pki.KeyType]int{"": 2048, pki.RSA3072: 3072, pki.RSA4096: 4096, pki.ECDSAP256: 256, pki.ECDSAP384: 384} {
		key := must(pki.GenerateKey(keyType))
		switch key := key.(type) {
		case *rsa.PrivateKey:
			assert.Equal(t, bits, key.N.BitLen())
		case *ecdsa.PrivateKey:
			assert.Equal(t, bits, key.Params().BitSize)
		}
		own := must(pki.EncodeKey(key))
		for _, data := range [][]byte{own, pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))), append(pemOf("EC PARAMETERS", []byte{6, 0}), own...)} {
			assert.Equal(t, own, must(pki.EncodeKey(must(pki.ParseKey(data)))))
		}
		assert.Equal(t, key.Public(), must(pki.ParsePublicKeys(must(pki.EncodePublicKeys(key.Public()))))[0])
	}
	_, err := pki.GenerateKey("rsa")
	assert.ErrorContains(t, err, "RSA-2048")
	_, err = pki.EncodeKey(sealed{newKey()})
	assert.ErrorContains(t, err, "cannot be exported")
}

func ed25519PEM() []byte {
	return pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))))
}

func TestUnusableKeysSayWhy(t *testing.T) {
	key := string(must(pki.EncodeKey(newKey())))
	for input, want := range map[string]string{
		key + key:            "lines 1 and 6",
		string(ed25519PEM()): "only RSA and ECDSA",
		string(pemOf("ENCRYPTED PRIVATE KEY", []byte("x"))):                                     "encrypted",
		strings.Replace(key, "\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1): "encrypted",
	} {
		_, err := pki.ParseKey([]byte(input))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), key[40:60])
	}
}

func TestBundlesAndPinsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var certs []*x509.Certificate
		for range 1 + random.IntN(4) {
			certs = append(certs, newCA(strings.Repeat("n", 1+random.IntN(60)), nil).Cert)
		}
		require.Equal(t, certs, must(pki.ParseCertificates(pki.EncodeCertificates(certs...))))

		pin := pki.PinOf(certs[0])
		require.Equal(t, fmt.Sprintf("sha256:%x", sha256.Sum256(must(x509.MarshalPKIXPublicKey(certs[0].PublicKey)))), pin.String())
		require.Equal(t, pin, must(pki.ParsePin(strings.Repeat(" ", random.IntN(3))+strings.ToUpper(pin.String())+"\r\n")))
		for _, want := range []pki.Pin{pin, {}} {
			var got pki.Pin
			require.NoError(t, got.UnmarshalText(must(want.MarshalText())))
			require.Equal(t, want, got)
		}
	}
}

func TestBadPinsAreRefusedWithoutBeingQuoted(t *testing.T) {
	digits := strings.Repeat("ab", 32)
	for _, input := range []string{"", digits, "md5:" + digits, "sha256:" + digits[1:], "sha256:" + digits + "ab", "sha256:x" + digits[1:]} {
		_, err := pki.ParsePin(input)
		require.ErrorIs(t, err, pki.ErrInvalid)
		assert.NotContains(t, err.Error(), "abab")
	}
}

func FuzzPEM(f *testing.F) {
	ca := newCA("root", nil)
	for _, save := range savedForms {
		f.Add([]byte(save(string(pki.EncodeCertificates(ca.Cert)) + string(must(pki.EncodeKey(ca.Signer))))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = pki.ParseKey(data)
		_, _ = pki.ParsePublicKeys(data)
		_, _ = pki.ParseCSR(data)
		if certs, err := pki.ParseCertificates(data); err == nil {
			require.Equal(t, certs, must(pki.ParseCertificates(must(pki.Normalize(data)))))
		}
	})
}

func FuzzParsePin(f *testing.F) {
	f.Add("sha256:" + strings.Repeat("aB", 32))
	f.Fuzz(func(t *testing.T, s string) {
		if pin, err := pki.ParsePin(s); err == nil {
			require.Equal(t, pin, must(pki.ParsePin(pin.String())))
		}
	})
}
