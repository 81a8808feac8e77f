package kubeadmconfig_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
)

func TestFilesAsPeopleSaveThemGiveTheCleanResult(t *testing.T) {
	clean := sample(t, "init") + "---\n" + sample(t, "node")
	var asJSON []string
	for doc := range strings.SplitSeq(clean, "---\n") {
		var fields any
		require.NoError(t, yaml.Unmarshal([]byte(doc), &fields))
		asJSON = append(asJSON, string(must(json.MarshalIndent(fields, "", "  "))))
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"CRLF":            crlf,
		"byte order mark": "\uFEFF" + clean,
		"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"comments":        "# top\n" + strings.ReplaceAll(clean, "---\n", "--- # next\n# more\n"),
		"empty documents": "---\n---\n" + clean + "---\n# nothing\n---\n",
		"JSON":            strings.Join(asJSON, "\n---\n"),
		"pasted values": strings.NewReplacer(
			`"`+pin+`"`, `" `+strings.ToUpper(pin)+` "`,
			"api.example.com:8443", `" https://API.Example.com:8443/"`,
			wholeToken, `" `+wholeToken+`\n"`,
			wholeKey, strings.ToUpper(wholeKey),
			"198.51.100.0/24,2001:db8:1::/112", "198.51.100.0/24, 2001:DB8:1:0::/112",
			"etcd.example.com", `"Etcd.Example.com "`,
			"name: cp-1", "name: CP-1",
		).Replace(clean),
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, ready(t, clean), ready(t, text)) })
	}
}

func TestEveryProblemIsReportedTogetherWithItsPath(t *testing.T) {
	_, err := kubeadmconfig.Parse([]byte(
		v4("Init",
			"bootstrapTokens: [{token: "+wholeToken+"}, {token: nonsense, ttl: 1d}]",
			"localAPIEndpoint: {advertiseAddress: cp.example.com, bindPort: 70000}",
			"nodeRegistration: {Name: a, imagePullPolicy: Sometimes}") +
			v4("Cluster",
				"kubernetesVersion: 1.30",
				"certificatesDir: pki",
				"networking: {podSubnet: 10.0.0.0}",
				"apiServer: {certSAN: [a], extraArgs: [{name: v, value: 2}, {name: 5}]}") +
			kubeletDoc("maxPod: 3", "maxPods: many", "port: high") +
			proxyDoc("ipvs: {strictArp: true}")))
	assert.ElementsMatch(t, []string{
		"InitConfiguration.bootstrapTokens[1].token",
		"InitConfiguration.bootstrapTokens[1].ttl",
		"InitConfiguration.localAPIEndpoint.advertiseAddress",
		"InitConfiguration.localAPIEndpoint.bindPort",
		"InitConfiguration.nodeRegistration.Name",
		"InitConfiguration.nodeRegistration.imagePullPolicy",
		"ClusterConfiguration.kubernetesVersion",
		"ClusterConfiguration.certificatesDir",
		"ClusterConfiguration.networking.podSubnet",
		"ClusterConfiguration.apiServer.certSAN",
		"ClusterConfiguration.apiServer.extraArgs[0].value",
		"ClusterConfiguration.apiServer.extraArgs[1].name",
		"KubeletConfiguration.maxPod",
		"KubeletConfiguration.maxPods",
		"KubeletConfiguration.port",
		"KubeProxyConfiguration.ipvs",
	}, fieldsOf(t, err))
	for _, advice := range []string{"did you mean certSANs?", "did you mean name?", "put it in quotes", "ipvs.strictArp"} {
		assert.ErrorContains(t, err, advice)
	}
}

func TestAmbiguousFilesAreRefusedWithCauseAndPlace(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for name, test := range map[string]struct{ text, want string }{
		"empty":             {"# nothing\n", "holds no document"},
		"doubled key":       {v4("Cluster", "networking:", "  dnsDomain: a", "  dnsDomain: b"), `line 6, in networking: key "dnsDomain" is given twice`},
		"forgotten divider": {v4("Init") + strings.TrimPrefix(v4("Cluster"), "---\n"), "apiVersion"},
		"doubled kind":      {v4("Init") + v3("Init"), "given twice, at lines 2 and 6"},
		"misspelt kind":     {v4("Clustr"), "did you mean ClusterConfiguration?"},
		"no kind":           {"a: b\n", "line 1 has no kind"},
		"a list":            {"- a\n", "line 1 is not a mapping"},
		"too old":           {strings.Replace(v3("Init"), "beta3", "beta2", 1), "InitConfiguration.apiVersion: must be"},
		"v1beta3 reset":     {v3("Reset"), "ResetConfiguration.apiVersion"},
		"old form of flags": {v4("Cluster", "scheduler: {extraArgs: {v: '2'}}"), "the form of v1beta3"},
		"new form of flags": {v3("Cluster", "scheduler: {extraArgs: [{name: v}]}"), "scheduler.extraArgs: must be a mapping"},
		"new field":         {v3("Cluster", "encryptionAlgorithm: RSA-4096"), "encryptionAlgorithm: unknown field in v1beta3"},
		"moved field":       {v4("Cluster", "apiServer: {timeoutForControlPlane: 1m}"), "timeoutForControlPlane: unknown field"},
		"empty entry":       {v4("Init", "bootstrapTokens:", "-"), "bootstrapTokens[0]: the entry is empty"},
		"zero lifetime":     {v4("Cluster", "certificateValidityPeriod: 0s"), "certificateValidityPeriod: must be longer than zero"},
		"two time-outs": {
			v4("Init", "timeouts: {controlPlaneComponentHealthCheck: 1m}") + v3("Cluster", "apiServer: {timeoutForControlPlane: 2m}"),
			"differs from InitConfiguration.timeouts",
		},
		"alias bomb": {v4("Init", bomb), "alias"},
		"too large":  {v4("Init", "#"+strings.Repeat("x", 4<<20)), "4 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := kubeadmconfig.Parse([]byte(test.text))
			require.ErrorIs(t, err, kubeadmconfig.ErrInvalid)
			assert.ErrorContains(t, err, test.want)
		})
	}
}

func TestTheListOfProblemsIsBounded(t *testing.T) {
	var keys []string
	for i := range 2000 {
		keys = append(keys, fmt.Sprintf("key%d: 1", i))
	}
	assert.Len(t, fieldsOf(t, check(v4("Init", keys...))), 101)
	assert.Len(t, fieldsOf(t, check(kubeletDoc(keys...))), 101)
}

func TestParseLeavesMissingFieldsToValidate(t *testing.T) {
	cfg := parse(t, v4("Join", "discovery: {bootstrapToken: {}}"))
	assert.Equal(t, []string{
		"JoinConfiguration.nodeRegistration.name",
		"JoinConfiguration.discovery.bootstrapToken.token",
		"JoinConfiguration.discovery.bootstrapToken.apiServerEndpoint",
		"JoinConfiguration.discovery.bootstrapToken.caCertHashes",
	}, fieldsOf(t, cfg.Validate()))
}

func TestV1beta3IsConverted(t *testing.T) {
	cfg := ready(t, sample(t, "v1beta3"))
	assert.Equal(t, []kubeadmconfig.Arg{{Name: "audit-log-path", Value: "-"}, {Name: "v", Value: "2"}}, cfg.Cluster.APIServer.ExtraArgs)
	assert.Equal(t, 7*time.Minute, cfg.Timeouts().ControlPlaneComponentHealthCheck)
	assert.Equal(t, 9*time.Minute, cfg.Join.Timeouts.Discovery)
	assert.Equal(t, pki.ECDSAP256, cfg.KeyType())
	assert.NotContains(t, marshal(t, cfg), "v1beta3")

	alone := ready(t, v3("Cluster", "apiServer: {timeoutForControlPlane: 7m}"))
	assert.Equal(t, 7*time.Minute, alone.Timeouts().ControlPlaneComponentHealthCheck)
}

func TestAZeroTimeoutFromKubeadmsMigrationIsTheDefault(t *testing.T) {
	cfg := ready(t, v4("Init", "timeouts: {controlPlaneComponentHealthCheck: 0s}"))
	assert.Equal(t, 4*time.Minute, cfg.Timeouts().ControlPlaneComponentHealthCheck)
}

func TestEndpointWithNoPortTakesTheBindPort(t *testing.T) {
	for given, want := range map[string]string{
		"api.example.com":     "api.example.com:8443",
		"api.example.com:443": "api.example.com:443",
		"2001:db8::6443":      "[2001:db8::6443]:8443",
	} {
		cfg := ready(t, v4("Cluster", "controlPlaneEndpoint: '"+given+"'")+v4("Init", "localAPIEndpoint: {bindPort: 8443}"))
		assert.Equal(t, want, cfg.Endpoint().String())
	}
}

func TestKubeletFieldsNewerThanOurTypesAreKept(t *testing.T) {
	cfg := ready(t, v4("Cluster", "kubernetesVersion: v1.37.0")+kubeletDoc("memoryReservationPolicy: None", "podPidsLimit: 9007199254740993"))
	for _, text := range []string{marshal(t, cfg), string(must(cfg.KubeletConfigOptions()).Document)} {
		assert.Contains(t, text, "memoryReservationPolicy")
		assert.Contains(t, text, "9007199254740993")
	}
	assert.Equal(t, []string{"KubeletConfiguration.memoryReservationPolcy"}, fieldsOf(t, check(kubeletDoc("memoryReservationPolcy: None"))))
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"init", "node", "v1beta3"} {
		f.Add([]byte(sample(f, name)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := kubeadmconfig.Parse(data)
		if err != nil {
			require.ErrorIs(t, err, kubeadmconfig.ErrInvalid)
			return
		}
		_ = cfg.WithDefaults(host()).Validate()
		text := marshal(t, cfg)
		require.Equal(t, text, marshal(t, parse(t, text)))
	})
}

func BenchmarkParse(b *testing.B) {
	text := sample(b, "init")
	for b.Loop() {
		ready(b, text)
	}
}
