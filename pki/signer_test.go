package pki_test

import (
	"crypto/ed25519"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func TestACAInASignerIsSavedAndLoadedWithoutItsKey(t *testing.T) {
	s, signer := new(store.Memory), sealed{newKey()}
	saved := must(must(pki.NewCA(pki.CAOptions{Signer: signer})).Save(t.Context(), s, pki.ClusterCA))
	assert.Equal(t, "ca.crt created", saved.String())
	set := clusterSet().WithSigner(pki.ClusterCA, signer)
	assert.False(t, must(set.LoadCA(t.Context(), s, pki.ClusterCA)).External())
	_, err := set.LoadCA(t.Context(), s, pki.APIServer)
	assert.ErrorIs(t, err, pki.ErrInvalid)
}

func TestAMissingSignerIsNotReplacedByAStoredKey(t *testing.T) {
	assert.ErrorIs(t, refused(t, new(store.Memory), clusterSet().WithSigner(pki.ClusterCA, nil)), pki.ErrInvalid)
}

func TestAMisnamedSignerDoesNotMakeTheCAExternal(t *testing.T) {
	s, signer := new(store.Memory), sealed{newKey()}
	ensure(t, s, clusterSet().WithSigner(pki.ClusterCA, signer))
	_, err := clusterSet().WithSigner("ca.key", signer).LoadCA(t.Context(), s, pki.ClusterCA)
	assert.ErrorIs(t, err, pki.ErrInvalid)
}

func TestSaveDoesNotDropAKeyThatItCannotEncode(t *testing.T) {
	s, key := new(store.Memory), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	_, err := must(pki.NewCA(pki.CAOptions{Signer: key})).Save(t.Context(), s, pki.ClusterCA)
	assert.ErrorIs(t, err, pki.ErrInvalid)
	assert.Empty(t, s.Files())
}
