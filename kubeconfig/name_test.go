package kubeconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/kubeconfig"
)

func TestARenamedClusterKeepsItsContextsAndOverwritesNoOther(t *testing.T) {
	cfg := must(kubeconfig.Parse([]byte(`
clusters:
- {name: ours, cluster: {server: "https://192.0.2.1:6443"}}
- {name: theirs, cluster: {server: "https://192.0.2.2:6443"}}
contexts:
- {name: a, context: {cluster: ours}}
- {name: b, context: {cluster: ours}}
- {name: c, context: {cluster: theirs}}
current-context: a`)))
	raw := cfg.WithClusterName("blue").Raw()
	assert.Equal(t, cfg.Raw().Clusters["ours"], raw.Clusters["blue"])
	assert.NotContains(t, raw.Clusters, "ours")
	for context, cluster := range map[string]string{"a": "blue", "b": "blue", "c": "theirs"} {
		assert.Equal(t, cluster, raw.Contexts[context].Cluster)
	}
	for _, name := range []string{"", "ours", "theirs"} {
		assert.Equal(t, cfg.Raw(), cfg.WithClusterName(name).Raw())
	}
}
