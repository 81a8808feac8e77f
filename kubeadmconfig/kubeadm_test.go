package kubeadmconfig_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/release"
)

// These leave kubeadm nothing to look up on this host or on the network.
const (
	namedNode = "nodeRegistration: {name: cp-1, criSocket: 'unix:///run/test/runtime.sock'}"
	namedInit = namedNode + "\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.10}\nbootstrapTokens: [{token: " + wholeToken + "}]"
)

// eachRelease runs a test with one program of each release.
func eachRelease(t *testing.T, name string, test func(t *testing.T, version, program string)) {
	t.Parallel()
	for _, version := range releasetest.Chosen() {
		t.Run(version.String(), func(t *testing.T) {
			programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: version, Names: []string{name}})
			require.NoError(t, err)
			test(t, version.String(), programs.Path(name))
		})
	}
}

// kubeadmConfig runs "kubeadm config ARGS FILE" on a file that holds text.
func kubeadmConfig(t *testing.T, kubeadm, text string, args ...string) (string, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), kubeadm, append(append([]string{"config"}, args...), file)...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(out), nil
}

func inputs(t *testing.T, version string) map[string]string {
	edits := []string{"v1.31.4", version, "1.31.4", version}
	for gate, stage := range release.MustParse(version).KubeadmGates() {
		if stage == release.GateRemoved {
			edits = append(edits, gate+": true", "")
		}
	}
	at := strings.NewReplacer(edits...)
	return map[string]string{
		"least":   v4("Init", namedInit) + v4("Cluster", "kubernetesVersion: "+version),
		"worker":  v4("Join", namedNode, byToken),
		"init":    at.Replace(sample(t, "init")),
		"node":    sample(t, "node"),
		"v1beta3": at.Replace(sample(t, "v1beta3")),
	}
}

// comparableText leaves out a default that differs: we pull images together.
func comparableText(t *testing.T, cfg *kubeadmconfig.Config) string {
	return strings.ReplaceAll(marshal(t, cfg), "  imagePullSerial: true\n", "")
}

func TestKubeadmAcceptsWhatWeWriteOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for name, text := range inputs(t, version) {
			for _, cfg := range []*kubeadmconfig.Config{parse(t, text), ready(t, text)} {
				_, err := kubeadmConfig(t, kubeadm, marshal(t, cfg), "validate", "--config")
				assert.NoError(t, err, name)
			}
		}
	})
}

func TestDefaultsAndStoredTextAreKubeadmsOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for name, text := range inputs(t, version) {
			if release.MustParse(version).Minor() == 36 {
				// That kubeadm fails to migrate any UpgradeConfiguration.
				text = strings.Join(slices.DeleteFunc(strings.SplitAfter(text, "---\n"), func(document string) bool {
					return strings.Contains(document, "kind: UpgradeConfiguration")
				}), "")
			}
			migrated, err := kubeadmConfig(t, kubeadm, text, "migrate", "--old-config")
			if name == "v1beta3" && release.MustParse(version).Minor() >= 37 {
				assert.ErrorContains(t, err, "old API spec", "only we still convert v1beta3")
				continue
			}
			require.NoError(t, err, name)
			ours, theirs := ready(t, text), parse(t, migrated)
			if ours.Cluster != nil {
				// kubeadm fills these in whenever it reads, so we store no copy that could go stale.
				if external := ours.Cluster.Etcd.External; external != nil && release.MustParse(version).KubeadmTakesEtcdHTTPEndpoints() {
					external.HTTPEndpoints = external.Endpoints
				}
				stored := must(kubeadmconfig.Objects(ours.Cluster))[0].(*corev1.ConfigMap).Data[kubeadmconfig.ConfigMapKey]
				assert.Contains(t, strings.Split(migrated, "---\n"), stored, name)
			}
			// migrate drops these documents, and a v1beta4 Init's first time-out. From 1.37 it keeps Upgrade.
			ours.Kubelet, ours.KubeProxy = nil, nil
			if theirs.Upgrade == nil {
				ours.Upgrade = nil
			} else {
				theirs.Upgrade.Plan.EtcdUpgrade = ours.Upgrade.Plan.EtcdUpgrade
			}
			if ours.Init != nil && name != "v1beta3" {
				ours.Init.Timeouts.ControlPlaneComponentHealthCheck = theirs.Init.Timeouts.ControlPlaneComponentHealthCheck
			}
			assert.Equal(t, comparableText(t, theirs), comparableText(t, ours), name)
		}
	})
}

func TestKubeadmsPrintedDefaultsAreReadOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, _, kubeadm string) {
		for _, args := range []string{"init-defaults --component-configs=KubeletConfiguration,KubeProxyConfiguration", "join-defaults", "reset-defaults", "upgrade-defaults"} {
			out, err := exec.CommandContext(t.Context(), kubeadm, strings.Fields("config print "+args)...).Output()
			require.NoError(t, err, args)
			require.NoError(t, check(string(out)), args)
			if theirs := parse(t, string(out)); theirs.Upgrade != nil {
				theirs.Upgrade.Plan.EtcdUpgrade = nil
				assert.Equal(t, comparableText(t, theirs), comparableText(t, ready(t, v4("Upgrade"))))
			}
		}
	})
}

func TestImagesAreKubeadmsOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for _, name := range []string{"least", "init"} {
			text := strings.Replace(inputs(t, version)[name], "disabled: true", "disabled: false", 1)
			out, err := kubeadmConfig(t, kubeadm, text, "images", "list", "--config")
			require.NoError(t, err)
			assert.Equal(t, strings.Fields(out), must(ready(t, text).ImageList()), name)
		}
	})
}

func TestFeatureGatesLiveAsLongAsInKubeadmOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		help, err := exec.CommandContext(t.Context(), kubeadm, "config", "images", "list", "--help").Output()
		require.NoError(t, err)
		for _, gate := range []string{"ControlPlaneKubeletLocalMode", "EtcdLearnerMode", "NodeLocalCRISocket", "PublicKeysECDSA", "WaitForAllControlPlaneComponents"} {
			err := check(v4("Cluster", "kubernetesVersion: "+version, "featureGates: {"+gate+": true}"))
			assert.Equal(t, strings.Contains(string(help), gate+"="), err == nil, gate)
		}
	})
}

func TestGatesAreThoseThatKubeadmListsOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		help, err := exec.CommandContext(t.Context(), kubeadm, "config", "images", "list", "--help").Output()
		require.NoError(t, err)
		var theirs, ours []string
		defaults := map[string]bool{}
		for _, match := range regexp.MustCompile(`(\w+)=true\|false \(.*default=(\w+)`).FindAllStringSubmatch(string(help), -1) {
			theirs, defaults[match[1]] = append(theirs, match[1]), match[2] == "true"
		}
		for gate, stage := range release.MustParse(version).KubeadmGates() {
			if stage == release.GateOpen || stage == release.GateLocked {
				ours = append(ours, gate)
			}
		}
		assert.ElementsMatch(t, theirs, ours)

		features := must(ready(t, v4("Cluster", "kubernetesVersion: "+version)).Features())
		for gate, on := range map[string]bool{"ControlPlaneKubeletLocalMode": features.ControlPlaneKubeletLocalMode, "NodeLocalCRISocket": features.NodeLocalCRISocket} {
			if want, listed := defaults[gate]; listed {
				assert.Equal(t, want, on, gate)
			}
		}
	})
}

func TestNewerFieldsAreTakenWhereKubeadmTakesThemOnEachRelease(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		const external = "etcd: {external: {endpoints: ['https://192.0.2.20:2379'], caFile: /ca.crt, certFile: /client.crt, keyFile: /client.key, "
		for _, field := range []string{
			"encryptionAlgorithm: ECDSA-P384",
			external + "httpEndpoints: ['https://192.0.2.20:2382']}}",
			external + "httpEndpoints: ['http://192.0.2.20:2381']}}",
		} {
			text := v4("Init", namedInit) + v4("Cluster", "kubernetesVersion: "+version, field)
			_, theirs := kubeadmConfig(t, kubeadm, text, "validate", "--config")
			ours := check(text)
			assert.Equal(t, theirs == nil, ours == nil, "%s\nkubeadm: %v\nours: %v", field, theirs, ours)
		}
	})
}

func TestServiceRangeIsRefusedOnlyWhereTheAPIServerWouldOnEachRelease(t *testing.T) {
	eachRelease(t, "kube-apiserver", func(t *testing.T, version, apiServer string) {
		for _, test := range []struct{ subnet, gates string }{
			{"2001:db8:1::/64", ""},
			{"10.0.0.0/11", ""},
			{"2001:db8:1::/64", "MultiCIDRServiceAllocator=true,DisableAllocatorDualWrite=true"},
		} {
			// Given no etcd, it lists what is wrong with its flags and exits.
			out, err := exec.CommandContext(t.Context(), apiServer, "--cert-dir="+t.TempDir(), "--bind-address=127.0.0.1", "--advertise-address=192.0.2.10",
				"--service-cluster-ip-range="+test.subnet, "--feature-gates="+test.gates).CombinedOutput()
			require.Error(t, err)
			require.Contains(t, string(out), "--etcd-servers")
			_, err = kubeadmconfig.Parse([]byte(v4("Cluster", "kubernetesVersion: "+version, "networking: {serviceSubnet: '"+test.subnet+"'}",
				"apiServer: {extraArgs: [{name: feature-gates, value: '"+test.gates+"'}]}")))
			assert.Equal(t, strings.Contains(string(out), "too large"), err != nil, test)
		}
	})
}
