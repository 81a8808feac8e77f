package pki_test

import (
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/pki"
)

// The public half is sound, so a comparison with the certificate would pass.
func TestALeafKeyWithADamagedPrivateHalfIsRefused(t *testing.T) {
	s := filled(t)
	block, _ := pem.Decode(must(pki.EncodeKey(must(pki.GenerateKey(pki.RSA2048)))))
	write(t, s, "apiserver.key", pem.EncodeToMemory(block))
	ensure(t, s, clusterSet())

	block.Bytes[len(block.Bytes)-1] ^= 1
	write(t, s, "apiserver.key", pem.EncodeToMemory(block))
	assert.ErrorIs(t, refused(t, s, clusterSet()), pki.ErrInvalid)
}
