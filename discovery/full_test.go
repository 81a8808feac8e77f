package discovery_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

func TestTheLastSignatureThatFitsWorksAndTheNextIsRefusedWithARemedy(t *testing.T) {
	// A controller manager would remove these signatures, which have no tokens.
	c, ctx := realCluster{clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})}, t.Context()
	c.publish(t)
	content := published(t, c.Client)[discovery.KubeconfigKey]
	tokens := make([]token.Token, (corev1.MaxSecretSize-len(content))/len(discovery.Sign(content, sample))-1)
	for i := range tokens {
		tokens[i] = token.MustParse(fmt.Sprintf("%06d.0123456789abcdef", i))
	}
	objects, err := discovery.Objects(c.Endpoint, c.CA.Bundle(), tokens...)
	require.NoError(t, err)
	_, err = upsert.Objects(ctx, c.Client, objects...)
	require.NoError(t, err)

	last, err := discovery.Invite(ctx, c.Client, token.Options{})
	require.NoError(t, err)
	_, err = discovery.Fetch(ctx, last.Endpoint, last.Token, discovery.Options{Pins: last.Pins})
	require.NoError(t, err)
	_, err = discovery.Invite(ctx, c.Client, token.Options{})
	require.ErrorIs(t, err, discovery.ErrFull)
	require.Equal(t, 1, c.tokens(t))
}
