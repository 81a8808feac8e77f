//go:build lab

package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// launch starts a command in a node, and returns its lines as they come and a
// way to signal it. The lines end when the command does.
func launch(t *testing.T, node *lab.Node, args []string) (lines <-chan string, signal func(name string)) {
	t.Helper()
	// The signal comes from inside the node, with no process to start first.
	const script = `exec 3<&0; set -m; "$@" </dev/null 2>&1 & pid=$!; { read -r name <&3 && kill -"$name" $pid; } >/dev/null 2>&1 & wait $pid; echo "exit $?"`
	cmd := node.Command(t.Context(), append([]string{"bash", "-c", script, "launch"}, args...)...)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	out := make(chan string, 1000)
	go func() {
		defer close(out)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			out <- scanner.Text()
		}
		_ = cmd.Wait() // the last line has the status
	}()
	return out, func(name string) { _, _ = fmt.Fprintln(stdin, name) }
}

// interrupt runs a command again and again. It is cut short at seeded moments,
// and then after each step in turn, by SIGKILL and SIGINT in alternation, until
// a run gets through. It returns what all the runs printed.
func interrupt(t *testing.T, node *lab.Node, seed uint64, window time.Duration, args []string) string {
	t.Helper()
	var all strings.Builder
	random, seen := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
	const atRandom = 4
	for run := 0; ; run++ {
		require.Less(t, run, 60, all.String())
		lines, signal := launch(t, node, args)
		name := []string{"KILL", "INT"}[run%2]
		signalled := run < atRandom
		if signalled {
			defer time.AfterFunc(time.Duration(random.Int64N(int64(window))), func() { signal(name) }).Stop()
		}
		var last string
		for last = range lines {
			fmt.Fprintln(&all, last)
			step, _, _ := strings.Cut(last, "]")
			if strings.HasPrefix(step, "[") && !signalled && !seen[step] {
				seen[step], signalled = true, true
				signal(name)
			}
		}
		if last == "exit 0" {
			t.Logf("%s on %s finished in run %d", args[1], node.Name, run+1)
			return all.String()
		}
		require.True(t, signalled, "a run that was left alone failed:\n%s", &all)
	}
}

func TestKilledFlowsFinishWhenRunAgain(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, second, worker := nodes[0], nodes[1], nodes[2]
	first.Write(configFile, setup{}.String())

	out := interrupt(t, first, 1, 1500*time.Millisecond, initCommand(installer))
	assert.LessOrEqual(t, strings.Count(out, "/pki/ca.crt created"), 1)
	assert.NotContains(t, out, "/pki/ca.crt updated")
	invite := readInvitation(t, out)
	assert.ElementsMatch(t, []string{"secret/bootstrap-token-" + invite.token[:6], "secret/bootstrap-token-kcerts", "secret/kubeadm-certs"},
		strings.Fields(first.Kubectl("get", "secrets", "-n", "kube-system", "-o", "name")))

	interrupt(t, second, 2, 2500*time.Millisecond, invite.controlPlane(installer))
	interrupt(t, worker, 3, 700*time.Millisecond, invite.worker(installer))
	waitReady(first, nodes...)
	assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first))
	assert.NoFileExists(t, worker.Disk("/etc/kubernetes/bootstrap-kubelet.conf"))

	// A finished node needs no token.
	first.Run(installer, "token", "delete", invite.token)
	assertChangesNothing(t, second, func() { second.Run(invite.controlPlane(installer)...) })
	assertChangesNothing(t, worker, func() { worker.Run(invite.worker(installer)...) })

	for i, node := range []*lab.Node{worker, second, first} {
		interrupt(t, node, uint64(4+i), 500*time.Millisecond, []string{installer, "reset", "--force"})
		assertClean(t, node)
		if node == second {
			assert.Equal(t, []string{"node1"}, etcdMembers(t, first))
		}
	}
}

func explain(out string, err error) error {
	if err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

func TestAFullDiskAndTwoRunsAtOnce(t *testing.T) {
	installer := buildInstaller(t)
	node := lab.New(t, "").Up(1)[0]
	node.Write(configFile, setup{}.String())
	node.Shell("mkdir -p /etc/kubernetes; mount -t tmpfs -o size=48k tmpfs /etc/kubernetes")
	assert.Contains(t, fails(t, node, initCommand(installer)...), "no space left on device")
	written := setupFiles(node)
	// These two go on to name the rotating certificate, and the end of init.
	delete(written, "/etc/kubernetes/kubelet.conf")
	delete(written, "/var/lib/kubelet/kubeboot.json")
	require.NotEmpty(t, written)
	node.Shell("mount -o remount,size=4m /etc/kubernetes")

	var runs errgroup.Group
	var outs [2]string
	for i := range outs {
		runs.Go(func() (err error) {
			outs[i], err = node.Try(initCommand(installer)...)
			return explain(outs[i], err)
		})
	}
	require.NoError(t, runs.Wait())
	assert.Subset(t, setupFiles(node), written, "what reached the full disk was whole, and is kept")
	assert.Equal(t, readInvitation(t, outs[0]), readInvitation(t, outs[1]))
	for _, once := range []string{"waiting for another run", "has finished init", "kubelet started"} {
		assert.Equal(t, 1, strings.Count(outs[0]+outs[1], once), "%s in:\n%s", once, outs)
	}
}
