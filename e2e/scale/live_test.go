//go:build linux

package scale_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/upsert"
)

// deploy gives each of some workers a Deployment with one pod.
func (f *fleet) deploy(b *testing.B, from, to int) {
	meta := func(i int, owner string) metav1.ObjectMeta {
		meta := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("app-", i), CreationTimestamp: f.proxy.CreationTimestamp}
		if owner != "" {
			meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: owner, Name: meta.Name, UID: "owner", Controller: new(true)}}
		}
		return meta
	}
	template := corev1.PodTemplateSpec{Spec: f.proxy.Spec}
	f.store(b, "deployments", from, to, func(i int) upsert.Object {
		return &appsv1.Deployment{ObjectMeta: meta(i, ""), Spec: appsv1.DeploymentSpec{Template: template}}
	})
	f.store(b, "replicasets", from, to, func(i int) upsert.Object {
		return &appsv1.ReplicaSet{ObjectMeta: meta(i, "Deployment"), Spec: appsv1.ReplicaSetSpec{Template: template}}
	})
	f.store(b, "pods", from, to, func(i int) upsert.Object { return &corev1.Pod{ObjectMeta: meta(i, "ReplicaSet"), Spec: template.Spec} })
}

// BenchmarkLive times what a control plane looks at during a rotation of the CA, and before an upgrade.
func BenchmarkLive(b *testing.B) {
	f, ctx, key := newFleet(b), b.Context(), certshare.GenerateKey()
	host := f.node(b).host()
	must(kubelet.Upload(ctx, f.Client, must(kubelet.NewConfig(kubelet.ConfigOptions{}))))
	old := rotation.AnchorOf(f.CA.Cert)
	next, nextKey, err := rotation.Successor(old, 0)
	require.NoError(b, err)
	state, unbegun := must(rotation.Begin(rotation.ClusterCA, old, next, key)), must(rotation.Begin(rotation.ClusterCA, old, next, key))
	metav1.SetMetaDataAnnotation(&f.worker.ObjectMeta, rotation.StepAnnotation, state.Step())
	must(rotation.Start(ctx, f.Client, state, rotation.Keys{Old: f.CA.Signer, New: nextKey}, key))
	must(rotation.Acknowledge(ctx, f.Client, state, controlPlaneName, f.Endpoint.Host()))

	atSizes(b, f.world, []int{5, 500, 5000}, func(s *series) {
		f.deploy(b, len(f.requests), s.size)
		f.grow(b, s.size)
		s.library("rotation-nodes", func(b *testing.B) {
			require.Len(b, unbegun.Waiting(must(rotation.TakeCensus(b.Context(), f.Client))), s.size+1)
		})
		s.library("rotation-pods", func(b *testing.B) {
			require.Len(b, must(rotation.Proceed(b.Context(), f.Client, state, rotation.Options{})).Waiting, 2*s.size)
		})
		s.library("upgrade-plan", func(b *testing.B) {
			moves := must(upgrade.Preview(b.Context(), &kubeadmconfig.Config{}, host)).Moves
			require.Len(b, moves[len(moves)-1].Nodes, s.size+1)
		})
	})
}
