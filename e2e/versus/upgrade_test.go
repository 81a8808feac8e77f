//go:build lab

package versus

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// BenchmarkUpgrade upgrades a control plane that kubeadm made, once its add-ons run.
func BenchmarkUpgrade(b *testing.B) {
	const from, to = "1.36.3", lab.DefaultVersion
	config := configFile(b, from, "")
	onFreshNodes(b, from, 1, func(t *trial) {
		node := t.nodes[0]
		node.Run("kubeadm", "init", "--config", config, lab.IgnoredChecks)
		node.Eventually("condition met", lab.Kubectl("wait", "-n", "kube-system", "--for=condition=Available", "deployment/coredns")...)
		for _, pod := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			node.Eventually("condition met", lab.Kubectl("wait", "-n", "kube-system", "--for=condition=Ready", "pod/"+pod+"-"+node.Name)...)
		}
		node.Install(to)
		t.record("upgrade of one control plane, 1.36 to 1.37", t.run(node, "upgrade", "apply", "v"+to, "-y", lab.IgnoredChecks).took)
		require.Contains(t, node.Kubectl("get", "--raw", "/version"), "v"+to)
	})
}
