package dryrun

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADiffLeavesUnchangedLinesAsContext(t *testing.T) {
	verbatim := func(_ *redactor, data []byte) string { return string(data) }
	assert.Equal(t, "@@ -1,2 +1,3 @@\n - --secure-port=1\n+- --service-account-issuer=b\n - --service-account-issuer=a\n", diff(
		[]byte("- --secure-port=1\n- --service-account-issuer=a\n"),
		[]byte("- --secure-port=1\n- --service-account-issuer=b\n- --service-account-issuer=a\n"), verbatim))
}

func TestLineEditsTurnOneTextIntoTheOther(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		var b strings.Builder
		for range random.IntN(200) {
			b.WriteByte("ab\n"[random.IntN(3)])
		}
		return b.String()
	}
	for range 500 {
		before, after := text(), text()
		got, err := udiff.Apply(before, lineEdits(before, after))
		require.NoError(t, err)
		require.Equal(t, after, got)
	}
}
