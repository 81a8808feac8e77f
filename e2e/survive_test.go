//go:build lab && soak

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// after starts a command and calls then once a step has reported. It returns all that the command printed.
func after(t *testing.T, node *lab.Node, step string, args []string, then func()) string {
	t.Helper()
	var out strings.Builder
	lines, _ := launch(t, node, args)
	for line := range lines {
		fmt.Fprintln(&out, line)
		if then != nil && strings.HasPrefix(line, "["+step+"]") {
			then()
			then = nil
		}
	}
	require.Nil(t, then, "%s never reported:\n%s", step, &out)
	return out.String()
}

func TestFlowsFinishAfterAPowerCut(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, second, worker := nodes[0], nodes[1], nodes[2]
	cut := func(node *lab.Node, args []string, steps ...string) string {
		for _, step := range steps {
			after(t, node, step, args, node.PowerOff)
			node.PowerOn()
		}
		return node.Run(args...)
	}
	first.Write(configFile, setup{}.String())
	invite := readInvitation(t, cut(first, initCommand(installer), "certs/ca", "wait-control-plane"))
	cut(second, invite.controlPlane(installer), "kubelet-start", "etcd-join/learner")
	cut(worker, invite.worker(installer), "kubelet-start")
	waitReady(first, nodes...)
	assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first))

	cut(second, []string{installer, "reset", "--force"}, "remove-etcd-member")
	assertClean(t, second)
	assert.Equal(t, []string{"node1"}, etcdMembers(t, first))
}

// The API server's port is closed for 30 s, just as init is to upload the
// certificates, and again while both kinds of node join.
func TestFlowsRideOutAnOutage(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, second, worker := nodes[0], nodes[1], nodes[2]
	outage := func() {
		first.Shell(`rule="INPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset"; iptables -I $rule
			setsid -f sh -c "sleep 30; iptables -D $rule" </dev/null >/dev/null 2>&1`)
	}
	first.Write(configFile, setup{}.String())
	first.Run(initCommand(installer, "--only-phases", "certs,kubeconfig,etcd,control-plane,kubelet-start,wait-control-plane")...)
	outage()
	out := first.Run(initCommand(installer, "--skip-phases", "kubelet-start,wait-control-plane")...)
	assert.Contains(t, out, "[upload-certs] waiting for the API server")
	invite := readInvitation(t, out)
	assert.Len(t, strings.Fields(first.Kubectl("get", "secrets", "-n", "kube-system", "-o", "name")), 3)

	var joins errgroup.Group
	out = after(t, second, "kubelet-start", invite.controlPlane(installer), func() {
		outage()
		joins.Go(func() error { return explain(worker.Try(invite.worker(installer)...)) })
	})
	assert.Contains(t, out, "exit 0")
	require.NoError(t, joins.Wait())
	waitReady(first, nodes...)
	assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first))
}

func TestFourControlPlanesJoinAtOnce(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3, 4, 5)
	invite := initWith(t, installer, nodes[0], setup{})
	var joins errgroup.Group
	for _, node := range nodes[1:] {
		joins.Go(func() error { return explain(node.Try(invite.controlPlane(installer)...)) })
	}
	require.NoError(t, joins.Wait())
	assert.Equal(t, []string{"node1", "node2", "node3", "node4", "node5"}, etcdMembers(t, nodes[0]))
	waitReady(nodes[0], nodes...)
}

// The node gets a third of a core, and etcd is held back until the API server has given up on it.
func TestASlowStartIsLeftAlone(t *testing.T) {
	installer := buildInstaller(t)
	node := lab.New(t, "").Up(1)[0]
	require.NoError(t, os.WriteFile("/sys/fs/cgroup/cpu/lab-1/cpu.cfs_quota_us", []byte("33000"), 0))
	node.Write("/var/lib/patches/etcd.yaml", fmt.Sprintf(`spec:
  initContainers: [{name: late, image: %q, volumeMounts: [{name: logs, mountPath: /logs}],
    command: [/busybox, sh, -c, "until [ -e /logs/*apiserver*/*/1.log ]; do /busybox sleep 1; done"]}]
  volumes: [{name: logs, hostPath: {path: /var/log/pods}}]`, lab.ShellImage))

	node.Write(configFile, setup{Init: "patches: {directory: /var/lib/patches}"}.String())
	out := node.Run(initCommand(installer)...)
	assert.Regexp(t, `\[wait-control-plane\] waiting for .*etcd.* \(\d+s\)`, out, "a long wait shows signs of life")
	assert.Contains(t, node.Shell("ls /var/log/pods/*apiserver*/*/"), "1.log", "the API server was started again")
}
