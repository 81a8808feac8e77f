package diagnose_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/diagnose"
)

func TestScrubTellsAFieldsPathFromAToken(t *testing.T) {
	const path = "InitConfiguration.nodeRegistration.name: must be text"
	for text, want := range map[string]string{
		path:                          path,
		"a%20abcdef.0123456789abcdef": "a%20abcdef.<hidden>",
		`a\nABCDEF.0123456789ABCDEF`:  `a\nABCDEF.<hidden>`,
		"a Abcdef.0123456789abcDEF":   "a Abcdef.<hidden>",
	} {
		assert.Equal(t, want, diagnose.Scrub(text))
	}
}
