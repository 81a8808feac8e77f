package etcd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/etcd"
)

func TestHandOverMovesTheLeadOnlyFromALeaderWithAnHeir(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	client := c.connect(etcd.Options{})
	awaitHealth(t, client, allWell)
	require.NoError(t, client.HandOver(t.Context(), c.first.peerURL))

	second := c.newNode()
	require.NoError(t, c.join(client, second))
	awaitHealth(t, client, allWell)
	for range 2 {
		require.NoError(t, client.HandOver(t.Context(), c.first.peerURL))
		assert.True(t, stateOf(awaitHealth(t, client, allWell), second).Leader)
	}
}
