//go:build lab && soak

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestRestartsUnderWatch(t *testing.T) {
	driver := lab.Build(t, "cluster/internal/restart/driver")
	c := startLiveCluster(t, "")
	components := []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	manifests := func(node *lab.Node) string { return node.Shell("cd /etc/kubernetes/manifests; ls -A; sha256sum *") }
	// restarts runs the driver, and sees that so many of the node's five programs are new.
	restarts := func(t *testing.T, node *lab.Node, count int, args ...string) {
		t.Helper()
		before := strings.Split(nodeProcesses(node), "\n")
		out, err := node.Try(append([]string{"timeout", "100", driver}, args...)...)
		require.NoError(t, err, out)
		t.Logf("%s:\n%s", node.Name, out)
		fresh := 0
		for process := range strings.Lines(nodeProcesses(node)) {
			if !slices.Contains(before, strings.TrimSpace(process)) {
				fresh++
			}
		}
		assert.GreaterOrEqual(t, fresh, count)
	}
	stage := func(name string, run func(t *testing.T)) {
		if !t.Run(name, func(t *testing.T) {
			w := c.watch(t)
			run(t)
			w.verify()
		}) {
			t.FailNow()
		}
	}

	stage("every program", func(t *testing.T) {
		for _, node := range c.controlPlanes {
			before := manifests(node.For(t))
			restarts(t, node.For(t), 5, append([]string{"settle", "kubelet"}, components...)...)
			assert.Equal(t, before, manifests(node.For(t)))
		}
		restarts(t, c.worker.For(t), 1, "settle", "kubelet", "etcd")
	})

	stage("every manifest", func(t *testing.T) {
		for _, node := range c.controlPlanes {
			restarts(t, node.For(t), 4, append([]string{"replace", "-"}, components...)...)
		}
	})

	stage("again and again", func(t *testing.T) {
		for range 3 {
			restarts(t, c.nodes[1].For(t), 2, "settle", "kube-apiserver", "kube-scheduler")
		}
		c.nodes[0].For(t).Kubectl("rollout", "restart", "deployment/"+liveClient)
		c.nodes[0].For(t).Kubectl("rollout", "status", "--timeout=60s", "deployment/"+liveClient)
	})

	stage("a broken flag", func(t *testing.T) {
		node := c.nodes[2].For(t)
		out := fails(t, node, "timeout", "100", driver, "replace", "--no-such-flag", "kube-apiserver")
		t.Log(out)
		assert.Contains(t, out, "unknown flag: --no-such-flag")
		assert.Contains(t, out, "kube-apiserver restarted in")
		assert.NotContains(t, node.Read("/etc/kubernetes/manifests/kube-apiserver.yaml"), "no-such-flag")
	})

	stage("a kill leaves the API server to come back by itself", func(t *testing.T) {
		node := c.nodes[1].For(t)
		out, killed := killAt(t, node, "restarting etcd", driver, "settle", "etcd")
		require.True(t, killed, out)
		start := time.Now()
		node.Eventually("ok", "bash", "-c", balancerCurl+"-f https://"+node.IPv4+":6443/readyz")
		t.Logf("it was back after %s", time.Since(start).Round(time.Second))
		restarts(t, node, 2, "settle")
		assert.NotContains(t, node.Shell("cat /etc/kubernetes/manifests/*; ls /var/lib/kubelet"), "kubeboot.io/stand-in")
		assertChangesNothing(t, node, func() { node.Run(driver, "settle") })
	})

	t.Run("etcd is not stopped while another member is down", func(t *testing.T) {
		node := c.nodes[0].For(t)
		c.nodes[2].For(t).PowerOff()
		before := node.Shell("pgrep '^(etcd|kube-apiserver)'")
		assert.Contains(t, fails(t, node, driver, "settle", "etcd"), "waiting for node3")
		assert.Equal(t, before, node.Shell("pgrep '^(etcd|kube-apiserver)'"))
	})
}
