package pki_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const renewDay = 24 * time.Hour

func renewAfter(d time.Duration) func() time.Time {
	return func() time.Time { return time.Now().Add(d) }
}

func renewCA(t testing.TB, validity time.Duration) *pki.CA {
	t.Helper()
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256, Validity: validity})
	require.NoError(t, err)
	return ca
}

// renewStore holds a leaf that another tool made, with what a Request cannot say.
func renewStore(t testing.TB, ca *pki.CA) (*store.Memory, *x509.Certificate) {
	t.Helper()
	key, err := pki.GenerateKey(pki.ECDSAP384)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: ca.Cert.NotBefore, NotAfter: time.Now().Add(pki.DefaultValidity),
		Subject:  pkix.Name{CommonName: "server", Organization: []string{"b", "a"}, OrganizationalUnit: []string{"unit"}},
		DNSNames: []string{"added.example", "*.example.com"}, IPAddresses: []net.IP{net.ParseIP("2001:db8::1")},
		URIs: []*url.URL{{Scheme: "spiffe", Host: "example.com", Path: "/server"}}, EmailAddresses: []string{"ops@example.com"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, ca.Cert, key.Public(), ca.Signer)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	data, err := pki.EncodeKey(key)
	require.NoError(t, err)
	s := new(store.Memory)
	require.NoError(t, s.Write(t.Context(), "leaf.key", data, store.Private))
	require.NoError(t, s.Write(t.Context(), "leaf.crt", pki.EncodeCertificates(cert), store.Public))
	return s, cert
}

type renewHiddenKey struct{ crypto.Signer }

func TestRenewKeepsAllButTheDates(t *testing.T) {
	ca := renewCA(t, 0)
	s, old := renewStore(t, ca)
	ca, err := ca.WithSigner(renewHiddenKey{ca.Signer})
	require.NoError(t, err)
	opts := pki.RenewOptions{Validity: 30 * renewDay, Now: renewAfter(400 * renewDay)}
	change, err := pki.Renew(t.Context(), s, ca, "leaf", opts)
	require.NoError(t, err)
	assert.Contains(t, change.String(), "leaf.crt updated: the certificate expired at")

	pair, err := pki.LoadPair(t.Context(), s, "leaf")
	require.NoError(t, err)
	kept := func(c *x509.Certificate) []any {
		return []any{c.RawSubject, c.RawSubjectPublicKeyInfo, c.DNSNames, c.IPAddresses, c.URIs, c.EmailAddresses, c.ExtKeyUsage}
	}
	assert.Equal(t, kept(old), kept(pair.Cert))
	assert.WithinDuration(t, time.Now().Add(430*renewDay), pair.Cert.NotAfter, time.Hour)
	change, err = pki.Renew(t.Context(), s, ca, "leaf", opts)
	require.NoError(t, err)
	assert.Equal(t, store.Unchanged, change.Action)

	data, err := pki.RenewalCSR(pair)
	require.NoError(t, err)
	csr, err := pki.ParseCSR(data)
	require.NoError(t, err)
	requested := []any{csr.RawSubject, csr.RawSubjectPublicKeyInfo, csr.DNSNames, csr.IPAddresses, csr.URIs, csr.EmailAddresses}
	assert.Equal(t, kept(old)[:6], requested)
}

func TestDue(t *testing.T) {
	ca, next, short := renewCA(t, 0), renewCA(t, 0), renewCA(t, 10*renewDay)
	issue := func(ca *pki.CA) *pki.Pair {
		pair, err := ca.Issue(pki.Request{CommonName: "a", Usage: pki.ClientAuth, KeyType: pki.ECDSAP256})
		require.NoError(t, err)
		return pair
	}
	pair := issue(ca)
	oldStart, err := ca.Issue(pki.Request{CommonName: "a", Usage: pki.ClientAuth, Key: pair.Key, NotBefore: ca.Cert.NotBefore, Now: renewAfter(3000 * renewDay)})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		ca   *pki.CA
		pair *pki.Pair
		opts pki.RenewOptions
		want string
	}{
		"over a third left":             {ca, pair, pki.RenewOptions{Now: renewAfter(240 * renewDay)}, ""},
		"under a third left":            {ca, pair, pki.RenewOptions{Now: renewAfter(245 * renewDay)}, "was to expire"},
		"the caller's margin":           {ca, pair, pki.RenewOptions{Before: renewDay, Now: renewAfter(360 * renewDay)}, ""},
		"forced":                        {ca, pair, pki.RenewOptions{Force: true}, "asked for"},
		"new, with its old CA's start":  {ca, oldStart, pki.RenewOptions{Now: renewAfter(3001 * renewDay)}, ""},
		"ending with its CA":            {short, issue(short), pki.RenewOptions{}, ""},
		"another CA's":                  {next, pair, pki.RenewOptions{}, "another CA"},
		"another key's":                 {ca, &pki.Pair{Cert: pair.Cert, Key: next.Signer}, pki.RenewOptions{}, "did not match"},
		"a bundle whose old CA signs":   {&pki.CA{Cert: ca.Cert, Others: next.Bundle(), Signer: ca.Signer}, pair, pki.RenewOptions{}, ""},
		"a bundle whose new CA signs":   {&pki.CA{Cert: next.Cert, Others: ca.Bundle(), Signer: next.Signer}, pair, pki.RenewOptions{}, "no longer signs"},
		"a bundle with no key to go by": {&pki.CA{Cert: next.Cert, Others: ca.Bundle()}, pair, pki.RenewOptions{}, ""},
	} {
		reason := c.ca.Due(c.pair, c.opts)
		assert.Contains(t, reason, c.want, name)
		assert.Equal(t, c.want == "", reason == "", "%s: %s", name, reason)
	}
}

// renewNoCertificate dies before it writes a certificate.
type renewNoCertificate struct{ store.Store }

func (s renewNoCertificate) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if name == "leaf.crt" {
		return errors.New("killed")
	}
	return s.Store.Write(ctx, name, data, mode)
}

func TestRenewAfterAKill(t *testing.T) {
	ca, ctx := renewCA(t, 0), t.Context()
	s, old := renewStore(t, ca)
	_, err := pki.Renew(ctx, renewNoCertificate{s}, ca, "leaf", pki.RenewOptions{Force: true})
	require.ErrorContains(t, err, "killed")
	_, err = pki.LoadPair(ctx, s, "leaf")
	require.NoError(t, err, "with the key kept, the two always match")

	_, err = pki.Renew(ctx, renewNoCertificate{s}, ca, "leaf", pki.RenewOptions{Force: true, NewKey: true})
	require.ErrorContains(t, err, "killed")
	_, err = pki.Renew(ctx, s, ca, "leaf", pki.RenewOptions{})
	require.NoError(t, err)
	pair, err := pki.LoadPair(ctx, s, "leaf")
	require.NoError(t, err)
	assert.NotEqual(t, old.RawSubjectPublicKeyInfo, pair.Cert.RawSubjectPublicKeyInfo)
	assert.Len(t, pair.Cert.RawSubjectPublicKeyInfo, len(old.RawSubjectPublicKeyInfo), "the key is of the same type")
}

// interrupted cancels its caller at the first write. If it hangs, no write ends by itself.
type interrupted struct {
	store.Store
	cancel func()
	hangs  bool
}

func (s interrupted) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if s.cancel(); s.hangs {
		<-ctx.Done()
	}
	return s.Store.Write(ctx, name, data, mode)
}

func TestAnInterruptedRenewalEndsSoonWithAWholePair(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ca, start := renewCA(t, 0), time.Now()
			s, _ := renewStore(t, ca)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			_, err := pki.Renew(ctx, interrupted{s, cancel, hangs}, ca, "leaf", pki.RenewOptions{Force: true, NewKey: true})
			assert.Equal(t, hangs, errors.Is(err, context.Canceled), "%v", err)
			assert.Less(t, time.Since(start), time.Second)
			_, err = pki.LoadPair(t.Context(), s, "leaf")
			assert.NoError(t, err)
		})
	}
}

func TestRenewRefuses(t *testing.T) {
	ca, ctx, force := renewCA(t, 0), t.Context(), pki.RenewOptions{Force: true, NewKey: true}
	s, old := renewStore(t, ca)
	_, err := pki.Renew(ctx, s, &pki.CA{Cert: ca.Cert}, "leaf", force)
	assert.ErrorIs(t, err, pki.ErrExternalCA)
	_, err = pki.Renew(ctx, s, ca, "leaf", pki.RenewOptions{Now: renewAfter(4000 * renewDay)})
	assert.ErrorIs(t, err, pki.ErrExpired)
	_, err = pki.Renew(ctx, s, ca, "other", force)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = ca.Reissue(&pki.Pair{Cert: ca.Cert}, force)
	assert.ErrorIs(t, err, pki.ErrInvalid)
	pair, err := pki.LoadPair(ctx, s, "leaf")
	require.NoError(t, err)
	assert.True(t, old.Equal(pair.Cert))
}

func TestAnExtendedCAKeepsItsPinAndItsLeaves(t *testing.T) {
	ca := renewCA(t, renewDay)
	_, leaf := renewStore(t, ca)
	later := renewAfter(2 * renewDay)
	require.ErrorIs(t, ca.Check(&pki.Pair{Cert: leaf}, pki.Request{Now: later}), pki.ErrExpired)
	extended, err := ca.Extended(pki.RenewOptions{Now: later})
	require.NoError(t, err)
	assert.Equal(t, ca.Pins(), extended.Pins())
	assert.NoError(t, extended.Check(&pki.Pair{Cert: leaf}, pki.Request{Now: later}))
	renewed, err := extended.Reissue(&pki.Pair{Cert: leaf}, pki.RenewOptions{})
	require.NoError(t, err)
	assert.NoError(t, ca.Check(renewed, pki.Request{}), "a peer with the old certificate takes the new leaves")

	same, err := extended.Extended(pki.RenewOptions{Validity: renewDay})
	require.NoError(t, err)
	assert.Equal(t, extended.Cert.NotAfter, same.Cert.NotAfter, "it is never shortened")
	intermediate, err := pki.NewCA(pki.CAOptions{Name: "below", Parent: ca, KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	for _, ca := range []*pki.CA{intermediate, {Cert: ca.Cert}} {
		_, err = ca.Extended(pki.RenewOptions{})
		assert.ErrorIs(t, err, pki.ErrExternalCA)
	}
}

func ExampleRenew() {
	ctx, s := context.Background(), new(store.Memory)
	set, _ := pki.ClusterSet(pki.ClusterOptions{KeyType: pki.ECDSAP256})
	_, _ = pki.Ensure(ctx, s, set.Only(pki.FrontProxyClient))
	ca, _ := pki.LoadCA(ctx, s, pki.FrontProxyCA)

	for _, months := range []int{7, 9} {
		then := func() time.Time { return time.Now().AddDate(0, months, 0) }
		change, err := pki.Renew(ctx, s, ca, pki.FrontProxyClient, pki.RenewOptions{Now: then})
		fmt.Println(months, change.Action, err)
	}
	// Output:
	// 7 unchanged <nil>
	// 9 updated <nil>
}

func BenchmarkRenew(b *testing.B) {
	ca := renewCA(b, 0)
	s, _ := renewStore(b, ca)
	for b.Loop() {
		_, err := pki.Renew(b.Context(), s, ca, "leaf", pki.RenewOptions{Force: true})
		require.NoError(b, err)
	}
}
