package main

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	header      = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: "
	clusterYAML = header + "ClusterConfiguration\n"
	quickYAML   = clusterYAML + "encryptionAlgorithm: ECDSA-P256\n"
	ec2Limit    = 16000
)

func renderConfig(t *testing.T, config string, limit int) ([]byte, pki.Pin, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeadm.yaml")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	return render(t.Context(), file, "installer", limit)
}

// boot returns the files that cloud-init would write.
func boot(t *testing.T, data []byte) (*store.Memory, cloudConfig) {
	t.Helper()
	require.True(t, bytes.HasPrefix(data, []byte("#cloud-config\n")))
	var config cloudConfig
	require.NoError(t, yaml.UnmarshalStrict(data, &config))
	node := &store.Memory{}
	for _, f := range config.WriteFiles {
		content := []byte(f.Content)
		if f.Encoding == "b64" {
			content, _ = base64.StdEncoding.DecodeString(f.Content)
		}
		require.NoError(t, node.Create(t.Context(), f.Path, content, store.Private))
	}
	return node, config
}

func TestTheDefaultsFitEC2AsText(t *testing.T) {
	data, pin, err := renderConfig(t, clusterYAML, ec2Limit)
	require.NoError(t, err)
	assert.LessOrEqual(t, len(data), ec2Limit)
	node, config := boot(t, data)
	modes := map[string]string{}
	for _, f := range config.WriteFiles {
		modes[f.Path] = f.Permissions
	}
	const dir = pki.DefaultDir
	assert.Equal(t, map[string]string{
		configPath: "0600", dir + "/sa.key": "0600", dir + "/sa.pub": "0600", dir + "/ca.crt": "0644", dir + "/ca.key": "0600",
		dir + "/etcd/ca.crt": "0644", dir + "/etcd/ca.key": "0600", dir + "/front-proxy-ca.crt": "0644", dir + "/front-proxy-ca.key": "0600",
	}, modes)
	assert.Contains(t, config.RunCmd, []string{"installer", "init", "--config", configPath, "--skip-token-print"})

	ca, err := pki.LoadCA(t.Context(), store.Sub(node, dir), pki.ClusterCA)
	require.NoError(t, err)
	assert.Equal(t, pki.PinOf(ca.Cert), pin)
	shipped, err := node.Read(t.Context(), configPath)
	require.NoError(t, err)
	assert.NotRegexp(t, "name:|advertiseAddress|kubernetesVersion", string(shipped), "these are for the machine to say")
}

func TestTheLargestKeysFitEC2Gzipped(t *testing.T) {
	data, _, err := renderConfig(t, clusterYAML+"encryptionAlgorithm: RSA-4096\n", ec2Limit)
	require.NoError(t, err)
	assert.LessOrEqual(t, len(data), ec2Limit)
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	require.NoError(t, err)
	text, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	_, config := boot(t, text)
	assert.Len(t, config.WriteFiles, 9)
}

func TestPatchesReachTheMachineInTheirOrder(t *testing.T) {
	dir := store.Dir(t.TempDir())
	for name, content := range map[string]string{
		"a/etcd9+merge.json": `{"metadata": {"labels": {"n": "1"}}}`, "b/etcd1.yaml": "metadata: {labels: {n: \"2\"}}\r\n",
		"kubeletconfiguration.yaml": "\xff\xfe{\x00}\x00", "README": "not a patch",
	} {
		require.NoError(t, dir.Write(t.Context(), name, []byte(content), store.Public))
	}
	data, _, err := renderConfig(t, quickYAML+header+"InitConfiguration\npatches: {directory: '"+string(dir)+"'}\n", ec2Limit)
	require.NoError(t, err)
	node, _ := boot(t, data)
	shipped, err := node.Read(t.Context(), configPath)
	require.NoError(t, err)
	cfg, err := kubeadmconfig.Parse(shipped)
	require.NoError(t, err)

	load := func(dir store.Store) []staticpod.Patch {
		patches, err := staticpod.LoadPatches(t.Context(), dir)
		require.NoError(t, err)
		require.Len(t, patches, 3)
		for i := range patches {
			patches[i].Source = ""
		}
		return patches
	}
	assert.Equal(t, load(dir), load(store.Sub(node, cfg.PatchesDir())))
}

func TestAnIPv6ClusterWithExternalEtcdGetsNoEtcdCA(t *testing.T) {
	data, _, err := renderConfig(t, quickYAML+"networking: {serviceSubnet: 'fd00:96::/112'}\netcd: {external: {endpoints: ['http://etcd.example:2379']}}", ec2Limit)
	require.NoError(t, err)
	assert.NotContains(t, string(data), "etcd/ca.key")
}

func TestWhatWouldNotBootIsRefused(t *testing.T) {
	_, _, err := renderConfig(t, quickYAML, 1000)
	assert.ErrorContains(t, err, "the limit is 1000")
	_, _, err = renderConfig(t, quickYAML+"networking: {serviceSubnet: 10.96.0.0/30}", ec2Limit)
	assert.ErrorContains(t, err, "serviceSubnet")
}
