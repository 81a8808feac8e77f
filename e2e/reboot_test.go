//go:build lab

package e2e

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// The nodes have a runtime and the kubelet's package, whose unit is disabled and passes no flags.
func TestAClusterWithNothingOfKubeadmsIsBackAfterEveryNodeReboots(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3, 4)
	lab.LogOnFailure(t, nodes...)
	first, worker := nodes[0], nodes[3]
	for _, node := range nodes {
		node.Run(installer, "balance", "install")
		node.Run(installer, "certs", "install-timer")
	}
	invite := initWith(t, installer, first, setup{})
	nodes[1].Run(invite.controlPlane(installer)...)
	nodes[2].Run(invite.controlPlane(installer)...)
	worker.Run(invite.worker(installer, "--balancer")...)
	waitReady(first, nodes...)
	first.Kubectl("create", "configmap", "kept", "--from-literal=a=b")

	var reboots sync.WaitGroup
	for _, node := range nodes {
		reboots.Go(node.Reboot)
	}
	reboots.Wait()
	for _, node := range nodes {
		// A Node still shows Ready from before, so its kubelet must report this boot.
		boot := strings.TrimSpace(node.Read("/proc/sys/kernel/random/boot_id"))
		first.Eventually(boot+" True", lab.Kubectl("get", "node", node.Name, "--request-timeout=5s",
			"-o", `jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}`)...)
		assertKubeletIsClosed(t, node)
		assert.NotContains(t, node.Shell("ls /usr/bin /usr/lib/systemd/system/kubelet* /etc/systemd/system/kubelet*"), "kubeadm")
		assert.Equal(t, "active\nactive\n", node.Run("systemctl", "is-active", "kubeboot-balancer", "kubeboot-renew.timer"))
		node.Eventually("Nothing is wrong", installer, "doctor")
	}
	assert.Equal(t, []string{"node1", "node2", "node3"}, etcdMembers(t, first))
	assert.Contains(t, first.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	assertServiceWorks(t, first, nodes[1], worker, 1)

	t.Run("the timer renews what is due, and nothing else", func(t *testing.T) {
		node := nodes[1].For(t)
		assertChangesNothing(t, node, func() { node.Run("systemctl", "start", "kubeboot-renew.service") })
		node.Run(installer, "certs", "renew", "front-proxy-client", "--validity=1m")
		// The timer makes up for a day that it has missed. Only its random delay is taken away.
		node.Write("/run/systemd/system/kubeboot-renew.timer.d/now.conf", "[Timer]\nRandomizedDelaySec=0\n")
		node.Shell(`systemctl stop kubeboot-renew.timer; touch -d '2 days ago' /var/lib/systemd/timers/stamp-kubeboot-renew.timer
			systemctl daemon-reload; systemctl start kubeboot-renew.timer`)
		node.Eventually("front-proxy-client.crt updated", "journalctl", "--unit=kubeboot-renew")
		assert.Regexp(t, `front-proxy-client .* 364d`, node.Run(installer, "certs", "check-expiration"))
	})
	t.Run("installing again restarts the balancer only for another command", func(t *testing.T) {
		worker := worker.For(t)
		balancer := func() string { return worker.Shell("pgrep -af '^[^ ]*installer balance'") }
		before := balancer()
		worker.Run(installer, "balance", "install")
		assert.Equal(t, before, balancer())
		worker.Run(installer, "balance", "install", "--server", "[fd00:18::2]:6443")
		assert.Contains(t, balancer(), "--server=[fd00:18::2]:6443")
	})
}
