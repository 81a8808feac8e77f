package restart_test

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestAStoppedControllerManagerGivesUpItsOwnLeaseOnly(t *testing.T) {
	n := newNode(t)
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	identity, err := kubeconfig.ForClient(c.Endpoint, c.CA, kubeconfig.ControllerManager, kubeconfig.Options{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	data, err := identity.Marshal()
	require.NoError(t, err)
	n.put(path.Join(kubeconfig.DefaultDir, kubeconfig.ControllerManagerFile), string(data))
	config, err := identity.REST()
	require.NoError(t, err)
	n.client, err = kubernetes.NewForConfig(config)
	require.NoError(t, err)

	leases := n.client.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: string(staticpod.ControllerManager)}}, metav1.CreateOptions{})
	require.NoError(t, err)
	for holder, want := range map[string]string{"node_1234": "", "node2_1234": "node2_1234"} {
		lease.Spec.HolderIdentity = &holder
		_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.NoError(t, n.run(settling(staticpod.ControllerManager)))
		lease, err = leases.Get(t.Context(), lease.Name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, want, *lease.Spec.HolderIdentity)
	}
}
