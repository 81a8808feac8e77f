package kubeadmconfig_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

func TestStoredConfiguration(t *testing.T) {
	server := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	ctx, client := t.Context(), server.Client
	configMaps := client.CoreV1().ConfigMaps(kubeadmconfig.Namespace)
	cluster := ready(t, sample(t, "init")).Cluster
	put := func(text string) {
		live := must(configMaps.Get(ctx, kubeadmconfig.ConfigMapName, metav1.GetOptions{}))
		live.Data = map[string]string{kubeadmconfig.ConfigMapKey: text, "other": "kept"}
		must(configMaps.Update(ctx, live, metav1.UpdateOptions{}))
	}
	stored := func() map[string]string {
		return must(configMaps.Get(ctx, kubeadmconfig.ConfigMapName, metav1.GetOptions{})).Data
	}

	t.Run("a cluster with none says so, and takes one through an outage", func(t *testing.T) {
		_, err := kubeadmconfig.Download(ctx, client)
		require.ErrorIs(t, err, kubeadmconfig.ErrNotUploaded)

		var faults faultytest.Faults
		flaky := must(kubernetes.NewForConfig(faults.Wrap(server.RESTConfig())))
		faults.Add(faultytest.Rule{Method: http.MethodPost, Path: "configmaps", Times: 1, Fault: faultytest.LoseReply()})
		changes := must(kubeadmconfig.Upload(ctx, flaky, cluster))
		assert.Len(t, changes.Changed(), 3)
		assert.Equal(t, store.Created, changes[0].Action)

		faults.Add(faultytest.Rule{Method: http.MethodGet, Times: 2, Fault: faultytest.Status(http.StatusInternalServerError, 0)})
		assert.Equal(t, marshal(t, cluster), marshal(t, must(kubeadmconfig.Download(ctx, flaky))))
		assert.Empty(t, must(kubeadmconfig.Upload(ctx, client, cluster)).Changed())
	})

	t.Run("joiners and nodes can read it, and others cannot", func(t *testing.T) {
		downloadAs := func(group string) error {
			config := server.RESTConfig()
			config.Impersonate = rest.ImpersonationConfig{UserName: "someone", Groups: []string{group}}
			_, err := kubeadmconfig.Download(ctx, must(kubernetes.NewForConfig(config)))
			return err
		}
		for _, group := range []string{token.DefaultGroup, token.NodesGroup} {
			require.Eventually(t, func() bool { return downloadAs(group) == nil }, time.Minute, 20*time.Millisecond)
		}
		assert.True(t, apierrors.IsForbidden(downloadAs("others")))
	})

	t.Run("unknown fields survive an upload", func(t *testing.T) {
		put(v4("Cluster", "kubernetesVersion: v1.34.3", "later: {a: [1]}", "dns: {flavour: mint}",
			"scheduler: {extraArgs: [{name: a, value: '1'}, {name: b, value: '2', merge: append}]}"))
		viewed := must(kubeadmconfig.Download(ctx, client))
		assert.Equal(t, []string{
			"ClusterConfiguration.dns.flavour", "ClusterConfiguration.later", "ClusterConfiguration.scheduler.extraArgs.b.merge",
		}, viewed.UnknownFields())
		assertHolds(t, marshal(t, viewed.DeepCopy()), "flavour: mint", "later:", "merge: append")
		assert.Empty(t, must(kubeadmconfig.Upload(ctx, client, viewed)).Changed(), "it means the same")

		fromFile := parse(t, v4("Cluster", "kubernetesVersion: v1.34.4", "scheduler: {extraArgs: [{name: b, value: '3'}]}")).Cluster
		assert.Len(t, must(kubeadmconfig.Upload(ctx, client, fromFile)).Changed(), 1)
		assertHolds(t, stored()[kubeadmconfig.ConfigMapKey], "v1.34.4", "flavour: mint", "later:", "- merge: append\n    name: b\n    value: \"3\"")
		assert.Equal(t, "kept", stored()["other"])
	})

	t.Run("v1beta3 is read, and replaced by v1beta4", func(t *testing.T) {
		put(v3("Cluster", "kubernetesVersion: v1.31.4", "apiServer: {timeoutForControlPlane: 4m0s, extraArgs: {v: '2'}}"))
		old := must(kubeadmconfig.Download(ctx, client))
		assert.Empty(t, old.UnknownFields())
		must(kubeadmconfig.Upload(ctx, client, old))
		assertHolds(t, stored()[kubeadmconfig.ConfigMapKey], "v1beta4", "- name: v")
		assert.NotContains(t, stored()[kubeadmconfig.ConfigMapKey], "timeoutForControlPlane")
	})

	t.Run("a broken one is not taken for an absent one, and an upload mends it", func(t *testing.T) {
		put("kind: [")
		_, err := kubeadmconfig.Download(ctx, client)
		require.ErrorIs(t, err, kubeadmconfig.ErrInvalid)
		assert.NotErrorIs(t, err, kubeadmconfig.ErrNotUploaded)
		must(kubeadmconfig.Upload(ctx, client, cluster))
		assert.Equal(t, marshal(t, cluster), stored()[kubeadmconfig.ConfigMapKey])
	})

	t.Run("a cancelled download returns", func(t *testing.T) {
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, err := kubeadmconfig.Download(cancelled, client)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestOnlyAWholeValidConfigurationIsStored(t *testing.T) {
	for want, cluster := range map[string]*kubeadmconfig.ClusterConfiguration{
		"ClusterConfiguration.kubernetesVersion": nil,
		"ClusterConfiguration.certificatesDir":   {KubernetesVersion: "v1.34.3", CertificatesDir: "pki"},
	} {
		_, err := kubeadmconfig.Objects(cluster)
		assert.Equal(t, []string{want}, fieldsOf(t, err))
	}
}

func TestAConfigMapWithoutTheDocumentIsAnError(t *testing.T) {
	_, err := kubeadmconfig.FromConfigMap(&corev1.ConfigMap{})
	assert.ErrorIs(t, err, kubeadmconfig.ErrNotUploaded)
	_, err = kubeadmconfig.FromConfigMap(&corev1.ConfigMap{Data: map[string]string{kubeadmconfig.ConfigMapKey: v4("Init")}})
	assert.ErrorIs(t, err, kubeadmconfig.ErrInvalid)
}
