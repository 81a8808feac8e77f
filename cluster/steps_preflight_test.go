package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func TestPreflightLooksAtTheEtcdThatIsConfigured(t *testing.T) {
	external := kubeadmconfig.Etcd{External: &kubeadmconfig.ExternalEtcd{CAFile: "/ca", CertFile: "/cert", KeyFile: "/key"}}
	withKey := &kubeadmconfig.JoinConfiguration{ControlPlane: &kubeadmconfig.JoinControlPlane{CertificateKey: certshare.GenerateKey()}}
	for name, test := range map[string]struct {
		etcd    kubeadmconfig.Etcd
		join    *kubeadmconfig.JoinConfiguration
		dataDir string
		files   []string
	}{
		"a local one's folder":                   {etcd: kubeadmconfig.Etcd{Local: &kubeadmconfig.LocalEtcd{DataDir: "/srv/etcd"}}, dataDir: "/srv/etcd"},
		"an external one's files":                {etcd: external, files: []string{"/ca", "/cert", "/key"}},
		"no files that a certificate key brings": {etcd: external, join: withKey},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := &kubeadmconfig.Config{Cluster: &kubeadmconfig.ClusterConfiguration{Etcd: test.etcd}, Join: test.join}
			opts, err := describeNode(cfg.WithDefaults(kubeadmconfig.Node{}))
			require.NoError(t, err)
			assert.Equal(t, test.dataDir, opts.EtcdDataDir)
			assert.Equal(t, test.files, opts.ExternalEtcdFiles)
		})
	}
}
