package pki_test

import (
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func TestANameIsMissingExactlyWhenAClientWouldRefuseIt(t *testing.T) {
	ca, random := newCA("ca", nil), rand.New(rand.NewPCG(5, 7))
	names := []string{"a", "b.a", "c.b.a", "*.a", "*.b.a", "192.0.2.1", "2001:db8::1"}
	for range 100 {
		// A reissue copies names as another tool may have spelt them.
		old := &x509.Certificate{PublicKey: newKey().Public()}
		for range 3 {
			old.DNSNames = append(old.DNSNames, append(names, "B.A", "*.A", "*.0.2.1", "*.", "*")[random.IntN(len(names)+5)])
		}
		if random.IntN(2) == 0 {
			old.IPAddresses = append(old.IPAddresses, []byte{192, 0, 2, 1})
		}
		pair := must(ca.Reissue(&pki.Pair{Cert: old}, pki.RenewOptions{}))
		for _, name := range names {
			require.Equal(t, pair.Cert.VerifyHostname(name) == nil, ca.Check(pair, pki.Request{Names: []string{name}}) == nil, "%s in %q", name, pki.Names(old))
		}
	}
}

func BenchmarkNames(b *testing.B) {
	for _, n := range []int{1, 50, 500, 5000} {
		opts := options()
		for i := range n {
			opts.APIServerNames = append(opts.APIServerNames, []string{fmt.Sprintf("api-%d.example.com", i), fmt.Sprintf("10.1.%d.%d", i/256, i%256)}[i%2])
		}
		run := func(s store.Store) { ensure(b, s, must(pki.ClusterSet(opts)).Only(pki.APIServer)) }
		b.Run(fmt.Sprintf("issue/%d", n), func(b *testing.B) {
			for b.Loop() {
				run(new(store.Memory))
			}
		})
		b.Run(fmt.Sprintf("nothing to do/%d", n), func(b *testing.B) {
			s := new(store.Memory)
			run(s)
			for b.Loop() {
				run(s)
			}
		})
	}
}
