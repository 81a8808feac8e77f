package staticpod_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/staticpod"
)

func TestContainerIsTheComponentsEvenBehindASidecar(t *testing.T) {
	opts := options()
	opts.Patches = []staticpod.Patch{{
		Target: staticpod.Scheduler, Data: []byte(`spec: {containers: [{name: sidecar, image: example.com/sidecar}]}`),
	}}
	for _, c := range staticpod.Components() {
		container, err := staticpod.Container(opts, c)
		require.NoError(t, err)
		flags, err := staticpod.Flags(opts, c)
		require.NoError(t, err)
		assert.Equal(t, append([]string{string(c)}, flags.Strings()...), container.Command)
	}
	_, err := staticpod.Container(opts, "kubelet")
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
}
