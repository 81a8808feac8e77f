package secretstore_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/store"
)

// assertClusterAPIReads checks all that Cluster API needs of a kubeconfig to use it and to renew it.
func (sp *space) assertClusterAPIReads(cluster string) {
	sp.t.Helper()
	config := must(clientcmd.Load(sp.get(cluster + "-kubeconfig").Data["value"]))
	require.Equal(sp.t, []string{cluster}, slices.Collect(maps.Keys(config.Clusters)))
	assert.Equal(sp.t, "https://192.0.2.10:6443", config.Clusters[cluster].Server)
	require.NoError(sp.t, clientcmd.Validate(*config))
	assert.Equal(sp.t, cluster, config.Contexts[config.CurrentContext].Cluster)
	for _, user := range config.AuthInfos {
		assert.NotEmpty(sp.t, must(pki.ParseCertificates(user.ClientCertificateData)))
	}
}

// withDefaultName returns a tenant "blue" whose admin.conf names its cluster "kubernetes".
func withDefaultName(t *testing.T) (*space, *kubeconfig.Config) {
	sp := newSpace(t)
	quick.mustReconcile(t, sp.open(secretstore.ClusterAPI("blue")))
	old := must(kubeconfig.Parse(sp.get("blue-kubeconfig").Data["value"])).WithClusterName("kubernetes")
	sp.edit("blue-kubeconfig", func(secret *corev1.Secret) { secret.Data["value"] = must(old.Marshal()) })
	return sp, old
}

func TestClusterAPIFindsTheClusterUnderItsName(t *testing.T) {
	sp := newSpace(t)
	s := sp.open(secretstore.ClusterAPI("blue-green"))
	quick.mustReconcile(t, s)
	sp.assertClusterAPIReads("blue-green")
	assert.Equal(t, "kubernetes", must(kubeconfig.Load(t.Context(), s, kubeconfig.SuperAdminFile)).ClusterName())

	s = sp.open(secretstore.OneSecret("red-kubeconfig"))
	quick.mustReconcile(t, s)
	assert.Equal(t, "kubernetes", must(kubeconfig.Load(t.Context(), s, kubeconfig.AdminFile)).ClusterName())
}

func TestAClusterWithTheDefaultNameIsRenamedOnce(t *testing.T) {
	ctx, layout := t.Context(), secretstore.ClusterAPI("blue")
	for name, mend := range map[string]func(*testing.T, store.Store, []byte){
		"by Ensure": func(t *testing.T, s store.Store, _ []byte) {
			changed := quick.mustReconcile(t, s).Changed()
			require.Len(t, changed, 1)
			assert.Equal(t, `the cluster was named "kubernetes", not "blue"`, changed[0].Reason)
		},
		"by Renew": func(t *testing.T, s store.Store, _ []byte) {
			change := must(kubeconfig.Renew(ctx, s, must(pki.LoadCA(ctx, s, pki.ClusterCA)), kubeconfig.AdminFile, pki.RenewOptions{}))
			assert.Equal(t, store.Updated, change.Action)
		},
		"by any write": func(t *testing.T, s store.Store, old []byte) {
			require.NoError(t, store.Sub(s, ".").Write(ctx, kubeconfig.AdminFile, old, store.Private))
		},
	} {
		t.Run(name, func(t *testing.T) {
			sp, old := withDefaultName(t)
			mend(t, sp.open(layout), must(old.Marshal()))
			sp.assertClusterAPIReads("blue")
			renamed := must(kubeconfig.Load(ctx, sp.open(layout), kubeconfig.AdminFile)).Raw()
			assert.Equal(t, old.Raw().AuthInfos, renamed.AuthInfos)
			assert.Equal(t, old.Raw().CurrentContext, renamed.CurrentContext)

			cached := sp.open(layout, sp.snapshot().options())
			requests, _ := sp.calls(func() { assert.Empty(t, quick.mustReconcile(t, cached).Changed()) })
			assert.Empty(t, requests)
		})
	}
}

func TestAnImmutableKubeconfigKeepsItsName(t *testing.T) {
	sp, _ := withDefaultName(t)
	sp.edit("blue-kubeconfig", func(secret *corev1.Secret) { secret.Immutable = new(true) })
	assert.Empty(t, quick.mustReconcile(t, sp.open(secretstore.ClusterAPI("blue"))).Changed())
}
