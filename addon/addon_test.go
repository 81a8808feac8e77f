package addon_test

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	proxyHeader    = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
	hashAnnotation = "kubeadm.kubernetes.io/component-config.hash"
)

// built returns the object of one type from what build returns.
func built[T upsert.Object](t *testing.T, build func(addon.Options) ([]upsert.Object, error), opts addon.Options) (object T) {
	t.Helper()
	if opts.Endpoint.IsZero() {
		opts.Endpoint = endpoint.MustParse("api.example.com")
	}
	objects, err := build(opts)
	require.NoError(t, err)
	for _, candidate := range objects {
		if found, ok := candidate.(T); ok {
			return found
		}
	}
	require.Failf(t, "missing object", "no %T was built", object)
	return object
}

func dnsPatch(kind staticpod.PatchType, data string) []staticpod.Patch {
	return []staticpod.Patch{{Target: staticpod.CoreDNSDeployment, Type: kind, Data: []byte(data)}}
}

func TestCoreDNSFollowsTheRelease(t *testing.T) {
	// The digests are those of the Corefiles in clusters that these kubeadm releases made.
	for _, row := range []struct{ version, tag, probePort, corefile string }{
		{"v1.31.4", "v1.11.3", "8080", "0608af743be9a259"},
		{"v1.32.3", "v1.11.3", "8080", "22847ad9af745250"},
		{"v1.33.4", "v1.12.0", "8080", "22847ad9af745250"},
		{"v1.34.3", "v1.12.1", "liveness-probe", "22847ad9af745250"},
	} {
		opts := addon.Options{Version: release.MustParse(row.version)}
		deployment := built[*appsv1.Deployment](t, addon.CoreDNS, opts)
		container := deployment.Spec.Template.Spec.Containers[0]
		assert.EqualValues(t, 2, *deployment.Spec.Replicas)
		assert.Equal(t, "registry.k8s.io/coredns/coredns:"+row.tag, container.Image)
		assert.Equal(t, row.probePort, container.LivenessProbe.HTTPGet.Port.String())
		corefile := built[*corev1.ConfigMap](t, addon.CoreDNS, opts).Data[addon.CorefileKey]
		assert.Equal(t, row.corefile, fmt.Sprintf("%.8x", sha256.Sum256([]byte(corefile))), corefile)
	}
}

func TestImagesCanBeMovedOrReplaced(t *testing.T) {
	images := func(opts addon.Options) []string {
		return []string{
			built[*appsv1.Deployment](t, addon.CoreDNS, opts).Spec.Template.Spec.Containers[0].Image,
			built[*appsv1.DaemonSet](t, addon.KubeProxy, opts).Spec.Template.Spec.Containers[0].Image,
		}
	}
	opts := addon.Options{Version: release.MustParse("v1.34.3"), ImageRepository: "mirror.example.com"}
	assert.Equal(t, []string{"mirror.example.com/coredns:v1.12.1", "mirror.example.com/kube-proxy:v1.34.3"}, images(opts))
	opts.CoreDNSImage, opts.KubeProxyImage = "example.com/dns:1", "example.com/proxy:1"
	assert.Equal(t, []string{"example.com/dns:1", "example.com/proxy:1"}, images(opts))
}

func TestEachPatchReachesItsOwnTarget(t *testing.T) {
	opts := addon.Options{Patches: append(dnsPatch("", "spec: {minReadySeconds: 1}"),
		staticpod.Patch{Target: staticpod.KubeProxyDaemonSet, Data: []byte("spec: {minReadySeconds: 2}")})}
	assert.EqualValues(t, 1, built[*appsv1.Deployment](t, addon.CoreDNS, opts).Spec.MinReadySeconds)
	assert.EqualValues(t, 2, built[*appsv1.DaemonSet](t, addon.KubeProxy, opts).Spec.MinReadySeconds)
}

func TestTheDNSServiceIsTheTenthAddressOfTheFirstSubnet(t *testing.T) {
	for subnets, want := range map[string]string{
		"2001:db8:1::/64":                  "2001:db8:1::a",
		"198.51.100.0/24,2001:db8:1::/112": "198.51.100.10",
		"2001:db8:1::/112,198.51.100.0/24": "2001:db8:1::a",
	} {
		opts := addon.Options{Network: endpoint.Network{Services: endpoint.MustParseSubnets(subnets)}}
		assert.Equal(t, want, built[*corev1.Service](t, addon.CoreDNS, opts).Spec.ClusterIP)
	}
}

func TestTheDomainStaysOneWordOfTheCorefile(t *testing.T) {
	pasted := addon.Options{Network: endpoint.Network{DNSDomain: " Corp.Example. "}}
	assert.Contains(t, built[*corev1.ConfigMap](t, addon.CoreDNS, pasted).Data[addon.CorefileKey], " kubernetes corp.example in-addr.arpa ")
	for _, domain := range []string{"a b", "a\nforward . 192.0.2.1", "a{", "a}", `"a"`, "a#", "{$HOME}", "a:54", "a,b"} {
		_, err := addon.CoreDNS(addon.Options{Network: endpoint.Network{DNSDomain: domain}})
		assert.ErrorContains(t, err, "DNS domain", domain)
	}
}

func TestBadOptionsAreRefusedBeforeAnyRequest(t *testing.T) {
	client := fake.NewClientset()
	for want, opts := range map[string]addon.Options{
		"v1.30.0":         {Version: release.MustParse("v1.30.0")},
		"198.51.100.0/29": {Network: endpoint.Network{Services: endpoint.MustParseSubnets("198.51.100.0/29")}},
		"replicas":        {Replicas: new(int32(-1))},
		"replicaz":        {Patches: dnsPatch("", "spec: {replicaz: 1}")},
		"rename":          {Patches: dnsPatch("", "metadata: {name: other}")},
	} {
		_, err := addon.EnsureCoreDNS(t.Context(), client, opts)
		assert.ErrorContains(t, err, want)
	}
	server := endpoint.MustParse("api.example.com")
	for want, opts := range map[string]addon.Options{
		"Options.Endpoint":     {},
		"v1.30.0":              {Endpoint: server, Version: release.MustParse("v1.30.0")},
		"KubeletConfiguration": {Endpoint: server, KubeProxyDocument: []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration")},
		"conntrack.maxPerCore": {Endpoint: server, KubeProxyDocument: []byte(proxyHeader + "conntrack: {maxPerCore: many}")},
		"mode":                 {Endpoint: server, KubeProxyDocument: []byte(proxyHeader + "mode: ipvs\nmode: nftables")},
	} {
		_, err := addon.EnsureKubeProxy(t.Context(), client, opts)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, client.Actions())
}

func TestKubeProxyDefaultsLieUnderTheUsersDocument(t *testing.T) {
	opts := addon.Options{
		Version:           release.MustParse("v1.34.3"),
		Address:           netip.MustParseAddr("2001:db8::2"),
		Endpoint:          endpoint.MustParse("2001:db8::6443"),
		Network:           endpoint.Network{Pods: endpoint.MustParseSubnets("fd00:244::/56,10.244.0.0/16")},
		KubeProxyDocument: []byte(proxyHeader + "conntrack: {maxPerCore: 0}\nclientConnection: {qps: 50}\nclusterCIDR: ''\nlaterField: [1]"),
	}
	configMap := built[*corev1.ConfigMap](t, addon.KubeProxy, opts)
	for _, line := range []string{
		"bindAddress: '::'", "clusterCIDR: fd00:244::/56,10.244.0.0/16", "  maxPerCore: 0", "  qps: 50", `mode: ""`,
		"  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf", "laterField:\n- 1",
	} {
		assert.Contains(t, configMap.Data[addon.KubeProxyConfigKey], "\n"+line+"\n")
	}
	assert.Empty(t, configMap.Annotations, "kubeadm must take the document for the user's")
	kubeconfig, err := clientcmd.Load([]byte(configMap.Data[addon.KubeProxyKubeconfigKey]))
	require.NoError(t, err)
	assert.Equal(t, "https://[2001:db8::6443]:6443", kubeconfig.Clusters["default"].Server)
}

func TestAGeneratedKubeProxyConfigCarriesItsHash(t *testing.T) {
	configMap := built[*corev1.ConfigMap](t, addon.KubeProxy, addon.Options{Version: release.MustParse("v1.37.0")})
	config := configMap.Data[addon.KubeProxyConfigKey]
	assert.Contains(t, config, "\nmode: iptables\n")
	assert.Equal(t, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(config+configMap.Data[addon.KubeProxyKubeconfigKey]))), configMap.Annotations[hashAnnotation])
}

func TestEveryMisspeltKeyIsNamed(t *testing.T) {
	document := []byte(proxyHeader + "Mode: ipvs\nconntrack: {maxPerCor: 0}")
	err := addon.CheckKubeProxyConfig(document, release.Version{})
	assert.ErrorContains(t, err, `"Mode"`)
	assert.ErrorContains(t, err, `"conntrack.maxPerCor"`)
	assert.NoError(t, addon.CheckKubeProxyConfig(document, release.MustParse("v1.99.0")))
	assert.NoError(t, addon.CheckKubeProxyConfig([]byte(proxyHeader+"mode: ipvs"), release.Version{}))
}

func BenchmarkBuildBoth(b *testing.B) {
	opts := addon.Options{Endpoint: endpoint.MustParse("api.example.com")}
	for b.Loop() {
		_, err := addon.CoreDNS(opts)
		require.NoError(b, err)
		_, err = addon.KubeProxy(opts)
		require.NoError(b, err)
	}
}
