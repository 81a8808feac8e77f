package addon_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func TestKubeProxyDefaultsEqualKubeadmsOnEachRelease(t *testing.T) {
	for _, version := range releasetest.Chosen() {
		programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: version, Names: []string{"kubeadm"}})
		require.NoError(t, err)
		printed, err := exec.CommandContext(t.Context(), programs.Path("kubeadm"), "config", "print", "init-defaults", "--component-configs=KubeProxyConfiguration").Output()
		require.NoError(t, err)
		documents := strings.Split(string(printed), "---\n")
		ours, err := addon.KubeProxyConfig(addon.Options{Version: programs.Version})
		require.NoError(t, err)
		assert.Equal(t, documents[len(documents)-1], string(ours), version.String())
	}
}

func TestTheAPIServerAcceptsBothOnEachRelease(t *testing.T) {
	for _, version := range releasetest.Chosen() {
		t.Run(version.String(), func(t *testing.T) {
			cluster := clustertest.New(t, clustertest.Options{Version: version, Components: []staticpod.Component{staticpod.APIServer}})
			opts := addon.Options{Version: version, Endpoint: cluster.Endpoint}
			for _, wantChanges := range []bool{true, false} {
				dns, err := addon.EnsureCoreDNS(t.Context(), cluster.Client, opts)
				require.NoError(t, err)
				proxy, err := addon.EnsureKubeProxy(t.Context(), cluster.Client, opts)
				require.NoError(t, err)
				changes := append(dns, proxy...)
				assert.Equal(t, wantChanges, len(changes.Changed()) > 0, changes.String())
			}
		})
	}
}

func TestOnARealServer(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer}})
	var faults faultytest.Faults
	client, err := kubernetes.NewForConfig(faults.Wrap(cluster.RESTConfig()))
	require.NoError(t, err)
	ctx, deployments, configMaps := t.Context(), cluster.Client.AppsV1().Deployments("kube-system"), cluster.Client.CoreV1().ConfigMaps("kube-system")
	opts := addon.Options{Version: release.MustParse("v1.31.4"), Endpoint: cluster.Endpoint}
	ensure := func(t *testing.T) store.Changes {
		t.Helper()
		dns, err := addon.EnsureCoreDNS(ctx, client, opts)
		require.NoError(t, err)
		proxy, err := addon.EnsureKubeProxy(ctx, client, opts)
		require.NoError(t, err)
		return append(dns, proxy...)
	}
	live := func(t *testing.T) (replicas int, corefile string) {
		deployment, err := deployments.Get(ctx, addon.CoreDNSName, metav1.GetOptions{})
		require.NoError(t, err)
		configMap, err := configMaps.Get(ctx, addon.CoreDNSName, metav1.GetOptions{})
		require.NoError(t, err)
		return int(*deployment.Spec.Replicas), configMap.Data[addon.CorefileKey]
	}

	t.Run("a cluster without kube-proxy has no configuration for it", func(t *testing.T) {
		_, err := addon.DownloadKubeProxyConfig(ctx, client)
		assert.True(t, apierrors.IsNotFound(err), err)
	})

	t.Run("both install through faults, once", func(t *testing.T) {
		faults.Add(
			faultytest.Rule{Method: "POST", Path: "/services", Times: 1, Fault: faultytest.LoseReply()},
			faultytest.Rule{Method: "POST", Path: "/deployments", Times: 1, Fault: faultytest.LoseReply()},
			faultytest.Rule{Method: "POST", Path: "/configmaps", Times: 2, Fault: faultytest.Status(http.StatusInternalServerError, 0)},
		)
		assert.Len(t, ensure(t).Changed(), 12)
		assert.Equal(t, 4, faults.Hits())
		assert.Empty(t, ensure(t).Changed())
	})

	t.Run("a default Corefile follows the release and the domain", func(t *testing.T) {
		opts.Version, opts.Network.DNSDomain = release.MustParse("v1.34.3"), "corp.example"
		assert.Len(t, ensure(t).Changed(), 3, "the Corefile, the Deployment and the DaemonSet")
		_, corefile := live(t)
		assert.Contains(t, corefile, "disable denial corp.example")
		assert.Empty(t, ensure(t).Changed())
	})

	t.Run("a changed Corefile and replica count are kept", func(t *testing.T) {
		edited, _, err := upsert.Edit(ctx, configMaps, addon.CoreDNSName, func(live *corev1.ConfigMap) error {
			live.Data[addon.CorefileKey] = strings.Replace(live.Data[addon.CorefileKey], "/etc/resolv.conf", "192.0.2.53", 1)
			return nil
		})
		require.NoError(t, err)
		for _, want := range []int{0, 5} {
			_, _, err = upsert.Edit(ctx, deployments, addon.CoreDNSName, func(live *appsv1.Deployment) error {
				live.Spec.Replicas = new(int32(want))
				return nil
			})
			require.NoError(t, err)
			opts.CoreDNSImage = "example.com/dns:" + strings.Repeat("1", want+1)
			changes := ensure(t)
			assert.Len(t, changes.Changed(), 1)
			assert.Contains(t, changes.String(), "the Corefile was customised, and is kept")
			replicas, corefile := live(t)
			assert.Equal(t, want, replicas)
			assert.Equal(t, edited.Data[addon.CorefileKey], corefile)
		}
	})

	t.Run("a replica count that is asked for takes effect", func(t *testing.T) {
		opts.Replicas = new(int32(3))
		ensure(t)
		replicas, _ := live(t)
		assert.Equal(t, 3, replicas)

		opts.Replicas, opts.Patches = nil, dnsPatch(staticpod.JSONPatch, "[{op: replace, path: /spec/replicas, value: 1}]")
		ensure(t)
		replicas, _ = live(t)
		assert.Equal(t, 1, replicas)
	})

	t.Run("the downloaded configuration passes back unchanged", func(t *testing.T) {
		opts.KubeProxyDocument = []byte(proxyHeader + "mode: nftables\nlaterField: true")
		opts.KubeProxyEnv = []corev1.EnvVar{{Name: "NO_PROXY", Value: "10.0.0.0/8"}}
		assert.Len(t, ensure(t).Changed(), 2, "the ConfigMap and the DaemonSet")
		opts.KubeProxyDocument, err = addon.DownloadKubeProxyConfig(ctx, client)
		require.NoError(t, err)
		assert.Contains(t, string(opts.KubeProxyDocument), "laterField: true")
		assert.Empty(t, ensure(t).Changed())
	})
}
