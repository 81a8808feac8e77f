//go:build lab

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestALabNodeIsLikeAMachineAndLeavesTheHostAlone(t *testing.T) {
	hostSettings := func() (values []string) {
		for _, name := range strings.Fields("vm/overcommit_memory kernel/panic kernel/panic_on_oops kernel/core_pattern kernel/pid_max fs/file-max") {
			value, err := os.ReadFile("/proc/sys/" + name)
			require.NoError(t, err)
			values = append(values, string(value))
		}
		return values
	}
	before, shared := hostSettings(), filepath.Join(t.TempDir(), "shared")
	require.NoError(t, os.WriteFile(shared, []byte("kept"), 0o600))
	node := lab.New(t, "").Up(1)[0]

	assert.Equal(t, "running\n", node.Run("systemctl", "is-system-running", "--wait"))
	assert.Equal(t, "node1\n", node.SSH("hostname"))
	assert.Equal(t, "/etc/ssh/ssh_host_ed25519_key\n", node.Shell("ls /etc/ssh/*_key"))
	assert.Equal(t, "kept", node.Read(shared))
	assert.Contains(t, node.Read("lab_test.go"), t.Name(), "the working directory is the host's")
	assert.NotContains(t, node.Shell("ls /usr/bin; systemctl cat kubelet"), "kubeadm")

	initWith(t, buildInstaller(t), node, setup{})
	assert.Contains(t, node.Shell("cat /proc/$(pgrep -x etcd)/cgroup"), "/kubepods.slice/", "the cgroups are systemd's")
	assert.Equal(t, "pause\n", node.Shell("cd /proc/$(pgrep -ox pause)/root; find . -xdev -type f -executable -printf '%f\\n'"))
	assert.Equal(t, before, hostSettings())
	for _, hierarchy := range []string{"cpu", "systemd", "unified"} {
		assert.DirExists(t, "/sys/fs/cgroup/"+hierarchy+"/lab-1/kubepods.slice", "nodes share no cgroup")
	}
}
