package discovery_test

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const patience, tick = 3 * time.Minute, 100 * time.Millisecond

func published(t require.TestingT, client kubernetes.Interface) map[string]string {
	info, err := client.CoreV1().ConfigMaps(discovery.Namespace).Get(context.Background(), discovery.ConfigMapName, metav1.GetOptions{})
	require.NoError(t, err)
	return info.Data
}

// With no controller manager in sight, every signature here is ours.
func TestPublishSignsForLiveSigningTokensOnly(t *testing.T) {
	ctx, client, ca := t.Context(), fake.NewClientset(), newCA(t)
	for _, opts := range []token.Options{
		{Token: sample},
		{Token: token.Generate(), Usages: []token.Usage{token.Authentication}},
		{Token: token.Generate(), Expires: time.Now().Add(-time.Hour)},
	} {
		secret, err := token.ToSecret(opts)
		require.NoError(t, err)
		require.NoError(t, client.Tracker().Add(secret))
	}
	publish := func(want ...string) *discovery.Cluster {
		_, err := discovery.Publish(ctx, client, somewhere, ca.Bundle())
		require.NoError(t, err)
		data := published(t, client)
		assert.Equal(t, want, slices.Sorted(maps.Keys(data)))
		cluster, _ := discovery.Verify(&corev1.ConfigMap{Data: data}, sample, discovery.Options{Pins: ca.Pins()})
		return cluster
	}
	assert.NotNil(t, publish("jws-kubeconfig-abcdef", "kubeconfig"))
	ca = newCA(t)
	assert.NotNil(t, publish("jws-kubeconfig-abcdef", "kubeconfig"), "signed anew")

	invite, err := discovery.Invite(ctx, client, token.Options{})
	require.NoError(t, err)
	_, err = discovery.Verify(&corev1.ConfigMap{Data: published(t, client)}, invite.Token, discovery.Options{Pins: invite.Pins})
	require.NoError(t, err)

	_, err = token.Delete(ctx, client, sample.ID())
	require.NoError(t, err)
	publish("jws-kubeconfig-"+invite.Token.ID(), "kubeconfig")
}

type realCluster struct{ *clustertest.Cluster }

func TestRealCluster(t *testing.T) {
	c := realCluster{clustertest.New(t, clustertest.Options{
		Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer, staticpod.ControllerManager},
	})}
	t.Run("AFailedInviteLeavesNoTokenAndFetchWaitsForPublishing", c.beforePublishing)
	t.Run("PublishingAgainChangesNothing", c.republish)
	t.Run("AnInvitationLeadsToAWorkingKubeconfig", c.invitation)
	t.Run("FaultsAndRacesDuplicateNothing", c.faults)
	t.Run("FiveHundredJoinersDiscoverAtOnce", c.crowd)
	t.Run("ADiscoveryFileIsCheckedAgainstTheCluster", c.file)
	t.Run("TheControllerManagersSignatureEqualsOurs", c.sameSignature)
}

func (c realCluster) publish(t *testing.T) store.Changes {
	changes, err := discovery.Publish(t.Context(), c.Client, c.Endpoint, c.CA.Bundle())
	require.NoError(t, err)
	return changes.Changed()
}

func (c realCluster) tokens(t *testing.T) int {
	infos, err := token.List(t.Context(), c.Client)
	require.NoError(t, err)
	return len(infos)
}

func (c realCluster) beforePublishing(t *testing.T) {
	_, err := discovery.Invite(t.Context(), c.Client, token.Options{})
	require.ErrorIs(t, err, discovery.ErrNotPublished)
	_, err = discovery.Invite(t.Context(), c.Client, token.Options{Usages: []token.Usage{token.Signing}})
	require.ErrorIs(t, err, token.ErrInvalid)
	assert.Zero(t, c.tokens(t))

	_, err = token.Create(t.Context(), c.Client, token.Options{Token: sample})
	require.NoError(t, err)
	var once sync.Once
	_, err = discovery.Fetch(t.Context(), c.Endpoint, sample, discovery.Options{Pins: c.CA.Pins(), OnWait: func(reason error) {
		once.Do(func() {
			assert.ErrorIs(t, reason, discovery.ErrNotPublished)
			assert.Len(t, c.publish(t), 3)
		})
	}})
	require.NoError(t, err)
}

func (c realCluster) republish(t *testing.T) {
	// A controller manager that has not seen a token yet takes its signature away.
	require.Eventually(t, func() bool { return len(c.publish(t)) == 0 }, patience, tick)

	respelled := "# as another program spells it\n" + published(t, c.Client)["kubeconfig"]
	_, _, err := upsert.Edit(t.Context(), c.Client.CoreV1().ConfigMaps(discovery.Namespace), discovery.ConfigMapName, func(info *corev1.ConfigMap) error {
		info.Data = signed(respelled).Data
		return nil
	})
	require.NoError(t, err)
	c.publish(t)
	assert.Equal(t, respelled, published(t, c.Client)["kubeconfig"])
}

func assertUser(t *testing.T, want string, cluster *discovery.Cluster) {
	config, err := cluster.Kubeconfig.REST()
	require.NoError(t, err)
	reviews := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews()
	assert.EventuallyWithT(t, func(collect *assert.CollectT) {
		review, err := reviews.Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		require.NoError(collect, err)
		assert.Equal(collect, want, review.Status.UserInfo.Username)
	}, patience, tick)
}

func (c realCluster) invitation(t *testing.T) {
	c.publish(t)
	invite, err := discovery.Invite(t.Context(), c.Client, token.Options{TTL: time.Hour})
	require.NoError(t, err)
	again, err := discovery.Invite(t.Context(), c.Client, token.Options{Token: invite.Token})
	require.NoError(t, err)
	assert.Equal(t, invite, again)
	cluster, err := discovery.Fetch(t.Context(), invite.Endpoint, invite.Token, discovery.Options{Pins: invite.Pins})
	require.NoError(t, err)
	assertUser(t, invite.Token.User(), cluster)
}

func (c realCluster) faults(t *testing.T) {
	c.publish(t)
	before := c.tokens(t)
	var faults faultytest.Faults
	faults.Add(
		faultytest.Rule{Method: http.MethodGet, Times: 2, Fault: faultytest.Refuse()},
		faultytest.Rule{Method: http.MethodGet, Times: 1, Fault: faultytest.Status(http.StatusTooManyRequests, 1)},
		faultytest.Rule{Method: http.MethodPost, Times: 3, Fault: faultytest.LoseReply()},
		faultytest.Rule{Method: http.MethodPut, Times: 3, Fault: faultytest.LoseReply()},
	)
	client := kubernetes.NewForConfigOrDie(faults.Wrap(c.RESTConfig()))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			invite, err := discovery.Invite(t.Context(), client, token.Options{})
			assert.NoError(t, err)
			_, err = discovery.Publish(t.Context(), client, c.Endpoint, c.CA.Bundle())
			assert.NoError(t, err)
			_, err = discovery.Fetch(t.Context(), invite.Endpoint, invite.Token, discovery.Options{Pins: invite.Pins})
			assert.NoError(t, err)
		})
	}
	group.Wait()
	assert.Equal(t, before+8, c.tokens(t))
}

func (c realCluster) crowd(t *testing.T) {
	c.publish(t)
	invite, err := discovery.Invite(t.Context(), c.Client, token.Options{})
	require.NoError(t, err)
	var group sync.WaitGroup
	for range 500 {
		group.Go(func() {
			_, err := discovery.Fetch(t.Context(), invite.Endpoint, invite.Token, discovery.Options{Pins: invite.Pins})
			assert.NoError(t, err)
		})
	}
	group.Wait()
}

func (c realCluster) file(t *testing.T) {
	c.publish(t)
	cluster, err := discovery.FromFile(t.Context(), store.Dir("/"), c.Kubeconfig, discovery.FileOptions{})
	require.NoError(t, err)
	assertUser(t, kubeconfig.SuperAdmin.Name, cluster)
}

func (c realCluster) sameSignature(t *testing.T) {
	c.publish(t)
	info, err := token.Create(t.Context(), c.Client, token.Options{})
	require.NoError(t, err)
	key := discovery.SignaturePrefix + info.Token.ID()
	require.EventuallyWithT(t, func(collect *assert.CollectT) { assert.Contains(collect, published(collect, c.Client), key) }, patience, tick)
	data := published(t, c.Client)
	assert.Equal(t, data[key], discovery.Sign(data["kubeconfig"], info.Token))
	change, err := discovery.AddSignature(t.Context(), c.Client, info.Token)
	require.NoError(t, err)
	assert.Equal(t, store.Unchanged, change.Action)
}
