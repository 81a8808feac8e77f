package kubeadmconfig_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/token"
)

func TestSamplesSurviveARoundTrip(t *testing.T) {
	for _, name := range []string{"init", "node", "v1beta3"} {
		for _, cfg := range []*kubeadmconfig.Config{parse(t, sample(t, name)), ready(t, sample(t, name))} {
			assert.Equal(t, marshal(t, cfg), marshal(t, parse(t, marshal(t, cfg))))
			assert.Equal(t, cfg.Init, parse(t, marshal(t, cfg)).Init)
			assert.Equal(t, cfg.Join, parse(t, marshal(t, cfg)).Join)
		}
	}
}

func TestAnyValueStaysOneValueThroughARoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"", " ", "\n", "\r\n", "\t", "'", `"`, `\`, "#", ": ", "- ", "---", "yes", "off", "null", "~", "0644", "1e3", "1.30", "2030-01-01", "é", "{", "*a", "$HOME"}
	text := func() (s string) {
		for range random.IntN(5) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for range 300 {
		cfg := &kubeadmconfig.Config{
			Init: &kubeadmconfig.InitConfiguration{
				BootstrapTokens: []kubeadmconfig.BootstrapToken{{Token: token.Generate(), Description: text(), TTL: new(time.Duration(random.Int64()))}, {Expires: time.Unix(random.Int64N(1<<33), 0).UTC()}},
				CertificateKey:  certshare.GenerateKey(),
				LocalAPIEndpoint: kubeadmconfig.APIEndpoint{
					AdvertiseAddress: netip.AddrFrom16([16]byte{0xfd, 7: byte(random.Uint32()), 15: byte(random.Uint32())}),
					BindPort:         uint16(random.Uint32()),
				},
			},
			Cluster: &kubeadmconfig.ClusterConfiguration{Scheduler: kubeadmconfig.ControlPlaneComponent{
				ExtraArgs: []kubeadmconfig.Arg{{Name: "b", Value: text()}, {Name: "a", Value: text()}},
				ExtraEnvs: []corev1.EnvVar{{Name: "A", Value: text()}},
			}},
			Kubelet: kubeadmconfig.KubeletConfiguration{"providerID": text()},
		}
		require.Equal(t, cfg, parse(t, marshal(t, cfg)))
	}
}

func TestAbsentAndEmptyTaintsStayApart(t *testing.T) {
	for name, test := range map[string]struct {
		given []corev1.Taint
		want  int
	}{"absent": {nil, 1}, "empty": {[]corev1.Taint{}, 0}} {
		t.Run(name, func(t *testing.T) {
			cfg := &kubeadmconfig.Config{Init: &kubeadmconfig.InitConfiguration{}}
			cfg.Init.NodeRegistration.Taints = test.given
			taints := must(ready(t, marshal(t, cfg.DeepCopy())).KubeletNodeOptions()).Taints
			assert.NotNil(t, taints)
			assert.Len(t, taints, test.want)
		})
	}
}

func TestOnlyMarshalShowsSecrets(t *testing.T) {
	cfg := ready(t, sample(t, "init")+"---\n"+sample(t, "node"))
	overrides := kubeadmconfig.Overrides{Token: token.MustParse(wholeToken), CertificateKey: cfg.CertificateKey()}
	var out bytes.Buffer
	for _, value := range []any{
		cfg, *cfg, *cfg.Init, *cfg.Join, cfg.Init.BootstrapTokens, *cfg.Join.Discovery.BootstrapToken, *cfg.Join.ControlPlane,
		overrides, cfg.Tokens(), struct{ hidden any }{*cfg.Init}, struct{ hidden any }{cfg.Join.Discovery},
	} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("changed", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("changed", "value", value)
	}
	for _, secret := range []string{tokenSecret, wholeKey} {
		assert.NotContains(t, out.String(), secret)
		assert.NotContains(t, out.String(), fmt.Sprintf("%x", secret))
	}
	assert.Contains(t, out.String(), `"token":"abcdef`)
	assert.Equal(t, 2, strings.Count(marshal(t, cfg), wholeToken))
	assert.Equal(t, 2, strings.Count(marshal(t, cfg), wholeKey))
}

func TestErrorsHideSecretsThatAreMistypedOrMisplaced(t *testing.T) {
	for _, text := range []string{
		v4("Init", "bootstrapTokens: [{token: "+wholeToken+"x}]"),
		v4("Init", "bootstrapTokens: ["+wholeToken+"]"),
		v4("Init", "bootstrapTokens: [{"+wholeToken+"}]"),
		v4("Init", "bootstrapTokens: [{usages: ["+wholeToken+"], groups: ["+wholeToken+"]}]"),
		v4("Init", "certificateKey: "+wholeKey+"a"),
		v4("Init", "nodeRegistration: {criSocket: "+wholeKey+"}"),
		v4("Join", "discovery: {bootstrapToken: {caCertHashes: ["+wholeToken+"]}}"),
		v4("Join", "discovery: {file: {kubeConfigPath: 'http://me:"+tokenSecret+"@example.com'}}"),
		v4("Cluster", "apiServer: {extraArgs: [{name: 'password="+tokenSecret+"'}]}"),
		v4("Init", "certificateKey: \""+wholeKey),
	} {
		err := check(text)
		require.Error(t, err, text)
		assert.NotContains(t, fmt.Sprintf("%v %#v", err, err), tokenSecret)
		assert.NotContains(t, fmt.Sprintf("%v %#v", err, err), wholeKey[:32])
	}
}

func TestDeepCopySharesNothing(t *testing.T) {
	cfg := ready(t, sample(t, "init")+"---\n"+sample(t, "node"))
	before, copied := marshal(t, cfg), cfg.DeepCopy()
	require.Equal(t, cfg, copied)

	*copied.Init.BootstrapTokens[0].TTL = 0
	copied.Init.BootstrapTokens[0].Groups[0] = "x"
	copied.Init.NodeRegistration.Taints[0].Key = "x"
	copied.Cluster.APIServer.ExtraEnvs[1].ValueFrom.FieldRef.FieldPath = "x"
	copied.Cluster.Etcd.Local.PeerCertSANs[0] = "x"
	copied.Cluster.FeatureGates["x"] = true
	copied.Join.Discovery.BootstrapToken.Token = token.Generate()
	copied.Reset.UnmountFlags[0] = "x"
	*copied.Upgrade.Apply.DryRun = false
	copied.Kubelet["evictionHard"].(map[string]any)["x"] = "x"
	assert.Equal(t, before, marshal(t, cfg))
	assert.Nil(t, (*kubeadmconfig.Config)(nil).DeepCopy())
}
