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
	return n.lab.command(ctx, append([]string{"exec", n.number}, args...)...)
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
	return append([]string{"kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/run/lab/kubectl"}, args...)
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

// Disk returns where the host sees a path below the node's /etc, /var/lib or
// /var/log. Only read through it. Of /etc it holds what the node has changed.
func (n *Node) Disk(file string) string {
	mounts := strings.NewReplacer("/var/lib", "/var-lib", "/var/log", "/var-log")
	return filepath.Join(home(), "nodes", n.number, mounts.Replace(file))
}

// Install gives the node the images and the programs of another release, as a
// package upgrade would. The kubelet that is running stays until it is restarted.
func (n *Node) Install(version string) {
	n.t.Helper()
	other := *n.lab
	other.Version = version
	require.NoError(n.t, other.run("install", n.number))
}

// Programs returns the folder of the programs that nodes of a release run. It does not take the lab.
func Programs(t testing.TB, version string) string {
	t.Helper()
	(&Lab{t: t, Version: version}).must("setup")
	return filepath.Join(home(), version, "bin")
}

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
