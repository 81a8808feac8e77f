package certshare_test

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/internal/secrettest"
)

func TestKeyNeverPrintsOrLogs(t *testing.T) {
	const raw = "thirty-two bytes, all printable!"
	key, err := certshare.ParseKey(hex.EncodeToString([]byte(raw)))
	require.NoError(t, err)
	printed := strings.ToLower(secrettest.Printed(key))
	assert.NotContains(t, printed, raw)
	assert.NotContains(t, printed, key.Reveal())
}

func TestMistypedKeysAreRefusedWithoutBeingQuoted(t *testing.T) {
	good := certshare.GenerateKey().Reveal()
	for _, mistyped := range []string{"", good[:32], good[:63], good + "00", good[:63] + "g", "[hidden]"} {
		_, err := certshare.ParseKey(mistyped)
		require.ErrorIs(t, err, certshare.ErrInvalid)
		assert.NotContains(t, err.Error(), good[:16])
	}
	_, err := certshare.Seal(certshare.Key{}, []byte("content"))
	assert.ErrorIs(t, err, certshare.ErrInvalid)
}

func TestRoundTripInKubeadmsFormat(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	fill := func(n int) []byte {
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(random.UintN(256))
		}
		return data
	}
	for range 200 {
		raw, content := fill(32), fill(1+random.IntN(3000))
		var key certshare.Key
		require.NoError(t, key.UnmarshalText([]byte("\ufeff "+strings.ToUpper(hex.EncodeToString(raw))+"\r\n")))
		require.Equal(t, hex.EncodeToString(raw), key.Reveal())

		block, err := aes.NewCipher(raw)
		require.NoError(t, err)
		gcm, err := cipher.NewGCM(block)
		require.NoError(t, err)
		ours, err := certshare.Seal(key, content)
		require.NoError(t, err)
		opened, err := gcm.Open(nil, ours[:12], ours[12:], nil)
		require.NoError(t, err)
		require.Equal(t, content, opened)

		nonce := fill(12)
		opened, err = certshare.Open(key, gcm.Seal(nonce, nonce, content, nil))
		require.NoError(t, err)
		require.Equal(t, content, opened)

		_, err = certshare.Open(key, ours[:1+random.IntN(len(ours)-1)])
		require.ErrorIs(t, err, certshare.ErrWrongKey)
	}
}

func FuzzParseKeyAndOpen(f *testing.F) {
	f.Add(strings.Repeat("Ab", 32), []byte("short"))
	f.Fuzz(func(t *testing.T, s string, sealed []byte) {
		key, err := certshare.ParseKey(s)
		if err != nil {
			return
		}
		again, err := certshare.ParseKey(key.Reveal())
		require.NoError(t, err)
		require.Equal(t, key, again)
		content, _ := certshare.Open(key, sealed)
		require.Empty(t, content)
	})
}
