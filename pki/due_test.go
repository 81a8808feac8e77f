package pki_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func renewing(before, after time.Duration) pki.ClusterOptions {
	opts := options()
	opts.Validity, opts.RenewBefore, opts.Now = 10*time.Hour, before, later(after)
	return opts
}

func TestEnsureRenewsOnlyIfAsked(t *testing.T) {
	s := new(store.Memory)
	assert.Zero(t, ensure(t, s, must(pki.ClusterSet(renewing(0, 0)))).Due())
	assert.Empty(t, ensure(t, s, must(pki.ClusterSet(renewing(0, 9*time.Hour)))))
	renewed := ensure(t, s, must(pki.ClusterSet(renewing(2*time.Hour, 9*time.Hour))))
	require.Len(t, renewed, 7)
	assert.Contains(t, renewed[0].Reason, "was to expire")
	assert.WithinDuration(t, time.Now().Add(17*time.Hour), renewed.Due(), time.Minute)
}

func TestRenewingWithoutEndIsRefused(t *testing.T) {
	for _, before := range []time.Duration{-time.Hour, 10 * time.Hour, 11 * time.Hour} {
		_, err := pki.ClusterSet(renewing(before, 0))
		assert.ErrorIs(t, err, pki.ErrInvalid)
	}
}

func TestAnExternalCAsLeavesAreDueAtTheirEnd(t *testing.T) {
	s := new(store.Memory)
	ensure(t, s, must(pki.ClusterSet(renewing(0, 0))))
	remove(t, s, "ca.key")
	changes := must(pki.Ensure(t.Context(), s, must(pki.ClusterSet(renewing(2*time.Hour, 9*time.Hour))).Only(pki.APIServer)))
	assert.Empty(t, changes.Changed())
	assert.Equal(t, cert(t, s, pki.APIServer).NotAfter, changes.Due())
}

func TestACAInASignerIsSavedAndLoadedWithoutItsKey(t *testing.T) {
	s, signer := new(store.Memory), sealed{newKey()}
	saved := must(must(pki.NewCA(pki.CAOptions{Signer: signer})).Save(t.Context(), s, pki.ClusterCA))
	assert.Equal(t, "ca.crt created", saved.String())
	set := clusterSet().WithSigner(pki.ClusterCA, signer)
	assert.False(t, must(set.LoadCA(t.Context(), s, pki.ClusterCA)).External())
	_, err := set.LoadCA(t.Context(), s, pki.APIServer)
	assert.ErrorIs(t, err, pki.ErrInvalid)
}
