package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestAMachineFindsTheClusterWithTheInvitation(t *testing.T) {
	ctx, cluster := t.Context(), clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	_, err := discovery.Publish(ctx, cluster.Client, cluster.Endpoint, cluster.CA.Bundle())
	require.NoError(t, err)

	invitation, err := invite(ctx, cluster.Kubeconfig, time.Hour)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Hour), invitation.Expires, time.Minute)
	assert.Equal(t, cluster.CA.Pins(), invitation.Pins)
	_, err = discovery.Fetch(ctx, invitation.Endpoint, invitation.Token, discovery.Options{Pins: invitation.Pins})
	require.NoError(t, err)
}
