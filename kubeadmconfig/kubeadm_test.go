package kubeadmconfig_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/clustertest"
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
	for _, version := range []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"} {
		t.Run(version, func(t *testing.T) {
			programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: release.MustParse(version), Names: []string{name}})
			require.NoError(t, err)
			test(t, version, programs.Path(name))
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
	at := strings.NewReplacer("1.31.4", version)
	return map[string]string{
		"least":   v4("Init", namedInit) + v4("Cluster", "kubernetesVersion: "+version),
		"worker":  v4("Join", namedNode, byToken),
		"init":    at.Replace(sample(t, "init")),
		"node":    sample(t, "node"),
		"v1beta3": at.Replace(sample(t, "v1beta3")),
	}
}

// comparableText leaves out the one default that differs: we pull images together.
func comparableText(t *testing.T, cfg *kubeadmconfig.Config) string {
	return strings.ReplaceAll(marshal(t, cfg), "  imagePullSerial: true\n", "")
}

func TestKubeadmAcceptsWhatWeWrite(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for name, text := range inputs(t, version) {
			for _, cfg := range []*kubeadmconfig.Config{parse(t, text), ready(t, text)} {
				_, err := kubeadmConfig(t, kubeadm, marshal(t, cfg), "validate", "--config")
				assert.NoError(t, err, name)
			}
		}
	})
}

func TestDefaultsAndStoredTextAreKubeadms(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for name, text := range inputs(t, version) {
			migrated, err := kubeadmConfig(t, kubeadm, text, "migrate", "--old-config")
			require.NoError(t, err, name)
			ours, theirs := ready(t, text), parse(t, migrated)
			if ours.Cluster != nil {
				stored := must(kubeadmconfig.Objects(ours.Cluster))[0].(*corev1.ConfigMap).Data[kubeadmconfig.ConfigMapKey]
				assert.Contains(t, strings.Split(migrated, "---\n"), stored, name)
			}
			// migrate drops these documents, and a v1beta4 Init's first time-out.
			ours.Upgrade, ours.Kubelet, ours.KubeProxy = nil, nil, nil
			if ours.Init != nil && name != "v1beta3" {
				ours.Init.Timeouts.ControlPlaneComponentHealthCheck = theirs.Init.Timeouts.ControlPlaneComponentHealthCheck
			}
			assert.Equal(t, comparableText(t, theirs), comparableText(t, ours), name)
		}
	})
}

func TestKubeadmsPrintedDefaultsAreRead(t *testing.T) {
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

func TestImagesAreKubeadms(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for _, name := range []string{"least", "init"} {
			text := strings.Replace(inputs(t, version)[name], "disabled: true", "disabled: false", 1)
			out, err := kubeadmConfig(t, kubeadm, text, "images", "list", "--config")
			require.NoError(t, err)
			assert.Equal(t, strings.Fields(out), must(ready(t, text).ImageList()), name)
		}
	})
}

func TestFeatureGatesLiveAsLongAsInKubeadm(t *testing.T) {
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		help, err := exec.CommandContext(t.Context(), kubeadm, "config", "images", "list", "--help").Output()
		require.NoError(t, err)
		for _, gate := range []string{"ControlPlaneKubeletLocalMode", "EtcdLearnerMode", "NodeLocalCRISocket", "PublicKeysECDSA", "WaitForAllControlPlaneComponents"} {
			err := check(v4("Cluster", "kubernetesVersion: "+version, "featureGates: {"+gate+": true}"))
			assert.Equal(t, strings.Contains(string(help), gate+"="), err == nil, gate)
		}
	})
}

func TestServiceRangeIsRefusedOnlyWhereTheAPIServerWould(t *testing.T) {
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
