package kubeconfig_test

import (
	"context"
	"io/fs"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// placed is a.conf, with its certificate and key embedded or in files.
type placed struct {
	*store.Memory
	ca   *pki.CA
	pair *pki.Pair
}

func place(t *testing.T, certPath, keyPath string) placed {
	ca := must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256}))
	admin := must(kubeconfig.ForClient(endpoint.MustParse("api.example"), ca, kubeconfig.Admin, kubeconfig.Options{KeyType: pki.ECDSAP256}))
	raw := admin.Raw()
	user := raw.AuthInfos[kubeconfig.Admin.Name]
	files := map[string][]byte{
		"a.crt": user.ClientCertificateData, "a.key": slices.Concat([]byte("# by hand\n"), user.ClientKeyData),
		"a.pem": slices.Concat(user.ClientCertificateData, user.ClientKeyData),
	}
	if certPath != "" {
		user.ClientCertificate, user.ClientCertificateData = certPath, nil
	}
	if keyPath != "" {
		user.ClientKey, user.ClientKeyData = keyPath, nil
	}
	files["a.conf"] = must(must(kubeconfig.FromRaw(raw)).Marshal())
	p := placed{new(store.Memory), ca, must(admin.Pair())}
	for name, data := range files {
		require.NoError(t, p.Write(t.Context(), name, data, store.Private))
	}
	return p
}

func (p placed) load(t *testing.T) *kubeconfig.Config {
	config := must(kubeconfig.Load(t.Context(), p, "a.conf"))
	require.NoError(t, config.Check(p.ca))
	return config
}

// cancelling interrupts its caller after each write.
type cancelling struct {
	store.Store
	cancel func()
}

func (s cancelling) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	defer s.cancel()
	return s.Store.Write(ctx, name, data, mode)
}

func TestRenewKeepsEachHalfWhereItLiesDespiteAnInterrupt(t *testing.T) {
	for name, paths := range map[string][2]string{
		"two files": {"a.crt", "a.key"}, "the key in a file": {"", "a.key"}, "the certificate in a file": {"a.crt", ""},
		"one file spelt two ways": {"./a.pem", "a.pem"}, "one file with and without a slash": {"a.pem", "/a.pem"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, newKey := range []bool{false, true} {
				p := place(t, paths[0], paths[1])
				keyFile := must(p.Read(t.Context(), "a.key"))
				ctx, cancel := context.WithCancel(t.Context())
				_, err := kubeconfig.Renew(ctx, cancelling{p, cancel}, p.ca, "a.conf", pki.RenewOptions{Force: true, NewKey: newKey})
				require.NoError(t, err)

				config := p.load(t)
				user, renewed := config.Raw().AuthInfos[kubeconfig.Admin.Name], must(config.Pair())
				named := [2]string{user.ClientCertificate, user.ClientKey}
				assert.Equal(t, paths, named)
				assert.False(t, renewed.Cert.Equal(p.pair.Cert))
				assert.Equal(t, newKey, pki.PinOf(renewed.Cert) != pki.PinOf(p.pair.Cert))
				if !newKey {
					assert.Equal(t, keyFile, must(p.Read(t.Context(), "a.key")))
				}
			}
		})
	}
}

func TestInstallDoesNotReplaceAGoodPairWithABadOne(t *testing.T) {
	p, other := place(t, "", ""), place(t, "", "")
	before, rekeyed := p.Files(), must(p.ca.Reissue(p.pair, pki.RenewOptions{NewKey: true}))
	for pair, want := range map[*pki.Pair]error{
		other.pair: pki.ErrUntrusted,
		{Cert: rekeyed.Cert, Key: other.pair.Key}: pki.ErrKeyMismatch,
		{Cert: rekeyed.Cert}:                      pki.ErrKeyMismatch,
	} {
		_, err := kubeconfig.Install(t.Context(), p, p.ca, "a.conf", pair)
		require.ErrorIs(t, err, want)
		assert.Equal(t, before, p.Files())
	}
}

func TestInstallTakesACertificateForTheKeyThatIsThere(t *testing.T) {
	p := place(t, "", "")
	signed := must(p.ca.Reissue(&pki.Pair{Cert: p.pair.Cert}, pki.RenewOptions{}))
	for _, want := range []store.Action{store.Updated, store.Unchanged} {
		assert.Equal(t, want, must(kubeconfig.Install(t.Context(), p, p.ca, "a.conf", signed)).Action)
	}
	assert.True(t, signed.Cert.Equal(must(p.load(t).Pair()).Cert))
}

func TestInstallMendsAKeyThatDoesNotMatch(t *testing.T) {
	p := place(t, "a.crt", "a.key")
	require.NoError(t, p.Write(t.Context(), "a.key", must(pki.EncodeKey(must(pki.GenerateKey(pki.ECDSAP256)))), store.Private))
	assert.Equal(t, store.Updated, must(kubeconfig.Install(t.Context(), p, p.ca, "a.conf", p.pair)).Action)
	p.load(t)
}
