package kubeadmconfig_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

func assertHolds(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		assert.Contains(t, text, want)
	}
}

// joining returns the sample join, in the cluster of the named sample.
func joining(t *testing.T, cluster string) *kubeadmconfig.Config {
	t.Helper()
	cfg := must(parse(t, sample(t, "node")).ForJoin())
	cfg.Cluster = ready(t, sample(t, cluster)).Cluster
	return cfg.WithDefaults(host())
}

func servers(files []kubeconfig.File) map[string]string {
	byName := map[string]string{}
	for _, file := range files {
		byName[file.Name] = file.Server.String()
	}
	return byName
}

func TestSettingsReachThePods(t *testing.T) {
	pods := map[string]string{}
	for _, pod := range must(staticpod.Build(must(ready(t, sample(t, "init")).StaticPodOptions()))) {
		pods[pod.Name] = string(must(staticpod.Marshal(pod)))
	}
	assertHolds(t, pods["kube-apiserver"], "registry.example.com:5000/k8s/kube-apiserver:v1.31.4", "--secure-port=8443", "--advertise-address=192.0.2.10",
		"issuer=https://a.example.com", "issuer=https://b.example.com", "--client-ca-file=/srv/pki/ca.crt", "198.51.100.0/24,2001:db8:1::/112",
		"path: /var/log/audit", "mountPath: /audit", "name: GOGC", "status.podIP")
	assertHolds(t, pods["kube-controller-manager"], "--cluster-name=harbour", "--cluster-cidr=10.244.0.0/16,2001:db8:2::/56", "-ipv4=25")
	assertHolds(t, pods["kube-scheduler"], "--v=2")
	assertHolds(t, pods["etcd"], "registry.example.com/storage/etcd:3.5.21-0", "--data-dir=/srv/etcd", "--name=cp-1", "--quota-backend-bytes=8589934592", `"60"`)
}

func TestSettingsReachTheCertificates(t *testing.T) {
	cfg, files := ready(t, sample(t, "init")), store.Dir(t.TempDir())
	must(pki.Ensure(t.Context(), files, must(cfg.Certificates())))
	for name, hosts := range map[string][]string{
		pki.APIServer:  {"cp-1", "192.0.2.10", "api.example.com", "x.apps.example.com", "203.0.113.7", "198.51.100.1", "kubernetes.default.svc.harbour.internal"},
		pki.EtcdServer: {"etcd.example.com"},
		pki.EtcdPeer:   {"peer.example.com"},
	} {
		cert := must(pki.LoadPair(t.Context(), files, name)).Cert
		for _, host := range hosts {
			assert.NoError(t, cert.VerifyHostname(host))
		}
		assert.Equal(t, "ECDSA", cert.PublicKeyAlgorithm.String())
		assert.WithinDuration(t, cert.NotBefore.Add(1000*time.Hour), cert.NotAfter, time.Hour)
	}
	ca := must(pki.LoadCA(t.Context(), files, pki.ClusterCA)).Cert
	assert.WithinDuration(t, ca.NotBefore.Add(2000*time.Hour), ca.NotAfter, time.Hour)

	assert.Equal(t, kubeconfig.Options{ClusterName: "harbour", KeyType: pki.ECDSAP256, Validity: 1000 * time.Hour}, cfg.KubeconfigOptions())
	assert.Equal(t, map[string]string{
		"admin.conf": "api.example.com:8443", "super-admin.conf": "api.example.com:8443",
		"controller-manager.conf": "192.0.2.10:8443", "scheduler.conf": "192.0.2.10:8443",
		"kubelet.conf": "192.0.2.10:8443", // by the gate: 1.31 would use the shared endpoint
	}, servers(must(cfg.KubeconfigFiles())))
}

func TestSettingsReachTheKubeletAndAddons(t *testing.T) {
	cfg := ready(t, sample(t, "init"))
	node := must(cfg.KubeletNodeOptions())
	var text string
	for _, file := range must(kubelet.Files(must(kubelet.NewConfig(must(cfg.KubeletConfigOptions()))), node)) {
		text += string(file.Data)
	}
	assertHolds(t, text, "maxPods: 200", "198.51.100.10", "harbour.internal", "/srv/pki/ca.crt",
		"--cloud-provider=external", "/run/test/runtime.sock", "registry.example.com:5000/k8s/pause:", "--hostname-override=cp-1")
	assert.Equal(t, []corev1.Taint{{Key: "example.com/dedicated", Value: "infra", Effect: corev1.TaintEffectNoExecute}}, node.Taints)

	opts := must(cfg.AddonOptions())
	assertHolds(t, string(must(yaml.Marshal(must(addon.CoreDNS(opts))))), "registry.example.com/names/coredns:v1.12.0", "harbour.internal")
	assertHolds(t, string(must(yaml.Marshal(must(addon.KubeProxy(opts))))), "nftables", "https://api.example.com:8443", "5000/k8s/kube-proxy:v1.31.4")
}

func TestSettingsReachTheFlow(t *testing.T) {
	cfg := ready(t, sample(t, "init"))
	assert.Equal(t, token.Options{
		Token: token.MustParse(wholeToken), TTL: 90 * time.Minute, Description: "for the first rack",
		Usages: []token.Usage{token.Authentication, token.Signing}, Groups: []string{"system:bootstrappers:rack-1"},
	}, cfg.Tokens()[0])
	assert.Equal(t, wholeKey, cfg.CertificateKey().Reveal())
	assert.Equal(t, "/etc/kubernetes/patches", cfg.PatchesDir())
	assert.Equal(t, 14*time.Second, cfg.Timeouts().EtcdAPICall)
	assert.Equal(t, corev1.PullNever, cfg.Registration().ImagePullPolicy)
	assert.Nil(t, cfg.CertShareOptions(nil).ExternalEtcd)

	reset := must(parse(t, sample(t, "node")).ForReset())
	assert.Equal(t, "/srv/pki", reset.CertificatesDir())
	assert.Equal(t, []string{"IsPrivilegedUser"}, reset.Registration().IgnorePreflightErrors)
	assert.Equal(t, []string{"remove-etcd-member"}, reset.SkipPhases())
	assert.Equal(t, 20*time.Second, reset.Timeouts().EtcdAPICall)
	assert.True(t, reset.DryRun())
}

func TestAJoiningControlPlaneCombinesItsFileWithTheCluster(t *testing.T) {
	cfg := joining(t, "init")
	require.NoError(t, cfg.Validate())
	assert.True(t, must(cfg.Certificates()).Joining)
	assert.Equal(t, map[string]string{
		"admin.conf": "api.example.com:8443", "controller-manager.conf": "192.0.2.11:9443", "scheduler.conf": "192.0.2.11:9443",
	}, servers(must(cfg.KubeconfigFiles())))
	assert.Equal(t, "cp-2", must(cfg.StaticPodOptions()).NodeName)
	assert.Equal(t, []string{"preflight"}, cfg.SkipPhases())
	assert.True(t, *cfg.Registration().ImagePullSerial)
	assert.Equal(t, pin, cfg.Discovery().BootstrapToken.Options().Pins[0].String())
	assert.Equal(t, "ghijkl", cfg.Discovery().TLSBootstrapToken.ID())
}

func TestAWorkerNeedsTheClusterOnlyForWhatDependsOnIt(t *testing.T) {
	cfg := ready(t, v4("Join", byToken))
	assert.True(t, cfg.LocalEndpoint().IsZero())
	assert.Nil(t, cfg.Registration().Taints)
	assert.Equal(t, wholeToken, cfg.Discovery().FileOptions().Token.Reveal())
	_, err := cfg.KubeletNodeOptions()
	assert.ErrorContains(t, err, "gets it from Download")

	cfg.Cluster = &kubeadmconfig.ClusterConfiguration{KubernetesVersion: "v1.34.3"}
	assert.Equal(t, []string{"registry.k8s.io/kube-proxy:v1.34.3", "registry.k8s.io/pause:3.10.1"}, must(cfg.ImageList()))
	assert.True(t, ready(t, sample(t, "v1beta3")).Discovery().File.IsURL())
}

func TestExternalEtcdLeavesOutAllOfTheLocalOne(t *testing.T) {
	cfg := must(ready(t, sample(t, "v1beta3")).ForInit())
	assert.Nil(t, cfg.Cluster.Etcd.Local)
	assert.NotContains(t, must(cfg.Certificates()).Names(), pki.EtcdCA)
	assert.Len(t, must(staticpod.Build(must(cfg.StaticPodOptions()))), 3)
	assert.Len(t, must(cfg.ImageList()), 6)
	assert.Equal(t, "/etc/etcd/client.key", cfg.CertShareOptions(nil).ExternalEtcd.KeyFile)
}

func TestFeaturesFollowTheVersionUnlessAGateIsSet(t *testing.T) {
	for lines, want := range map[string]kubeadmconfig.Features{
		"kubernetesVersion: v1.32.3": {WaitForAllControlPlaneComponents: true},
		"kubernetesVersion: v1.34.3": {ControlPlaneKubeletLocalMode: true, NodeLocalCRISocket: true, WaitForAllControlPlaneComponents: true},
		"kubernetesVersion: v1.33.4\nfeatureGates: {ControlPlaneKubeletLocalMode: false, NodeLocalCRISocket: true, WaitForAllControlPlaneComponents: false}": {NodeLocalCRISocket: true},
	} {
		assert.Equal(t, want, must(ready(t, v4("Cluster", lines)).Features()), lines)
	}
}
