package pki_test

import (
	"crypto"
	"crypto/x509"
	"encoding/binary"
	"net/netip"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// options uses ECDSA, whose keys cost next to nothing.
func options() pki.ClusterOptions {
	return pki.ClusterOptions{NodeName: "node-1", Address: netip.MustParseAddr("192.0.2.10"), KeyType: pki.ECDSAP256}
}

func clusterSet() pki.Set { return must(pki.ClusterSet(options())) }

func newKey() crypto.Signer { return must(pki.GenerateKey(pki.ECDSAP256)) }

func newCA(name string, parent *pki.CA) *pki.CA {
	return must(pki.NewCA(pki.CAOptions{Name: name, Parent: parent, KeyType: pki.ECDSAP256}))
}

func client(name string) pki.Request {
	return pki.Request{CommonName: name, Usage: pki.ClientAuth, KeyType: pki.ECDSAP256}
}

func later(d time.Duration) func() time.Time { return func() time.Time { return time.Now().Add(d) } }

func ensure(t testing.TB, s store.Store, set pki.Set) store.Changes {
	t.Helper()
	changes, err := pki.Ensure(t.Context(), s, set)
	require.NoError(t, err)
	return changes.Changed()
}

func filled(t testing.TB) *store.Memory {
	t.Helper()
	s := new(store.Memory)
	ensure(t, s, clusterSet())
	return s
}

// refused returns Ensure's error, having checked that nothing was written.
func refused(t *testing.T, s *store.Memory, set pki.Set) error {
	t.Helper()
	before := s.Files()
	_, err := pki.Ensure(t.Context(), s, set)
	require.Error(t, err)
	require.Equal(t, before, s.Files())
	return err
}

func write(t testing.TB, s store.Store, name string, data []byte) {
	t.Helper()
	require.NoError(t, s.Write(t.Context(), name, data, store.Private))
}

func read(t testing.TB, s store.Store, name string) []byte { return must(s.Read(t.Context(), name)) }

func remove(t testing.TB, s store.Store, names ...string) {
	t.Helper()
	for _, name := range names {
		require.NoError(t, s.Remove(t.Context(), name))
	}
}

func cert(t testing.TB, s store.Store, name string) *x509.Certificate {
	return must(pki.LoadCertificates(t.Context(), s, name))[0]
}

// sealed is a key that signs and cannot be exported, as one in hardware.
type sealed struct{ crypto.Signer }

func toUTF16(s string) string {
	return string(must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+s)))))
}
