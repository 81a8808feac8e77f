package kubeadmconfig_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/token"
)

func TestDefaultsArePureAndRepeatable(t *testing.T) {
	for _, text := range []string{v4("Init"), sample(t, "init"), sample(t, "node"), sample(t, "v1beta3")} {
		cfg := parse(t, text)
		defaulted := cfg.WithDefaults(host())
		assert.Equal(t, parse(t, text), cfg)
		assert.Equal(t, defaulted, cfg.WithDefaults(host()))
		assert.Equal(t, defaulted, defaulted.WithDefaults(kubeadmconfig.Node{Name: "other", CRISocket: "/other.sock"}))
	}
}

func TestHostFactsFillOnlyWhatIsUnset(t *testing.T) {
	node := host()
	node.Name, node.CRISocket = "NODE-1", "/run/crio/crio.sock"
	cfg := parse(t, v4("Init", "localAPIEndpoint: {advertiseAddress: 0.0.0.0}")).WithDefaults(node)
	assert.Equal(t, "node-1", cfg.Registration().Name)
	assert.Equal(t, "unix:///run/crio/crio.sock", cfg.Registration().CRISocket)
	assert.Equal(t, "192.0.2.10:6443", cfg.Endpoint().String())
	assert.Equal(t, node.Version, must(cfg.Version()))

	cfg = parse(t, v4("Init", "nodeRegistration: {kubeletExtraArgs: [{name: hostname-override, value: Other}]}")).WithDefaults(node)
	assert.Equal(t, "other", cfg.Registration().Name)
	assert.Equal(t, release.Newest(), must(new(kubeadmconfig.Config).WithDefaults(kubeadmconfig.Node{}).Version()))
}

func TestAVersionLabelStaysUntilItIsResolved(t *testing.T) {
	cfg := ready(t, v4("Cluster", "kubernetesVersion: stable-1.34"))
	assert.Equal(t, "stable-1.34", cfg.Cluster.KubernetesVersion)
	_, err := cfg.StaticPodOptions()
	assert.ErrorContains(t, err, "release.Resolve")
	_, err = kubeadmconfig.Objects(cfg.Cluster)
	assert.ErrorContains(t, err, "release.Resolve")
}

func TestOnlyAnAbsentTTLGetsTheDefault(t *testing.T) {
	tokens := ready(t, v4("Init", "bootstrapTokens: [{ttl: 0s}, {}, {expires: '2040-01-01T00:00:00Z'}, {usages: [signing]}]")).Tokens()
	assert.Equal(t, token.Never, tokens[0].TTL)
	assert.Equal(t, token.DefaultTTL, tokens[1].TTL)
	assert.Equal(t, 2040, tokens[2].Expires.Year())
	assert.Empty(t, tokens[3].Groups)
	for _, opts := range tokens {
		assert.NoError(t, opts.Validate())
		assert.True(t, opts.Token.IsZero())
	}
}

func TestSkippedAndDisabledAddonsAreOneSetting(t *testing.T) {
	cfg := ready(t, v4("Init", "skipPhases: [addon/kube-proxy]")+v4("Cluster", "dns: {disabled: true}"))
	assert.True(t, cfg.Cluster.Proxy.Disabled)
	assert.Equal(t, []string{"addon/kube-proxy", "addon/coredns"}, cfg.SkipPhases())
}

func TestEachFlowTakesItsOwnDocuments(t *testing.T) {
	all := parse(t, sample(t, "init")+"---\n"+sample(t, "node"))
	assert.Equal(t, parse(t, sample(t, "init")), must(all.ForInit()))
	assert.Equal(t, &kubeadmconfig.Config{Join: all.Join}, must(all.ForJoin()))
	assert.Equal(t, &kubeadmconfig.Config{Reset: all.Reset}, must(all.ForReset()))

	var none *kubeadmconfig.Config
	assert.True(t, must(none.ForInit()).IsControlPlane())
	assert.NotNil(t, must(none.ForReset()).Reset)
	assert.NotNil(t, must(none.ForJoin()).Join)
	_, err := parse(t, v4("Cluster")).ForJoin()
	assert.Equal(t, []string{"JoinConfiguration"}, fieldsOf(t, err))

	join := parse(t, v4("Join", byToken)+v4("Cluster")+kubeletDoc("maxPods: 5")+proxyDoc())
	_, err = join.ForJoin()
	assert.Equal(t, []string{"ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"}, fieldsOf(t, err))
	_, err = join.ForInit()
	assert.Equal(t, []string{"InitConfiguration"}, fieldsOf(t, err))
	_, err = join.ForReset()
	assert.Equal(t, []string{"ResetConfiguration"}, fieldsOf(t, err))
}

func TestExplicitOptionsTakeEffectBesideAFile(t *testing.T) {
	file, fresh := must(parse(t, sample(t, "node")).ForJoin()), token.Generate()
	cfg := must(file.Override(kubeadmconfig.Overrides{NodeName: "node-2", CRISocket: "/run/crio.sock", Token: fresh, SkipPhases: []string{"x"}})).WithDefaults(host())
	assert.Equal(t, "node-2", cfg.Registration().Name)
	assert.Equal(t, "unix:///run/crio.sock", cfg.Registration().CRISocket)
	assert.Equal(t, fresh, cfg.Join.Discovery.BootstrapToken.Token)
	assert.Equal(t, fresh, cfg.Join.Discovery.TLSBootstrapToken)
	assert.Equal(t, []string{"preflight", "x"}, cfg.SkipPhases())
	assert.True(t, cfg.DryRun())
	assert.Equal(t, "cp-2", file.Registration().Name)

	first := must(new(kubeadmconfig.Config).Override(kubeadmconfig.Overrides{Token: fresh, DryRun: true}))
	assert.Equal(t, fresh, first.Tokens()[0].Token)
	assert.True(t, first.DryRun())

	reset := must(must(new(kubeadmconfig.Config).ForReset()).Override(kubeadmconfig.Overrides{Force: true}))
	assert.True(t, reset.Reset.Force)
}

func TestOptionsAloneMakeAJoin(t *testing.T) {
	empty, key := &kubeadmconfig.Config{Join: &kubeadmconfig.JoinConfiguration{}}, certshare.GenerateKey()
	cfg := must(empty.Override(kubeadmconfig.Overrides{
		Endpoint: endpoint.MustParse("api.example.com"), Token: token.Generate(), Pins: []pki.Pin{must(pki.ParsePin(pin))},
		ControlPlane: true, CertificateKey: key,
	})).WithDefaults(host())
	require.NoError(t, cfg.Validate())
	assert.Equal(t, key, cfg.CertificateKey())

	cfg = must(empty.Override(kubeadmconfig.Overrides{DiscoveryFile: "/a.conf", Token: token.MustParse(wholeToken)})).WithDefaults(host())
	require.NoError(t, cfg.Validate())
	assert.Equal(t, wholeToken, cfg.Join.Discovery.TLSBootstrapToken.Reveal())
}

func TestAnOptionThatCannotTakeEffectIsNamed(t *testing.T) {
	for _, test := range []struct {
		file      string
		overrides kubeadmconfig.Overrides
		want      []string
	}{
		{v4("Join", byToken), kubeadmconfig.Overrides{DiscoveryFile: "/a"}, []string{"Overrides.DiscoveryFile"}},
		{
			v4("Join", byToken),
			kubeadmconfig.Overrides{CertificateKey: certshare.GenerateKey(), AdvertiseAddress: netip.MustParseAddr("192.0.2.1")},
			[]string{"Overrides.AdvertiseAddress", "Overrides.CertificateKey"},
		},
		{v4("Join", "discovery: {file: {kubeConfigPath: /a}}"), kubeadmconfig.Overrides{Pins: []pki.Pin{must(pki.ParsePin(pin))}}, []string{"Overrides.Pins"}},
		{v4("Init"), kubeadmconfig.Overrides{UnsafeSkipPins: true, Pins: []pki.Pin{}}, []string{"Overrides.UnsafeSkipPins"}},
		{v4("Reset"), kubeadmconfig.Overrides{NodeName: "a"}, []string{"Overrides.NodeName"}},
	} {
		_, err := parse(t, test.file).Override(test.overrides)
		assert.Equal(t, test.want, fieldsOf(t, err))
	}
}
