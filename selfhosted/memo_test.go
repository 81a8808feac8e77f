package selfhosted_test

import (
	"crypto"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/store"
)

func TestAMemoMissesNoChange(t *testing.T) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	for want, disturb := range map[string]func(store.Store, *selfhosted.CertificateOptions) error{
		"etcd/peer.crt created": func(s store.Store, _ *selfhosted.CertificateOptions) error {
			return s.Remove(t.Context(), "etcd/peer.crt")
		},
		"apiserver.crt updated: the file was unreadable": func(s store.Store, _ *selfhosted.CertificateOptions) error {
			return s.Write(t.Context(), "apiserver.crt", []byte("torn"), store.Public)
		},
		"name a.example.com was missing": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.APIServerNames = []string{"a.example.com"}
			return nil
		},
		"admin.conf updated": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Now = in(250 * 24 * time.Hour)
			return nil
		},
		"was not valid until": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Now = in(-time.Hour)
			return nil
		},
		"ca.crt": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Signers = map[string]crypto.Signer{pki.ClusterCA: key}
			return nil
		},
	} {
		memo, opts := selfhosted.NewMemo(1), options()
		secrets := filled(t, nil, opts)
		plain, err := selfhosted.EnsureCredentials(t.Context(), secrets, opts)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(pki.DefaultValidity*2/3), plain.Due(), time.Hour)
		for range 2 {
			changes, err := memo.EnsureCredentials(t.Context(), secrets, opts)
			require.NoError(t, err)
			require.Equal(t, plain, changes)
		}
		require.NoError(t, disturb(secrets, &opts.Certificates))
		if changes, err := memo.EnsureCredentials(t.Context(), secrets, opts); err != nil {
			assert.ErrorContains(t, err, want)
		} else {
			assert.Contains(t, changes.Changed().String(), want)
		}
	}
}
