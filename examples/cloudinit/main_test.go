package main

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	header      = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: "
	clusterYAML = header + "ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\n"
	initYAML    = header + "InitConfiguration\nnodeRegistration: {name: first}\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.1}\n"
)

func render(t *testing.T, config string) (string, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeadm.yaml")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	var out strings.Builder
	err := run(t.Context(), file, &out)
	return out.String(), err
}

func TestTheUserDataHoldsAWholeNode(t *testing.T) {
	patches := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(patches, "kubeletconfiguration.yaml"), []byte("healthzPort: 4321"), 0o600))
	out, err := render(t, clusterYAML+initYAML+"patches: {directory: '"+patches+"'}\n")
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(out, "#cloud-config\n"))
	assert.Contains(t, out, `permissions: "0600"`, "YAML would read a bare mode as a number")
	var boot userData
	require.NoError(t, yaml.UnmarshalStrict([]byte(out), &boot))
	assert.Contains(t, boot.RunCmd, []string{"systemctl", "restart", "kubelet"})

	var node store.Memory
	for _, f := range boot.WriteFiles {
		assert.Regexp(t, "^/(etc/kubernetes|var/lib/kubelet)/", f.Path)
		if strings.HasSuffix(f.Path, ".key") || strings.HasSuffix(f.Path, ".conf") {
			assert.Equal(t, "0600", f.Permissions, f.Path)
		}
		data, err := base64.StdEncoding.DecodeString(f.Content)
		require.NoError(t, err)
		require.NoError(t, node.Create(t.Context(), f.Path, data, store.Private))
	}
	_, err = kubelet.LoadKubeconfig(t.Context(), &node)
	require.NoError(t, err)
	settings, err := kubelet.ReadSettings(t.Context(), &node)
	require.NoError(t, err)
	assert.Equal(t, "first", settings.NodeName)
	assert.EqualValues(t, 4321, settings.Health.Port())
	for _, component := range staticpod.Components() {
		pod, err := staticpod.Read(t.Context(), store.Sub(&node, settings.StaticPodPath), component)
		require.NoError(t, err)
		for _, arg := range staticpod.ArgsOf(pod) {
			if strings.HasPrefix(arg.Value, "/etc/kubernetes/") {
				_, err := node.Read(t.Context(), arg.Value)
				require.NoError(t, err, "%s --%s", component, arg.Name)
			}
		}
	}
}

func TestWhatOnlyTheMachineKnowsMustBeGiven(t *testing.T) {
	for field, config := range map[string]string{
		"kubernetesVersion": initYAML,
		"advertiseAddress":  clusterYAML + header + "InitConfiguration\nnodeRegistration: {name: first}\n",
		"name":              clusterYAML + header + "InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.1}\n",
	} {
		out, err := render(t, config)
		require.ErrorContains(t, err, field)
		assert.Empty(t, out)
	}
}
