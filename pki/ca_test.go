package pki_test

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"io/fs"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func TestCertificatesWorkOnAMachineWhoseClockIsBehind(t *testing.T) {
	ca := newCA("root", nil)
	pair := must(ca.Issue(client("alice")))
	assert.NoError(t, ca.Check(pair, pki.Request{Now: later(-time.Minute)}))
	assert.ErrorIs(t, ca.Check(pair, pki.Request{Now: later(-time.Hour)}), pki.ErrNotYetValid)
}

func TestLifetimesFollowTheInjectedClock(t *testing.T) {
	start := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	req := client("alice")
	req.Now = func() time.Time { return start }
	ca := must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256, Now: req.Now}))
	leaf := must(ca.Issue(req)).Cert
	assert.Equal(t, start.Add(87600*time.Hour), ca.Cert.NotAfter)
	assert.Equal(t, start.Add(8760*time.Hour), leaf.NotAfter)
	assert.Equal(t, start.Add(-5*time.Minute), leaf.NotBefore)
	_, err := ca.Issue(client("too late"))
	assert.ErrorIs(t, err, pki.ErrExpired)
}

func TestNothingOutlivesItsCA(t *testing.T) {
	root := must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256, Validity: time.Hour}))
	lower := newCA("lower", root)
	assert.Equal(t, root.Cert.NotAfter, lower.Cert.NotAfter)
	assert.Equal(t, root.Cert.NotAfter, must(lower.Issue(client("alice"))).Cert.NotAfter)
}

func TestAnIntermediateHandsOutTheChainToTheRoot(t *testing.T) {
	root := newCA("Example Root CA", nil)
	middle := newCA("middle", root)
	lower := newCA("lower", middle)
	pair := must(lower.Issue(client("alice")))
	assert.Equal(t, []*x509.Certificate{lower.Cert, middle.Cert}, pair.Chain)
	assert.NoError(t, root.Check(pair, client("alice")))
	assert.ErrorIs(t, root.Check(&pki.Pair{Cert: pair.Cert}, client("alice")), pki.ErrUntrusted)
	assert.Empty(t, must(root.Issue(client("bob"))).Chain)
}

func TestCheckSaysWhatDiffers(t *testing.T) {
	ca := newCA("root", nil)
	req := client("alice")
	req.Groups, req.Names = []string{"b", "a"}, []string{"*.example.com", "2001:db8::1"}
	pair := must(ca.Issue(req))
	assert.NoError(t, ca.Check(pair, pki.Request{
		CommonName: "alice", Groups: []string{"a", "b"}, Names: []string{" API.example.com.", "*.EXAMPLE.com", "[2001:db8:0::01]"},
	}))
	for want, req := range map[string]pki.Request{
		`common name was "alice"`: {CommonName: "bob"},
		"groups were":             {CommonName: "alice", Groups: []string{"a"}},
		"server authentication":   {Usage: pki.ServerAuth | pki.ClientAuth},
		"names example.com, *.a.example.com were missing": {Names: []string{"example.com", "*.a.example.com"}},
	} {
		err := ca.Check(pair, req)
		assert.ErrorIs(t, err, pki.ErrDrifted)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, newCA("root", nil).Check(pair, req), pki.ErrUntrusted)
	assert.ErrorIs(t, ca.Check(&pki.Pair{Cert: pair.Cert, Key: newKey()}, req), pki.ErrKeyMismatch)
}

func TestBadRequestsAreRefused(t *testing.T) {
	ca := newCA("root", nil)
	for _, spoil := range []func(*pki.Request){
		func(r *pki.Request) { r.CommonName = "" },
		func(r *pki.Request) { r.Usage = 0 },
		func(r *pki.Request) { r.Validity = -time.Hour },
		func(r *pki.Request) { r.KeyType = "DSA" },
		func(r *pki.Request) { r.NotBefore = time.Now().AddDate(2, 0, 0) },
		func(r *pki.Request) { r.Names = []string{"two words"} },
		func(r *pki.Request) { r.Names = []string{"a.*.example.com"} },
		func(r *pki.Request) { r.Names = []string{"*.192.0.2.1"} },
		func(r *pki.Request) { r.Names = []string{"api.example.com:6443"} },
	} {
		req := client("alice")
		spoil(&req)
		_, err := ca.Issue(req)
		assert.ErrorIs(t, err, pki.ErrInvalid, req)
	}
}

func TestACAWithNameConstraintsRefusesWhatPeersWould(t *testing.T) {
	key := newKey()
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), IsCA: true, BasicConstraintsValid: true, PermittedDNSDomains: []string{"example.com"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "narrow"
	ca := &pki.CA{Cert: must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), Signer: key}
	req := client("alice")
	req.Names = []string{"kubernetes.default"}
	_, err := ca.Issue(req)
	assert.ErrorContains(t, err, "kubernetes.default")
}

func TestCSRsAreSignedWithTheirOwnOrAGivenSubject(t *testing.T) {
	ca := newCA("root", nil)
	req := pki.Request{CommonName: "alice", Groups: []string{"ops"}, Names: []string{"a.example.com", "::1"}, Key: newKey()}
	csr := must(pki.ParseCSR(must(pki.NewCSR(req))))
	assert.NoError(t, ca.Check(&pki.Pair{Cert: must(ca.Sign(csr, pki.Request{Usage: pki.ServerAuth})), Key: req.Key}, req))

	renamed := must(ca.Sign(csr, client("bob")))
	assert.Equal(t, "CN=bob", renamed.Subject.String())
	assert.Empty(t, pki.Names(renamed))

	csr.Signature[10]++
	_, err := ca.Sign(csr, client("bob"))
	assert.ErrorIs(t, err, pki.ErrInvalid)
	_, err = pki.NewCSR(client("no key"))
	assert.ErrorIs(t, err, pki.ErrInvalid)
}

func TestSaveIsRepeatableAndNeverReplacesACA(t *testing.T) {
	ctx, s, ca := t.Context(), new(store.Memory), newCA("lower", newCA("root", nil))
	assert.Len(t, must(ca.Save(ctx, s, "ca")).Changed(), 2)
	assert.Empty(t, must(ca.Save(ctx, s, "ca")).Changed())
	_, err := newCA("lower", nil).Save(ctx, s, "ca")
	assert.ErrorIs(t, err, fs.ErrExist)
	assert.Equal(t, ca.Bundle(), must(pki.LoadCA(ctx, s, "ca")).Bundle())
}

func TestLoadingKeepsAbsentAndBrokenApart(t *testing.T) {
	ctx, s := t.Context(), filled(t)
	_, err := pki.LoadCA(ctx, s, "other")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = pki.LoadCA(ctx, s, pki.APIServer)
	assert.ErrorContains(t, err, "is not a CA")
	write(t, s, "apiserver.key", read(t, s, "sa.key"))
	_, err = pki.LoadPair(ctx, s, pki.APIServer)
	assert.ErrorIs(t, err, pki.ErrKeyMismatch)
}

func TestKeysNeverPrint(t *testing.T) {
	ca := newCA("root", nil)
	key := ca.Signer
	printed := secrettest.Printed(ca) + secrettest.Printed(*ca) + secrettest.Printed(pki.Pair{Cert: ca.Cert, Key: key}) +
		secrettest.Printed(pki.Request{Key: key}) + secrettest.Printed(pki.CAOptions{Signer: key}) +
		secrettest.Printed(clusterSet().WithSigner(pki.ClusterCA, key))
	secret := new(big.Int).SetBytes(must(key.(*ecdsa.PrivateKey).Bytes()))
	for _, form := range []string{secret.String(), secret.Text(16), fmt.Sprint(uint(secret.Bits()[0])), fmt.Sprintf("%x", uint(secret.Bits()[0]))} {
		require.NotContains(t, printed, form)
	}
}

func TestACAAndItsRenewalShareOnePin(t *testing.T) {
	old, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	renewed, err := pki.NewCA(pki.CAOptions{Signer: old.Signer})
	require.NoError(t, err)
	renewed.Others = old.Bundle()
	assert.Equal(t, old.Pins(), renewed.Pins())
}
