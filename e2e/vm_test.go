//go:build lab && soak

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestAWholeMachineBootsFromUserDataAndSurvivesPowerCuts(t *testing.T) {
	const config = "/etc/kubernetes/kubeadm.yaml"
	dir := t.TempDir()
	// The configuration says nothing of the machine, and ignores no check.
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kubeadm.yaml"), []byte(`apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: 10.244.0.0/16}`), 0o600))
	// The limit is one that the text is over, so cloud-init is given the gzipped form.
	render := exec.CommandContext(t.Context(), "sh", "-c", `"$0" --config kubeadm.yaml --limit 10000 >user-data`, lab.Build(t, "examples/cloudinit"))
	render.Dir = dir
	said, err := render.CombinedOutput()
	require.NoError(t, err, "%s", said)

	vm := lab.New(t, "").VM(1, filepath.Join(dir, "user-data"), buildInstaller(t))
	lab.LogOnFailure(t, vm)
	assertWorks := func(t *testing.T) {
		vm := vm.For(t)
		waitReady(vm, vm)
		vm.Eventually("Nothing is wrong", "installer", "doctor")
		assertKubeletIsClosed(t, vm)
		assert.Empty(t, vm.Shell("find /etc/kubernetes -type f -empty ! -name '.*'"))
	}

	require.True(t, t.Run("cloud-init makes a control plane", func(t *testing.T) {
		vm := vm.For(t)
		status, err := vm.Try("cloud-init", "status", "--wait", "--long")
		log := vm.Read("/var/log/cloud-init-output.log")
		require.NoError(t, err, "%s\n%s", status, log)
		assert.Contains(t, status, "DataSourceNoCloud")
		assert.Equal(t, "cgroup2fs\n", vm.Run("stat", "-f", "-c", "%T", "/sys/fs/cgroup"))
		assert.NotContains(t, log, "] warning")
		assert.NotRegexp(t, `[a-z0-9]{6}\.[a-z0-9]{16}`, log, "the log is on the console too")
		assert.Contains(t, log, regexp.MustCompile(`sha256:\w{64}`).FindString(string(said)), "the cluster has the CA that was shipped")
		assertWorks(t)
		assertServiceWorks(t, vm, vm, vm, 1)
	}))

	require.True(t, t.Run("init finishes after power cuts", func(t *testing.T) {
		vm := vm.For(t)
		vm.Run("installer", "reset", "--force")
		var ca string
		for _, line := range []string{"[certs/ca]", "kube-scheduler.yaml created"} {
			cutPowerAt(t, vm, line, "installer", "init", "--config", config)
			if ca == "" {
				ca = vm.Read("/etc/kubernetes/pki/ca.crt")
			}
		}
		assert.Contains(t, vm.Run("installer", "init", "--config", config), "To join a worker")
		assert.Equal(t, ca, vm.Read("/etc/kubernetes/pki/ca.crt"), "what was reported had reached the disk")
		assertWorks(t)
	}))

	t.Run("a renewal finishes after power cuts", func(t *testing.T) {
		vm := vm.For(t)
		vm.Kubectl("create", "configmap", "kept", "--from-literal=a=b")
		before, renew := setupFiles(vm), []string{"installer", "certs", "renew", "all", "--new-keys"}
		cutPowerAt(t, vm, "a key is new", "bash", "-c", `touch /run/began; `+strings.Join(renew, " ")+` &
			until [[ /etc/kubernetes/pki/apiserver.key -nt /run/began ]]; do sleep 0.05; done; echo a key is new`)
		cutPowerAt(t, vm, "restarting kube-", renew...)
		vm.Run(renew...)
		after := setupFiles(vm)
		for _, file := range strings.Fields("pki/apiserver.crt pki/apiserver.key pki/etcd/peer.key admin.conf scheduler.conf") {
			assert.NotEqual(t, before["/etc/kubernetes/"+file], after["/etc/kubernetes/"+file], file)
		}
		assertWorks(t)
		assert.Contains(t, vm.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	})
}

// cutPowerAt kills the machine, page cache and all, when a command prints a text. Then it boots it again.
func cutPowerAt(t *testing.T, vm *lab.Node, text string, args ...string) {
	t.Helper()
	cmd := vm.Command(t.Context(), args...)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	var printed string
	for lines := bufio.NewScanner(out); !strings.Contains(printed, text) && lines.Scan(); {
		printed += lines.Text() + "\n"
	}
	vm.PowerOff()
	_ = cmd.Process.Kill() // it may have ended
	_ = cmd.Wait()
	require.Contains(t, printed, text)
	t.Logf("the power was cut after:\n%s", printed)
	vm.PowerOn()
}
