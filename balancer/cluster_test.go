package balancer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func TestEnsureNamesKeepsAllElse(t *testing.T) {
	ctx, certs, ca := t.Context(), &store.Memory{}, newFixture(t).ca
	_, err := ca.Save(ctx, certs, pki.ClusterCA)
	require.NoError(t, err)
	old, err := ca.Issue(pki.Request{CommonName: "kube-apiserver", Names: []string{"*.example.com", "127.0.0.1"},
		Usage: pki.ServerAuth, KeyType: pki.ECDSAP256, Validity: 48 * time.Hour})
	require.NoError(t, err)
	key, err := pki.EncodeKey(old.Key)
	require.NoError(t, err)
	require.NoError(t, certs.Write(ctx, "apiserver.key", key, store.Private))
	require.NoError(t, certs.Write(ctx, "apiserver.crt", pki.EncodeCertificates(old.Cert), store.Public))

	external := store.NewOverlay(certs)
	require.NoError(t, external.Remove(ctx, "ca.key"))
	_, err = balancer.EnsureNames(ctx, external)
	require.ErrorIs(t, err, pki.ErrExternalCA)

	for _, want := range []string{"apiserver.crt updated: it lacked localhost, ::1", "apiserver.crt unchanged"} {
		change, err := balancer.EnsureNames(ctx, certs)
		require.NoError(t, err)
		assert.Equal(t, want, change.String())
	}
	pair, err := pki.LoadPair(ctx, certs, pki.APIServer)
	require.NoError(t, err)
	assert.ElementsMatch(t, append(balancer.Names(), "*.example.com"), pki.Names(pair.Cert))
	assert.WithinDuration(t, old.Cert.NotAfter, pair.Cert.NotAfter, time.Minute)
}

func TestWithARealAPIServer(t *testing.T) {
	ctx := t.Context()
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	_, err := upsert.Objects(ctx, cluster.Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "one"}})
	require.NoError(t, err)
	identity, err := kubeconfig.ForClient(cluster.Endpoint, cluster.CA, kubeconfig.Kubelet("one"), kubeconfig.Options{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	config, err := identity.REST()
	require.NoError(t, err)
	ports, err := clustertest.FreePorts(1)
	require.NoError(t, err)
	b, err := balancer.Start(ctx, balancer.Options{Config: config, Port: ports[0]})
	require.NoError(t, err)
	defer b.Close()

	identity, err = balancer.Point(identity, ports[0])
	require.NoError(t, err)
	pointed, err := identity.REST()
	require.NoError(t, err)
	kubelet, err := kubernetes.NewForConfig(pointed)
	require.NoError(t, err)

	t.Run("a node marks itself through its balancer", func(t *testing.T) {
		left, err := balancer.Unmarked(ctx, cluster.Client, 0)
		require.NoError(t, err)
		assert.Equal(t, []string{"one"}, left)
		_, err = balancer.Mark(ctx, kubelet, "one", 0)
		require.NoError(t, err)
		left, err = balancer.Unmarked(ctx, cluster.Client, 0)
		require.NoError(t, err)
		assert.Empty(t, left)
	})

	t.Run("RBAC lets a node read the slice", func(t *testing.T) {
		_, err := controlplane.Advertised(ctx, kubelet)
		assert.True(t, apierrors.IsForbidden(err), err)
		_, err = upsert.Objects(ctx, cluster.Client, balancer.RBAC()...)
		require.NoError(t, err)
		assert.Eventually(t, func() bool {
			_, err := controlplane.Advertised(ctx, kubelet)
			return err == nil
		}, patience, 50*time.Millisecond)
	})

	t.Run("kube-proxy is pointed once, and again after it was set back", func(t *testing.T) {
		_, err := balancer.PointKubeProxy(ctx, cluster.Client, 0)
		assert.True(t, apierrors.IsNotFound(err), err)
		for range 2 {
			_, err = addon.EnsureKubeProxy(ctx, cluster.Client, addon.Options{Endpoint: cluster.Endpoint})
			require.NoError(t, err)
			for _, changed := range []int{2, 0} {
				pointed, err := balancer.KubeProxyPointed(ctx, cluster.Client, 0)
				require.NoError(t, err)
				assert.Equal(t, changed == 0, pointed)
				changes, err := balancer.PointKubeProxy(ctx, cluster.Client, 0)
				require.NoError(t, err)
				assert.Len(t, changes.Changed(), changed)
			}
		}
		data, generated, err := componentconfig.Download(ctx, cluster.Client, addon.KubeProxyName, addon.KubeProxyKubeconfigKey)
		require.NoError(t, err)
		assert.True(t, generated)
		assert.Contains(t, string(data), "tokenFile: /var/run/secrets/")
	})
}
