package pki_test

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
)

// requireSameVerdict holds CheckKey to the standard library's opinion of a key.
func requireSameVerdict(t *testing.T, der []byte) (good bool) {
	t.Helper()
	data := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: der})
	key, err := x509.ParsePKCS1PrivateKey(der)
	if err != nil {
		require.ErrorIs(t, pki.CheckKey(data, &x509.Certificate{}), pki.ErrInvalid, "the standard library says: %v", err)
		return false
	}
	require.NoError(t, pki.CheckKey(data, &x509.Certificate{PublicKey: key.Public()}))
	return true
}

func TestCheckKeyRefusesEveryDamagedRSAKey(t *testing.T) {
	key := must(pki.GenerateKey(pki.RSA2048)).(*rsa.PrivateKey)
	der := x509.MarshalPKCS1PrivateKey(key)
	require.True(t, requireSameVerdict(t, der))
	assert.ErrorIs(t, pki.CheckKey(must(pki.EncodeKey(key)), newCA("other", nil).Cert), pki.ErrKeyMismatch)

	random := rand.New(rand.NewPCG(3, 7))
	for i := range der {
		bit := byte(1) << random.IntN(8)
		der[i] ^= bit
		requireSameVerdict(t, der)
		der[i] ^= bit
	}
	p, q, one := key.Primes[0], key.Primes[1], big.NewInt(1)
	order := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
	for field := range 9 {
		for _, add := range []*big.Int{one, p, q, key.N, order, new(big.Int).Sub(p, one), new(big.Int).Neg(key.N)} {
			var fields []*big.Int
			must(asn1.Unmarshal(der, &fields))
			fields[field].Add(fields[field], add)
			requireSameVerdict(t, must(asn1.Marshal(fields)))
		}
	}
}

func TestCheckKeyRefusesPrimesThatLieCloseTogether(t *testing.T) {
	one, e := big.NewInt(1), big.NewInt(65537)
	primeAbove := func(n *big.Int) *big.Int {
		for n = new(big.Int).Add(n, one); !n.ProbablyPrime(0); {
			n.Add(n, one)
		}
		return n
	}
	q := primeAbove(new(big.Int).Lsh(big.NewInt(3), 510))
	p := primeAbove(q)
	p1, q1 := new(big.Int).Sub(p, one), new(big.Int).Sub(q, one)
	d := new(big.Int).ModInverse(e, new(big.Int).Mul(p1, q1))
	assert.False(t, requireSameVerdict(t, must(asn1.Marshal([]*big.Int{
		new(big.Int), new(big.Int).Mul(p, q), e, d, p, q, new(big.Int).Mod(d, p1), new(big.Int).Mod(d, q1), new(big.Int).ModInverse(q, p),
	}))))
}

func FuzzCheckKey(f *testing.F) {
	f.Add(x509.MarshalPKCS1PrivateKey(must(pki.GenerateKey(pki.RSA2048)).(*rsa.PrivateKey)))
	f.Fuzz(func(t *testing.T, der []byte) { requireSameVerdict(t, der) })
}
