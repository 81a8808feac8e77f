package pki_test

import (
	"slices"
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

		ca := newCA("ca", nil)
		_, err = ca.Reissue(must(ca.Issue(client("a"))), pki.RenewOptions{Validity: 10 * time.Hour, Before: before})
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

func TestACertificateWithAChainFollowsANewCA(t *testing.T) {
	old, next := newCA("intermediate", newCA("root", nil)), newCA("next", nil)
	pair := must(old.Issue(client("a")))
	require.NotEmpty(t, pair.Chain)
	assert.Empty(t, (&pki.CA{Cert: old.Cert, Others: slices.Concat(old.Others, next.Bundle()), Signer: old.Signer}).Due(pair, pki.RenewOptions{}))

	both := &pki.CA{Cert: next.Cert, Others: old.Bundle(), Signer: next.Signer}
	assert.Contains(t, both.Due(pair, pki.RenewOptions{}), "no longer signs")
	assert.Empty(t, both.Due(must(both.Reissue(pair, pki.RenewOptions{})), pki.RenewOptions{}))
	assert.Empty(t, both.Due(must(newCA("below", next).Issue(client("a"))), pki.RenewOptions{}))
}
