package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func TestTheAPIServerKnowsTheUser(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	data, err := issue(t.Context(), cluster.PKI, cluster.Endpoint.String(), kubeconfig.User{Name: "alice", Groups: []string{"developers"}}, time.Hour)
	require.NoError(t, err)

	config, err := clientcmd.RESTConfigFromKubeConfig(data)
	require.NoError(t, err)
	reviews := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Equal(t, "alice", review.Status.UserInfo.Username)
	assert.ElementsMatch(t, []string{"developers", "system:authenticated"}, review.Status.UserInfo.Groups)
}

func TestTheKubeconfigLivesNoLongerThanWasAsked(t *testing.T) {
	ctx, certs := t.Context(), new(store.Memory)
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	_, err = ca.Save(ctx, certs, pki.ClusterCA)
	require.NoError(t, err)

	data, err := issue(ctx, certs, "api.example.com", kubeconfig.User{Name: "alice"}, time.Hour)
	require.NoError(t, err)
	config, err := kubeconfig.Parse(data)
	require.NoError(t, err)
	pair, err := config.Pair()
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Hour), pair.Cert.NotAfter, time.Minute)

	_, err = issue(ctx, certs, "api.example.com", kubeconfig.User{Name: "alice"}, 0)
	require.ErrorContains(t, err, "above zero")
	_, err = issue(ctx, certs, "api.example.com", kubeconfig.User{Name: "alice", Groups: []string{"--validity", "1h"}}, 24*time.Hour)
	require.ErrorContains(t, err, "flags go before")
}
