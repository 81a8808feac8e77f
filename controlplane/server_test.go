package controlplane_test

import (
	"context"
	"fmt"
	"net"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// The one real server also stands for a foreign one that has no Node, at a second address.
func TestInspectLearnsWhatARealServerAccepts(t *testing.T) {
	const signer, accepted, unknown = "https://signer.example.com", "https://accepted.example.com", "https://unknown.example.com"
	ctx := t.Context()
	c := clustertest.New(t, clustertest.Options{
		Components: []staticpod.Component{staticpod.APIServer},
		Args: map[staticpod.Component][]staticpod.Arg{staticpod.APIServer: append(
			controlplane.Settings{Issuers: []string{signer, accepted}}.IssuerArgs(), staticpod.Arg{Name: "endpoint-reconciler-type", Value: "none"})},
	})
	root, manifests := store.NewOverlay(store.Dir("/")), path.Join(c.Dir, "inspected")
	admin, err := root.Read(ctx, c.Kubeconfig)
	require.NoError(t, err)
	require.NoError(t, root.Write(ctx, path.Join(c.Dir, kubeconfig.AdminFile), admin, store.Private))
	_, err = staticpod.Ensure(ctx, store.Sub(root, manifests), c.Pods...)
	require.NoError(t, err)
	_, err = staticpod.SetFlags(ctx, store.Sub(root, manifests), staticpod.APIServer, controlplane.Settings{Issuers: []string{unknown, accepted}}.IssuerArgs()...)
	require.NoError(t, err)

	_, err = upsert.Objects(ctx, c.Client, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "default"}})
	require.NoError(t, err)
	_, err = c.Client.DiscoveryV1().EndpointSlices("default").Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.2"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	for name, labels := range map[string]map[string]string{"down": {kubelet.ControlPlaneLabel: ""}, "worker": nil} {
		_, err = c.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	survey, err := controlplane.Inspect(ctx, root, controlplane.Options{
		KubernetesDir: c.Dir, ManifestsDir: manifests,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, c.Endpoint.String())
		},
	})
	require.NoError(t, err)
	assert.Empty(t, survey.Local.Unknown())
	assert.Equal(t, pki.PinsOf(c.CA.Cert), survey.Local.CA)
	require.Len(t, survey.Others, 2)
	down, foreign := survey.Others[0], survey.Others[1]
	assert.Equal(t, "down", down.Name)
	require.Error(t, down.Err)
	require.NoError(t, foreign.Err)
	assert.Equal(t, []string{signer, accepted}, foreign.Issuers)
	assert.ElementsMatch(t, []string{signer, accepted}, foreign.Audiences)
	assert.Equal(t, []pki.Pin{survey.Local.SigningKey}, foreign.Keys)
	assert.Contains(t, fmt.Sprint(survey.Differences()), "signs tokens as "+unknown+", which 192.0.2.2 refuses")

	require.NoError(t, survey.Serves(ctx, foreign, foreign.Settings))
	require.ErrorContains(t, survey.Serves(ctx, foreign, foreign.SigningAs(accepted)), "it signs as "+signer)
	require.ErrorIs(t, survey.Accepts(ctx, foreign, survey.Local.Settings), controlplane.ErrRefused)
	require.ErrorContains(t, survey.Accepts(ctx, foreign, controlplane.Settings{Issuers: []string{signer}, Audiences: []string{signer, "api"}}), "for api")

	assert.ElementsMatch(t, []string{unknown, accepted, signer}, survey.Union(ctx).Issuers)
	survey.Others[1].Audiences = []string{signer, "forged"}
	assert.NotContains(t, survey.Union(ctx).AcceptedAudiences(), "forged", "a mirror pod's word is not enough")
}
