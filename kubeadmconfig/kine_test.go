package kubeadmconfig_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/staticpod"
)

func TestEtcdOnASocketOrPlainHTTPIsAcceptedWhereKubeadmAcceptsIt(t *testing.T) {
	const withTLS = ", caFile: /e/ca.crt, certFile: /e/client.crt, keyFile: /e/client.key"
	eachRelease(t, "kubeadm", func(t *testing.T, version, kubeadm string) {
		for _, url := range []string{"unix:///run/kine/kine.sock", "unix://kine.sock", "http://192.0.2.20:2379", "/run/kine/kine.sock"} {
			for _, files := range []string{"", withTLS} {
				text := v4("Init", namedInit) + v4("Cluster", "kubernetesVersion: "+version, fmt.Sprintf("etcd: {external: {endpoints: [%q]%s}}", url, files))
				_, theirs := kubeadmConfig(t, kubeadm, text, "validate", "--config")
				ours := check(text)
				require.Equal(t, theirs == nil, ours == nil, "%s%s\nkubeadm: %v\nours: %v", url, files, theirs, ours)
				if ours == nil {
					flags := must(staticpod.Flags(must(ready(t, text).StaticPodOptions()), staticpod.APIServer))
					assert.Equal(t, []string{url}, flags.All("etcd-servers"))
					assert.Empty(t, flags.All("etcd-cafile"))
				}
			}
		}
	})
}
