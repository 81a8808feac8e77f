package lab

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// commandTimeout keeps one stuck command from using up the whole run.
const commandTimeout = 6 * time.Minute

// Node is one machine in the lab. It shares the host's temporary folder, so
// what a test puts in t.TempDir() is there too.
type Node struct {
	t      testing.TB
	lab    *Lab
	number string

	Name       string
	IPv4, IPv6 string
}

// For returns the node with its failures going to a subtest.
func (n *Node) For(t testing.TB) *Node {
	bound := *n
	bound.t = t
	return &bound
}

// Command prepares a command that runs inside the node.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	if args[0] == "kubeadm" {
		n.InstallKubeadm()
	}
	return n.lab.command(ctx, append([]string{"exec", n.number}, args...)...)
}

// SSH runs a command that must succeed through the node's sshd, as root, and returns its output.
func (n *Node) SSH(args ...string) string {
	n.t.Helper()
	out, err := n.lab.command(n.t.Context(), append([]string{"ssh", n.number}, args...)...).CombinedOutput()
	require.NoError(n.t, err, "%s", out)
	return string(out)
}

// Try runs a command in the node and returns its output and errors, interleaved.
func (n *Node) Try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	out, err := n.Command(ctx, args...).CombinedOutput()
	return string(out), err
}

// Run runs a command that must succeed, and returns its standard output.
func (n *Node) Run(args ...string) string {
	n.t.Helper()
	return n.runWithInput("", args...)
}

func (n *Node) runWithInput(input string, args ...string) string {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stderr strings.Builder
	cmd := n.Command(ctx, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	require.NoError(n.t, err, "%s: %s\n%s%s", n.Name, strings.Join(args, " "), out, &stderr)
	return string(out)
}

// Shell runs a script that must succeed, and returns its standard output.
func (n *Node) Shell(script string) string {
	n.t.Helper()
	return n.Run("bash", "-ec", script)
}

// Kubectl runs kubectl with the node's admin.conf.
func (n *Node) Kubectl(args ...string) string {
	n.t.Helper()
	return n.Run(Kubectl(args...)...)
}

// Kubectl returns the command line that [Node.Kubectl] runs.
func Kubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/run/kubectl"}, args...)
}

// Eventually repeats a command until it succeeds and prints want, and returns its output.
func (n *Node) Eventually(want string, args ...string) (out string) {
	n.t.Helper()
	require.EventuallyWithT(n.t, func(t *assert.CollectT) {
		var err error
		out, err = n.Try(args...)
		require.NoError(t, err, "%s: %s\n%s", n.Name, strings.Join(args, " "), out)
		require.Contains(t, out, want)
	}, 3*time.Minute, 500*time.Millisecond)
	return out
}

// Logs returns the last lines from the node's services and containers, to explain a failure.
func (n *Node) Logs() string {
	out, _ := n.Try("bash", "-c", `{ ls -A /etc/kubernetes/manifests /var/lib/kubelet/kubeboot*; pgrep -l '^(kube|etcd)'
		journalctl --quiet --lines=30 --unit=kubelet --unit='kubeboot-*'; tail -n 6 /var/log/pods/*/*/*.log; } 2>&1 | cut -c -400`)
	return n.Name + ":\n" + out
}

// LogOnFailure has a test that fails log the nodes' last lines.
func LogOnFailure(t testing.TB, nodes ...*Node) {
	t.Cleanup(func() {
		for _, node := range nodes {
			if t.Failed() {
				t.Log(node.Logs())
			}
		}
	})
}

// Read returns a file on the node.
func (n *Node) Read(file string) string {
	n.t.Helper()
	return n.Run("cat", file)
}

// Write puts a file on the node, with the folders above it.
func (n *Node) Write(file, content string) {
	n.t.Helper()
	n.runWithInput(content, "install", "-D", "-m", "0600", "/dev/stdin", file)
}

// Disk returns where the host sees a file that the node has written. Only read through it.
func (n *Node) Disk(file string) string {
	return filepath.Join(home(), "nodes", n.number, "disk", file)
}

// InstallKubeadm gives the node kubeadm's package, with its drop-in, and enables the kubelet.
func (n *Node) InstallKubeadm() { n.t.Helper(); n.verb("install-kubeadm") }

// Install gives the node the images and the programs of another release, as a
// package upgrade would. The kubelet that is running stays until it is restarted.
func (n *Node) Install(version string) {
	n.t.Helper()
	other := *n.lab
	other.Version = version
	require.NoError(n.t, other.run("install", n.number))
}

// Program returns where nodes see a program of the lab's release that they do not have installed, such as etcd.
func (l *Lab) Program(name string) string { return filepath.Join(home(), l.Version, "bin", name) }

// Reboot shuts the node down in order, and boots it again.
func (n *Node) Reboot() { n.t.Helper(); n.verb("reboot") }

// PowerOff kills every process at once and keeps the disk.
func (n *Node) PowerOff() { n.t.Helper(); n.verb("poweroff") }

// PowerOn boots the node again from its disk.
func (n *Node) PowerOn() { n.t.Helper(); n.verb("up") }

// Destroy removes the node and its disk. PowerOn then boots it reimaged.
func (n *Node) Destroy() { n.t.Helper(); n.verb("down") }

// Cut unplugs the node's cable.
func (n *Node) Cut() { n.t.Helper(); n.verb("cut") }

// Mend plugs the node's cable in again.
func (n *Node) Mend() { n.t.Helper(); n.verb("mend") }

func (n *Node) verb(verb string) {
	n.t.Helper()
	require.NoError(n.t, n.lab.run(verb, n.number))
}
