package dryrun

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func verbatim(_ *redactor, data []byte) string { return string(data) }

func TestADiffLeavesUnchangedLinesAsContext(t *testing.T) {
	assert.Equal(t, "@@ -1,2 +1,3 @@\n - --secure-port=1\n+- --service-account-issuer=b\n - --service-account-issuer=a\n", diff(
		[]byte("- --secure-port=1\n- --service-account-issuer=a\n"),
		[]byte("- --secure-port=1\n- --service-account-issuer=b\n- --service-account-issuer=a\n"), verbatim))
}

func TestLaterHunksHaveTheRightLineNumbers(t *testing.T) {
	var before strings.Builder
	for line := 1; line <= 40; line++ {
		fmt.Fprintf(&before, "line %d.\n", line)
	}
	after := strings.NewReplacer("line 1.", "a", "line 5.", "b", "line 30.", "c").Replace(before.String())
	assert.Contains(t, diff([]byte(before.String()), []byte(after), verbatim), "@@ -27,7 +27,7 @@")
}
