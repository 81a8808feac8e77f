//go:build lab && soak

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestKubeadmUpgradesOurs(t *testing.T) {
	installer := buildInstaller(t)
	const from, to = "1.33.4", "1.34.3"
	nodes := lab.New(t, from).Up(1, 2)
	first, worker := nodes[0], nodes[1]
	invite := initWith(t, installer, first, setup{Version: from})
	worker.Run(invite.worker(installer)...)
	first.Install(to)
	worker.Install(to)
	waitReady(first, nodes...)
	first.Kubectl("create", "configmap", "kept", "--from-literal=a=b")

	out := first.Run(kubeadm, "upgrade", "apply", "v"+to, "-y", lab.IgnoredChecks)
	t.Log(out)
	assert.Contains(t, out, "SUCCESS")
	worker.Run(kubeadm, "upgrade", "node", lab.IgnoredChecks)
	for _, node := range nodes {
		node.Run("systemctl", "restart", "kubelet")
	}
	first.Eventually(strings.Repeat("v"+to+" ", 2), lab.Kubectl("get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion} {end}")...)
	waitReady(first, nodes...)
	assert.Contains(t, first.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	t.Log(first.Shell("tail -n 100 /var/lib/kubelet/*.{yaml,env}; ls -laR /etc/kubernetes"), first.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.annotations}"))
}
