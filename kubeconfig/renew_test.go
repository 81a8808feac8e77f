package kubeconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

type renewToken struct{}

func (renewToken) Reveal() string { return "abcdef.0123456789abcdef" }

func TestRenew(t *testing.T) {
	ctx, s := t.Context(), new(store.Memory)
	old, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	next, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	admin, err := kubeconfig.ForClient(endpoint.MustParse("api.example"), old, kubeconfig.Admin, kubeconfig.Options{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	pair, err := admin.Pair()
	require.NoError(t, err)
	key, err := pki.EncodeKey(pair.Key)
	require.NoError(t, err)
	cert := pki.EncodeCertificates(pair.Cert)
	save := func(config *kubeconfig.Config) {
		data, err := config.Marshal()
		require.NoError(t, err)
		for name, data := range map[string][]byte{"etc/a.conf": data, "etc/a.crt": cert, "etc/a.key": key, "var/both.pem": append(cert[:len(cert):len(cert)], key...)} {
			require.NoError(t, s.Write(ctx, name, data, store.Private))
		}
	}
	renew := func(t *testing.T, ca *pki.CA, opts pki.RenewOptions) *kubeconfig.Config {
		for _, want := range []store.Action{store.Updated, store.Unchanged} {
			change, err := kubeconfig.Renew(ctx, s, ca, "etc/a.conf", opts)
			require.NoError(t, err)
			require.Equal(t, want, change.Action)
		}
		config, err := kubeconfig.Load(ctx, s, "etc/a.conf")
		require.NoError(t, err)
		require.NoError(t, config.Check(ca))
		trusted, err := config.CA()
		require.NoError(t, err)
		assert.Equal(t, ca.Bundle(), trusted)
		return config
	}

	for name, config := range map[string]*kubeconfig.Config{
		"embedded": admin, "in two files": admin.WithCertificatePaths("a.crt", "a.key"), "in one file": admin.WithCertificatePaths("/var/both.pem", "/var/both.pem"),
	} {
		t.Run("follows a new CA, with the pair "+name, func(t *testing.T) {
			save(config)
			renewed := renew(t, next, pki.RenewOptions{NewKey: true})
			assert.Equal(t, config.CertificatePath(), renewed.CertificatePath())
			certs, err := renewed.Certificates()
			require.NoError(t, err)
			assert.Equal(t, pair.Cert.RawSubject, certs[0].RawSubject)
			assert.NotEqual(t, pair.Cert.RawSubjectPublicKeyInfo, certs[0].RawSubjectPublicKeyInfo)
		})
	}
	t.Run("takes a bundle and keeps a good certificate", func(t *testing.T) {
		save(admin)
		certs, err := renew(t, &pki.CA{Cert: old.Cert, Others: next.Bundle()}, pki.RenewOptions{}).Certificates()
		require.NoError(t, err)
		assert.True(t, pair.Cert.Equal(certs[0]))
	})
	t.Run("keeps a token", func(t *testing.T) {
		save(admin.WithToken(renewToken{}))
		config := renew(t, next, pki.RenewOptions{Force: true})
		assert.Equal(t, renewToken{}.Reveal(), config.Raw().AuthInfos[kubeconfig.Admin.Name].Token)
	})
	t.Run("leaves another cluster's context alone", func(t *testing.T) {
		raw := admin.Raw()
		raw.Clusters["second"] = &clientcmdapi.Cluster{Server: "https://second.example"}
		config, err := kubeconfig.FromRaw(raw)
		require.NoError(t, err)
		save(config)
		_, err = kubeconfig.Renew(ctx, s, next, "etc/a.conf", pki.RenewOptions{})
		assert.ErrorIs(t, err, kubeconfig.ErrOtherContext)
	})
}
