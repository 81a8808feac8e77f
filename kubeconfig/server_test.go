package kubeconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestARealAPIServerKnowsEachUser(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	for _, file := range allFiles {
		// Issuing from an intermediate shows that the chain is sent too.
		lower := must(pki.NewCA(pki.CAOptions{Name: "users", Parent: cluster.CA, KeyType: pki.ECDSAP256}))
		for _, ca := range []*pki.CA{cluster.CA, lower} {
			cfg := must(kubeconfig.Parse(must(must(kubeconfig.ForClient(cluster.Endpoint, ca, file.User, quick)).Marshal())))
			client := must(kubernetes.NewForConfig(must(cfg.REST())))
			review, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, file.User.Name, review.Status.UserInfo.Username)
			assert.Subset(t, review.Status.UserInfo.Groups, file.User.Groups)
		}
	}
}
