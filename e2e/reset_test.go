//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestInitResetInit(t *testing.T) {
	installer := buildInstaller(t)
	node := lab.New(t, "").Up(1)[0]
	// The kubelet's folder is a link to a disk of its own, and etcd's is a disk that holds other things.
	node.Shell(`mkdir -p /var/lib/{disk,data,etcd,etcd-disk,volume}; mount --bind /var/lib/disk /var/lib/data; ln -s data /var/lib/kubelet
		mount --bind /var/lib/etcd-disk /var/lib/etcd; echo kept >/var/lib/volume/file`)
	before := initWith(t, installer, node, setup{})
	node.Shell(`echo kept >/var/lib/etcd/backup
		mkdir -p /var/lib/kubelet/plugins/csi; mount --bind /var/lib/volume /var/lib/kubelet/plugins/csi
		cd /var/lib/kubelet/plugins/csi; setsid -f bash -c 'echo $$ >/run/user.pid; exec sleep inf' </dev/null >/dev/null 2>&1`)

	assert.Contains(t, fails(t, node, installer, "reset"), "nothing was reset")
	assert.Contains(t, fails(t, node, installer, "reset", "--force"), "/var/lib/data/plugins/csi")
	assert.Equal(t, "kept\n", node.Read("/var/lib/volume/file"))
	assert.Contains(t, fails(t, node, initCommand(installer)...), "run reset again")

	node.Shell(`pid=$(cat /run/user.pid); kill $pid; while [[ -e /proc/$pid/cwd ]]; do sleep 0.05; done`)
	node.Run(installer, "reset", "--force")
	assert.Equal(t, "kept\n", node.Read("/var/lib/volume/file"))
	assert.Equal(t, "backup\n", node.Shell("mountpoint -q /var/lib/data; mountpoint -q /var/lib/etcd; ls /var/lib/etcd; rm /var/lib/etcd/backup"))
	assertClean(t, node)
	node.Run(installer, "reset", "--force")

	after := initWith(t, installer, node, setup{})
	assert.NotEqual(t, before.pin, after.pin)
	assert.NotEqual(t, before.token, after.token)
	waitReady(node, node)
}

func TestResetKeepsDataUnlessTheMemberHasLeft(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2)
	first, second := nodes[0], nodes[1]
	second.Run(initWith(t, installer, first, setup{}).controlPlane(installer)...)
	first.PowerOff()

	out := fails(t, second, installer, "reset", "--force")
	assert.Contains(t, out, "its data is kept")
	assert.Contains(t, out, "--discard-etcd-data")
	assert.FileExists(t, second.Disk("/var/lib/etcd/member/snap/db"))
	assert.FileExists(t, second.Disk("/etc/kubernetes/manifests/etcd.yaml"))

	assert.Contains(t, second.Run(installer, "reset", "--force", "--discard-etcd-data"), "may still be in its cluster")
	assertClean(t, second)
}
