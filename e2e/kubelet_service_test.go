//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

const (
	packagedUnit = "/usr/lib/systemd/system/kubelet.service"
	ourDropIn    = "/etc/systemd/system/kubelet.service.d/05-kubeboot.conf"
)

// askKubelet prints the status with which the kubelet answers a stranger.
var askKubelet = []string{"curl", "-ks", "-o", "/dev/null", "-w", "%{http_code}", "https://localhost:10250/pods"}

func assertKubeletIsClosed(t *testing.T, node *lab.Node) {
	t.Helper()
	assert.Equal(t, "401", node.Eventually("", askKubelet...))
}

// On cgroup v1, only a kubelet before 1.35 starts with no flags.
func TestAKubeletWithNoFlagsIsNeverLeftRunning(t *testing.T) {
	installer, version := buildInstaller(t), lab.Versions()[0]
	node := lab.New(t, version).Up(1)[0]
	lab.LogOnFailure(t, node)
	startOpen := func(t *testing.T) {
		node := node.For(t)
		node.Shell("systemctl daemon-reload; systemctl restart kubelet")
		node.Eventually("200", askKubelet...)
		assert.Contains(t, fails(t, node, installer, "doctor"), "KubeletUnconfigured")
	}
	node.Write(configFile, setup{Version: version}.String())

	t.Run("one that a wrapper starts is stopped and named", func(t *testing.T) {
		node := node.For(t)
		node.Write("/run/systemd/system/kubelet.service.d/wrapper.conf", "[Service]\nExecStart=\nExecStart=/bin/sh -c 'exec kubelet'\n")
		assert.Contains(t, fails(t, node, initCommand(installer)...), "KubeletUnconfigured")
		assert.Empty(t, nodeProcesses(node))
		node.Shell("rm -r /run/systemd/system/kubelet.service.d")
		node.Run(installer, "reset", "--force")
	})
	t.Run("init replaces one that its package started", func(t *testing.T) {
		startOpen(t)
		node.For(t).Run(initCommand(installer)...)
		assertKubeletIsClosed(t, node.For(t))
	})
	t.Run("a later restart puts back a drop-in that is gone", func(t *testing.T) {
		node := node.For(t)
		node.Shell("rm " + ourDropIn + "; systemctl daemon-reload")
		assert.Contains(t, node.Run(installer, "certs", "renew", "kubelet.conf"), ourDropIn+" created")
		assertKubeletIsClosed(t, node)
	})
	t.Run("init mends a finished node", func(t *testing.T) {
		node := node.For(t)
		node.Shell("rm " + ourDropIn + "; systemctl disable kubelet")
		startOpen(t)
		node.Run(initCommand(installer)...)
		assertKubeletIsClosed(t, node)
		node.Eventually("Nothing is wrong", installer, "doctor")
	})
	t.Run("none runs after a reset and a reboot", func(t *testing.T) {
		node := node.For(t)
		node.Run(installer, "reset", "--force")
		node.Reboot()
		node.Eventually("config.yaml", "journalctl", "--boot", "--unit=kubelet", "--grep=no such file")
		assert.Equal(t, "000", fails(t, node, askKubelet...))
	})
}

func TestMachinesThatAreSetUpInOtherWays(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2)
	lab.LogOnFailure(t, nodes...)
	first, worker := nodes[0], nodes[1]
	first.Write(configFile, setup{}.String())
	// Swap is not among the ignored checks here.
	initWithSwap := []string{installer, "init", "--config", configFile, "--upload-certs"}

	for _, machine := range []struct{ name, setUp, undo, want string }{
		{"no systemd", "mount -t tmpfs none /run/systemd; mount -t tmpfs none /run/dbus", "umount /run/systemd /run/dbus", "Host.Services"},
		{"a masked unit", "systemctl mask kubelet", "systemctl unmask kubelet", "systemctl unmask kubelet"},
		{
			"an override with no flags",
			`mkdir /run/systemd/system/kubelet.service.d; printf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --v=2' >/run/systemd/system/kubelet.service.d/override.conf`,
			"rm -r /run/systemd/system/kubelet.service.d", "override.conf sets ExecStart",
		},
		{"swap", `printf 'Filename Type Size Used Priority\n/swap file 1024 0 -2\n' >/run/swaps; mount --bind /run/swaps /proc/swaps`, ":", "swap is on"},
	} {
		t.Run(machine.name+" is refused untouched", func(t *testing.T) {
			first := first.For(t)
			first.Shell(machine.setUp)
			defer first.Shell(machine.undo)
			assert.Regexp(t, `(?s)\[preflight\].*`+machine.want, fails(t, first, initWithSwap...))
			assertClean(t, first)
		})
	}

	// The kubelet is a lone program, with no unit, and its owner allows swap.
	first.Shell(`rm ` + packagedUnit + `; mv /usr/bin/kubelet /usr/local/bin; sed -i '1s/$/ --fail-swap-on=false/' /etc/default/kubelet; systemctl daemon-reload`)
	invite := readInvitation(t, first.Run(initWithSwap...))
	assertKubeletIsClosed(t, first)
	assert.Equal(t, "enabled\n", first.Run("systemctl", "is-enabled", "kubelet"))

	t.Run("a worker that can pull no image joins", func(t *testing.T) {
		worker := worker.For(t)
		worker.Shell("ctr -n k8s.io images rm $(ctr -n k8s.io images ls -q)")
		worker.Run(invite.worker(installer)...)
		waitReady(first.For(t), worker)
		// containerd 2 does not say which sandbox image it uses.
		assert.Contains(t, worker.Eventually("ImageMissing", "sh", "-c", installer+" doctor || true"), "/pause:")
	})
}
