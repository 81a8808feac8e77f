package selfhosted_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/selfhosted"
)

func TestClusterAPIsLayoutNamesTheClusterWhateverTheOptionsSay(t *testing.T) {
	// Package tenant passes on kubeadm's default, "kubernetes".
	for _, name := range []string{"", "kubernetes", "harbour"} {
		opts := options()
		opts.Components.ClusterName = name
		secrets := filled(t, nil, opts)
		admin, err := kubeconfig.Load(t.Context(), secrets, kubeconfig.AdminFile)
		require.NoError(t, err)
		assert.Equal(t, "blue", admin.ClusterName())
		changes, err := selfhosted.EnsureCredentials(t.Context(), secrets, opts)
		require.NoError(t, err)
		assert.Empty(t, changes.Changed())
	}
}
