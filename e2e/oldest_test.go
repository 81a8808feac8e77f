//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// containerd 1.6 does not tell the kubelet its cgroup driver, and the image of etcd 3.5 has no etcdutl.
func TestTheOldestReleaseOnContainerd1(t *testing.T) {
	installer, version := buildInstaller(t), lab.Versions()[0]
	l := lab.New(t, version)
	l.Containerd = "1"
	node := l.Up(1)[0]
	lab.LogOnFailure(t, node)

	node.Write(configFile, setup{Version: version, Cluster: "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: cgroupfs"}.String())
	assert.Regexp(t, `(?s)\[preflight\].*CgroupDriver.*cgroupfs.*systemd`, fails(t, node, initCommand(installer)...))
	initWith(t, installer, node, setup{Version: version})
	waitReady(node, node)

	t.Run("etcdctl restores a snapshot", func(t *testing.T) {
		const backup = "/var/lib/backup.db"
		node := node.For(t)
		assert.Equal(t, "etcd\netcdctl\n", node.Shell("ls /proc/$(pgrep -x etcd)/root/usr/local/bin"))
		node.Kubectl("create", "configmap", "before")
		node.Run(installer, "etcd", "snapshot", backup)
		node.Kubectl("create", "configmap", "after")
		for image, want := range map[string]string{lab.ShellImage: "etcdutl", "registry.invalid/etcd:3.5": "registry.invalid"} {
			assertChangesNothing(t, node, func() {
				assert.Contains(t, fails(t, node, installer, "etcd", "restore", backup, "--image", image), want)
			})
		}
		assert.Contains(t, node.Run(installer, "etcd", "restore", backup), "etcdctl from")
		assert.NotContains(t, node.Eventually("before", lab.Kubectl("get", "configmaps", "-o", "name")...), "after")
	})
	t.Run("doctor names cgroup drivers that disagree", func(t *testing.T) {
		node := node.For(t)
		node.Shell("sed -i '/SystemdCgroup/s/true/false/' /etc/containerd/config.toml; systemctl restart containerd")
		assert.Contains(t, node.Eventually("CgroupDriverMismatch", "sh", "-c", installer+" doctor || true"), "the kubelet uses systemd and containerd uses cgroupfs")
	})
}
