package rotation_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

func TestOnARealServer(t *testing.T) {
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	ctx, client, key := t.Context(), c.Client, certshare.GenerateKey()
	var state rotation.State

	t.Run("of rotations that begin together, one does", func(t *testing.T) {
		var group sync.WaitGroup
		for range 4 {
			s, keys := begin(t, rotation.ClusterCA, c.CA, key)
			group.Go(func() {
				if _, err := rotation.Start(ctx, client, s, keys, key); err != nil {
					assert.ErrorIs(t, err, rotation.ErrUnderWay)
				}
			})
		}
		group.Wait()
		var err error
		state, err = rotation.Read(ctx, client, rotation.ClusterCA)
		require.NoError(t, err)
		secrets, err := client.CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, secrets.Items, 1)
		assert.NotContains(t, string(secrets.Items[0].Data["new.key"]), "KEY")
		_, err = rotation.OpenKeys(ctx, client, state, certshare.GenerateKey())
		assert.ErrorIs(t, err, rotation.ErrWrongKey)
		keys, err := rotation.OpenKeys(ctx, client, state, key)
		require.NoError(t, err)
		assert.True(t, state.New.Owns(keys.New))
	})

	t.Run("each kind of workload is restarted once, and only the add-ons unasked", func(t *testing.T) {
		labels, create := map[string]string{"app": "any"}, metav1.CreateOptions{}
		selector := &metav1.LabelSelector{MatchLabels: labels}
		template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "any"}}}}
		named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "kube-system", Name: name} }
		_, err := upsert.Objects(ctx, client, &corev1.ServiceAccount{ObjectMeta: named("default")})
		require.NoError(t, err)
		withPod := func(kind string) func(metav1.Object, error) {
			return func(owner metav1.Object, err error) {
				require.NoError(t, err)
				pod := &corev1.Pod{ObjectMeta: named(owner.GetName()), Spec: template.Spec}
				pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: kind})}
				_, err = client.CoreV1().Pods("kube-system").Create(ctx, pod, create)
				require.NoError(t, err)
			}
		}
		apps := client.AppsV1()
		withPod("DaemonSet")(apps.DaemonSets("kube-system").Create(ctx, &appsv1.DaemonSet{ObjectMeta: named("kube-proxy"), Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}, create))
		withPod("DaemonSet")(apps.DaemonSets("kube-system").Create(ctx, &appsv1.DaemonSet{ObjectMeta: named("on-delete"), Spec: appsv1.DaemonSetSpec{
			Selector: selector, Template: template, UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
		}}, create))
		withPod("StatefulSet")(apps.StatefulSets("kube-system").Create(ctx, &appsv1.StatefulSet{ObjectMeta: named("database"), Spec: appsv1.StatefulSetSpec{Selector: selector, Template: template}}, create))
		withPod("ReplicaSet")(apps.ReplicaSets("kube-system").Create(ctx, &appsv1.ReplicaSet{ObjectMeta: named("orphan"), Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template}}, create))
		_, err = rotation.Acknowledge(ctx, client, state, "cp", endpoint.MustParse("192.0.2.1").Host())
		require.NoError(t, err)

		proceed := func(opts rotation.Options) (restarted, passing []string) {
			progress, err := rotation.Proceed(ctx, client, state, opts)
			require.NoError(t, err)
			require.Len(t, progress.Waiting, 4)
			for _, change := range progress.Changes {
				if change.Reason == "restarted" {
					restarted = append(restarted, change.Name)
				}
			}
			for _, obstacle := range progress.Waiting {
				if obstacle.Passing {
					passing = append(passing, obstacle.Name)
				}
			}
			return restarted, passing
		}
		restarted, _ := proceed(rotation.Options{})
		assert.Equal(t, []string{"DaemonSet kube-system/kube-proxy"}, restarted)
		restarted, passing := proceed(rotation.Options{RestartPods: true})
		assert.Equal(t, []string{"StatefulSet kube-system/database"}, restarted)
		assert.Equal(t, []string{"Pod kube-system/database", "Pod kube-system/kube-proxy"}, passing)
	})

	t.Run("a caller that is behind changes nothing", func(t *testing.T) {
		abandoned, _, err := rotation.Edit(ctx, client, state, (*rotation.State).Abandon)
		require.NoError(t, err)
		change, err := rotation.Acknowledge(ctx, client, state, "late", endpoint.MustParse("192.0.2.2").Host())
		require.NoError(t, err)
		progress, err := rotation.Proceed(ctx, client, state, rotation.Options{})
		require.NoError(t, err)
		assert.Empty(t, append(progress.Changes, change).Changed())
		assert.Equal(t, abandoned.Step(), progress.State.Step())
	})
}
