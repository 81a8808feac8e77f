package kubeadmconfig_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func TestWhatCannotTakeEffectIsRefusedByName(t *testing.T) {
	const ok = byToken + "\n"
	for kind, tests := range map[string][][2]string{
		"Init": {
			{"bootstrapTokens: [{ttl: 1h, expires: '2040-01-01T00:00:00Z'}]", "bootstrapTokens[0].expires"},
			{"bootstrapTokens: [{ttl: -1h}]", "bootstrapTokens[0].ttl"},
			{"bootstrapTokens: [{token: " + wholeToken + "}, {token: abcdef.aaaaaaaaaaaaaaaa}]", "bootstrapTokens[1].token"},
			{"bootstrapTokens: [{usages: [signing, flying]}]", "bootstrapTokens[0].usages[1]"},
			{"bootstrapTokens: [{groups: ['system:masters']}]", "bootstrapTokens[0].groups[0]"},
			{"bootstrapTokens: [{usages: [signing], groups: ['system:bootstrappers:a']}]", "bootstrapTokens[0].groups"},
			{"localAPIEndpoint: {advertiseAddress: 169.254.0.1}", "localAPIEndpoint.advertiseAddress"},
			{"localAPIEndpoint: {advertiseAddress: '2001:db8::2'}", "localAPIEndpoint.advertiseAddress"},
			{"nodeRegistration: {name: 'a b'}", "nodeRegistration.name"},
			{"nodeRegistration: {criSocket: 'tcp://192.0.2.1:1'}", "nodeRegistration.criSocket"},
			{"nodeRegistration: {taints: [{key: a}]}", "nodeRegistration.taints[0].effect"},
			{"nodeRegistration: {taints: [{key: 'a,b', effect: NoSchedule}]}", "nodeRegistration.taints[0].key"},
			{"nodeRegistration: {taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoSchedule}]}", "nodeRegistration.taints[1]"},
			{"nodeRegistration: {name: a, kubeletExtraArgs: [{name: hostname-override, value: b}]}", "nodeRegistration.kubeletExtraArgs"},
			{"nodeRegistration: {kubeletExtraArgs: [{name: node-labels, value: 'a --v=9'}]}", "nodeRegistration.kubeletExtraArgs"},
			{"nodeRegistration: {kubeletExtraArgs: [{name: --v, value: '2'}]}", "nodeRegistration.kubeletExtraArgs[0].name"},
		},
		"Cluster": {
			{"kubernetesVersion: v1.30.9", "kubernetesVersion"},
			{"kubernetesVersion: ci/latest", "kubernetesVersion"},
			{"featureGates: {RootlessControlPlane: true}", "featureGates.RootlessControlPlane"},
			{"featureGates: {InPlacePodVerticalScaling: true}", "featureGates.InPlacePodVerticalScaling"},
			{"featureGates: {EtcdLearnerMode: true}", "featureGates.EtcdLearnerMode"},
			{"featureGates: {EtcdLearnerMode: false}\nkubernetesVersion: v1.31.4", "featureGates.EtcdLearnerMode"},
			{"featureGates: {NodeLocalCRISocket: true}\nkubernetesVersion: v1.31.4", "featureGates.NodeLocalCRISocket"},
			{"featureGates: {WaitForAllControlPlaneComponents: false}", "featureGates.WaitForAllControlPlaneComponents"},
			{"featureGates: {PublicKeysECDSA: true}\nencryptionAlgorithm: RSA-4096", "encryptionAlgorithm"},
			{"encryptionAlgorithm: Ed25519", "encryptionAlgorithm"},
			{"encryptionAlgorithm: ECDSA-P384\nkubernetesVersion: v1.33.4", "encryptionAlgorithm"},
			{"clusterName: \"a\\nb\"", "clusterName"},
			{"imageRepository: https://registry.example.com", "imageRepository"},
			{"dns: {imageTag: 'v1 x'}", "dns.imageTag"},
			{"networking: {dnsDomain: 'a { b'}", "networking.dnsDomain"},
			{"networking: {serviceSubnet: 10.0.0.0/29}", "networking.serviceSubnet"},
			{"networking: {podSubnet: 10.0.0.0/25}", "networking.podSubnet"},
			{"networking: {podSubnet: '2001:db8::/32'}", "networking.podSubnet"},
			{"apiServer: {certSANs: [a, 'b c']}", "apiServer.certSANs[1]"},
			{"apiServer: {certSANs: ['*.192.0.2.1']}", "apiServer.certSANs[0]"},
			{"apiServer: {extraVolumes: [{name: a, hostPath: /a}]}", "apiServer.extraVolumes[0].mountPath"},
			{"apiServer: {extraVolumes: [{name: a, hostPath: /a, mountPath: /a}, {name: a, hostPath: /b, mountPath: /b}]}", "apiServer.extraVolumes[1].name"},
			{"scheduler: {extraEnvs: [{name: A, valueFrom: {secretKeyRef: {name: a, key: b}}}]}", "scheduler.extraEnvs[0].valueFrom"},
			{"etcd: {local: {}, external: {endpoints: ['https://a:1']}}", "etcd"},
			{"etcd: {local: {dataDir: etcd}}", "etcd.local.dataDir"},
			{"etcd: {external: {}}", "etcd.external.endpoints"},
			{"etcd: {external: {endpoints: ['http://a:1'], caFile: /a}}", "etcd.external.endpoints[0]"},
			{"etcd: {external: {endpoints: ['https://a:1'], caFile: /a, certFile: /b}}", "etcd.external.keyFile"},
			{"etcd: {external: {endpoints: ['https://a:1'], httpEndpoints: ['https://a:2']}}", "etcd.external.httpEndpoints"},
		},
		"Join": {
			{"", "discovery"},
			{ok + "caCertPath: /a/ca.pem", "caCertPath"},
			{"discovery: {bootstrapToken: {}, file: {kubeConfigPath: /a}}", "discovery"},
			{"discovery: {file: {kubeConfigPath: 'http://example.com/a'}}", "discovery.file.kubeConfigPath"},
			{"discovery: {bootstrapToken: {caCertHashes: ['']}}", "discovery.bootstrapToken.caCertHashes[0]"},
		},
		"Reset":   {{"unmountFlags: [MNT_LAZY]", "unmountFlags[0]"}, {"certificatesDir: pki", "certificatesDir"}},
		"Upgrade": {{"apply: {kubernetesVersion: next}", "apply.kubernetesVersion"}, {"node: {imagePullPolicy: x}", "node.imagePullPolicy"}},
	} {
		for _, test := range tests {
			t.Run(kind+"/"+test[1], func(t *testing.T) {
				assert.Equal(t, []string{kind + "Configuration." + test[1]}, fieldsOf(t, check(v4(kind, test[0]))))
			})
		}
	}
}

func TestOrdinaryFormsAreAccepted(t *testing.T) {
	for _, text := range []string{
		v4("Init", "bootstrapTokens: [{usages: [signing]}, {}, {}]", "localAPIEndpoint: {advertiseAddress: 127.0.0.1}"),
		v4("Init", "nodeRegistration: {kubeletExtraArgs: [{name: eviction-hard, value: 'memory.available<5%'}]}"),
		v4("Cluster", "kubernetesVersion: stable-1.34", "featureGates: {RootlessControlPlane: false}"),
		v4("Cluster", "kubernetesVersion: v1.40.0", "featureGates: {NotYetInvented: true}") + kubeletDoc("notYetInvented: true"),
		v4("Cluster", "networking: {podSubnet: 10.0.0.0/25}", "controllerManager: {extraArgs: [{name: node-cidr-mask-size, value: '27'}]}"),
		v4("Cluster", "networking: {podSubnet: 10.0.0.0/25}", "controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}"),
		v4("Cluster", "etcd: {external: {endpoints: ['http://192.0.2.5:2379']}}", "imageRepository: '[2001:db8::1]:5000/k8s'"),
		v4("Cluster", "apiServer:", "dns:", "networking: {podSubnet: ''}", "controlPlaneEndpoint: ''"),
		v4("Join", "discovery: {file: {kubeConfigPath: cluster.conf}}"),
	} {
		assert.NoError(t, check(text), text)
	}
}

func TestValuesSetInGoAreChecked(t *testing.T) {
	cfg := (&kubeadmconfig.Config{Kubelet: kubeadmconfig.KubeletConfiguration{"maxPods": make(chan int)}}).WithDefaults(kubeadmconfig.Node{})
	cfg.Init.Timeouts.Discovery, cfg.Cluster.CertificateValidityPeriod = -time.Second, -time.Hour
	assert.Equal(t, []string{
		"InitConfiguration.nodeRegistration.name",
		"InitConfiguration.localAPIEndpoint.advertiseAddress",
		"InitConfiguration.timeouts.discovery",
		"ClusterConfiguration.certificateValidityPeriod",
		"KubeletConfiguration.maxPods",
	}, fieldsOf(t, cfg.Validate()))
}

func TestLargeServiceRangeDoesNotOverflow(t *testing.T) {
	cfg := ready(t, v4("Init", "localAPIEndpoint: {advertiseAddress: '2001:db8::2'}")+v4("Cluster", "networking: {serviceSubnet: '2001:db8:1::/64'}"))
	assert.Equal(t, netip.MustParseAddr("2001:db8:1::1"), must(cfg.Network().APIServiceAddr()))
	assert.Equal(t, netip.MustParseAddr("2001:db8:1::a"), must(cfg.Network().DNSAddr()))

	cfg.Cluster.Networking.ServiceSubnet = endpoint.MustParseSubnets("2001:db8::/48")
	assert.ErrorContains(t, cfg.Validate(), "the mask must be /64 or longer")
}

func TestDualStackKeepsItsOrder(t *testing.T) {
	cfg := ready(t, sample(t, "init"))
	assert.Equal(t, "198.51.100.0/24,2001:db8:1::/112", cfg.Network().Services.String())
	assert.Equal(t, "10.244.0.0/16,2001:db8:2::/56", cfg.Network().Pods.String())
	assert.Equal(t, netip.MustParseAddr("198.51.100.1"), must(cfg.Network().APIServiceAddr()))

	cfg.Cluster.Networking.ServiceSubnet = endpoint.MustParseSubnets("2001:db8:1::/112,198.51.100.0/24")
	assert.Equal(t, netip.MustParseAddr("2001:db8:1::1"), must(cfg.Network().APIServiceAddr()))
}

func TestAJoinIsStoppedOnlyByWhatItUses(t *testing.T) {
	cfg := parse(t, v4("Join", byToken))
	cfg.Cluster = &kubeadmconfig.ClusterConfiguration{FeatureGates: map[string]bool{"RootlessControlPlane": true, "FromTheFuture": true}}
	require.NoError(t, cfg.WithDefaults(host()).Validate())

	cfg.Join.ControlPlane = &kubeadmconfig.JoinControlPlane{}
	assert.Equal(t, []string{"ClusterConfiguration.featureGates.RootlessControlPlane", "ClusterConfiguration.controlPlaneEndpoint"},
		fieldsOf(t, cfg.WithDefaults(host()).Validate()))
}
