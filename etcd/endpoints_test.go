package etcd_test

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestEndpointsComeFromMirrorPodsAndPassOverBrokenOnes(t *testing.T) {
	t.Parallel()
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	for node, annotation := range map[string]string{
		"a": "as rendered",
		"b": "https://192.0.2.2:2379, https://[2001:DB8:0::1]:2379",
		"c": "",
		"d": "http://192.0.2.4:2379,https://a b",
	} {
		pods, err := staticpod.Build(staticpod.Options{NodeName: node, Address: netip.MustParseAddr("2001:db8::1")}, staticpod.Etcd)
		require.NoError(t, err)
		pod := pods[0]
		pod.Name, pod.Spec.NodeName = "etcd-"+node, node
		pod.Annotations["kubernetes.io/config.mirror"] = node
		if node != "a" {
			pod.Annotations[staticpod.EtcdClientURLsAnnotation] = annotation
		}
		_, err = cluster.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	urls, err := etcd.Endpoints(t.Context(), cluster.Client)
	require.NoError(t, err)
	require.Equal(t, []string{"https://192.0.2.2:2379", "https://[2001:db8::1]:2379"}, urls)
}

func TestEndpointsWaitsForTheFirstMirrorPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := etcd.Endpoints(t.Context(), fake.NewClientset())
		require.ErrorIs(t, err, etcd.ErrNoEndpoints)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
