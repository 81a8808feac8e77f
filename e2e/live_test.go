//go:build lab && soak

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/release"
)

// liveGap is the longest that a client of the balancer should go unserved.
const liveGap = 2 * time.Second

// liveCluster is kubeadm's cluster of three control planes and a worker, whose
// kubelets and kube-proxy use our balancer. The endpoint is the first node.
type liveCluster struct {
	lab                *lab.Lab
	installer, witness string
	invite             invitation
	// nodes are the control planes and then the worker.
	nodes, controlPlanes []*lab.Node
	worker               *lab.Node
}

// startLiveCluster takes the lab. Version "" is the default.
func startLiveCluster(t *testing.T, version string) *liveCluster {
	t.Helper()
	c := &liveCluster{installer: buildInstaller(t), witness: lab.Build(t, "e2e/witness")}
	c.lab = lab.New(t, version)
	start := time.Now()
	c.nodes = c.lab.Up(1, 2, 3, 4)
	c.controlPlanes, c.worker = c.nodes[:3:3], c.nodes[3]
	first := c.nodes[0]
	lab.LogOnFailure(t, c.nodes...)
	c.invite = initWith(t, kubeadm, first, setup{Version: c.lab.Version})
	for _, node := range c.nodes {
		node.Run(c.installer, "balance", "install")
	}

	var group errgroup.Group
	run := func(node *lab.Node, args ...string) error {
		if out, err := node.Try(args...); err != nil {
			return fmt.Errorf("%s: %s: %w\n%s", node.Name, args, err, out)
		}
		return nil
	}
	enable := func(node *lab.Node) error { return run(node, c.installer, "balance", "enable", "--skip-phases=check") }
	group.Go(func() error {
		if err := run(c.worker, c.invite.worker(kubeadm)...); err != nil {
			return err
		}
		return enable(c.worker)
	})
	// etcd takes one learner at a time.
	for _, node := range c.controlPlanes[1:] {
		require.NoError(t, run(node, c.invite.controlPlane(kubeadm)...))
		group.Go(func() error { return enable(node) })
	}
	require.NoError(t, group.Wait())
	require.NoError(t, enable(first))
	// All at once, and so with no wait for each pod.
	first.Kubectl("delete", "pods", "-n", "kube-system", "-l", "k8s-app=kube-proxy", "--wait=false")
	first.Kubectl("rollout", "status", "--timeout=120s", "-n", "kube-system", "daemonset/kube-proxy")
	first.Kubectl("wait", "--for=condition=Ready", "--timeout=120s", "nodes", "--all")
	first.Kubectl("wait", "--for=condition=Ready", "--timeout=120s", "-n", "kube-system", "pods", "-l", "tier=control-plane")
	t.Logf("the cluster was up in %s", time.Since(start).Round(time.Second))
	return c
}

// liveClient is the Deployment, in the default namespace, of the pod that uses its service account.
const liveClient = "witness"

// liveWatch is the clients that use a cluster while something happens to it.
type liveWatch struct {
	t       *testing.T
	cluster *liveCluster
	label   string
	// writes and calls are the logs of the writer and of the pod.
	writes, calls string
	since         time.Time
	readySince    string
	stop          func()
}

// watch starts, on the worker, a writer that goes through the balancer with the
// first node's admin.conf as it is at each moment. It also starts [liveClient],
// unless an earlier watch has. It returns once both have been served.
func (c *liveCluster) watch(t *testing.T) *liveWatch {
	t.Helper()
	first, worker := c.nodes[0].For(t), c.worker.For(t)
	w := &liveWatch{t: t, cluster: c, label: fmt.Sprint("write-", time.Now().UnixNano()),
		writes: filepath.Join(t.TempDir(), "writes"), calls: worker.Disk("/var/log/witness/calls")}
	// The image has no C library, so the pod borrows the node's.
	first.Write("/var/lib/witness.yaml", fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {nodeSelector: {kubernetes.io/hostname: %s}, terminationGracePeriodSeconds: 1,
    volumes: [{name: program, hostPath: {path: %q}}, {name: log, hostPath: {path: /var/log/witness, type: DirectoryOrCreate}},
      {name: lib, hostPath: {path: /usr/lib}}, {name: lib64, hostPath: {path: /usr/lib64}}],
    containers: [{name: main, image: %q, command: [/witness, call, /log/calls], volumeMounts: [{name: program, mountPath: /witness}, {name: log, mountPath: /log},
      {name: lib, mountPath: /lib, readOnly: true}, {name: lib64, mountPath: /lib64, readOnly: true}]}]}}}}
`, liveClient, worker.Name, c.witness, release.Images{Version: release.MustParse(c.lab.Version)}.Pause()))
	if _, err := os.Stat(w.calls); err != nil {
		first.Kubectl("apply", "-f", "/var/lib/witness.yaml")
	}
	lines, signal := launch(t, worker, []string{c.witness, "write", w.writes, first.Disk("/etc/kubernetes/admin.conf"), w.label})
	w.stop = sync.OnceFunc(func() {
		signal("KILL")
		for line := range lines {
			if !strings.Contains(line, "Killed") && line != "exit 137" {
				t.Log("the writer:", line)
			}
		}
	})
	t.Cleanup(w.stop)
	w.awaitService()
	w.since, w.readySince = time.Now(), w.readiness()
	return w
}

// liveRequest is one line of a witness's log.
type liveRequest struct {
	at                    time.Time
	outcome, name, detail string
}

func (r liveRequest) String() string {
	return strings.Join([]string{r.at.Format("15:04:05.0"), r.outcome, r.name, r.detail}, " ")
}

// liveRequests returns what a log has, with one of some outcomes, since a time.
func liveRequests(file string, since time.Time, outcomes ...string) (found []liveRequest) {
	data, _ := os.ReadFile(file) // absent until its first line
	for line := range strings.Lines(string(data)) {
		fields := append(strings.SplitN(strings.TrimSpace(line), " ", 4), "", "", "")
		if at, err := time.Parse(time.RFC3339Nano, fields[0]); err == nil && !at.Before(since) && slices.Contains(outcomes, fields[1]) {
			found = append(found, liveRequest{at, fields[1], fields[2], fields[3]})
		}
	}
	slices.SortFunc(found, func(a, b liveRequest) int { return a.at.Compare(b.at) })
	return found
}

// awaitService waits until both clients are served once more.
func (w *liveWatch) awaitService() {
	w.t.Helper()
	now := time.Now()
	for _, file := range []string{w.writes, w.calls} {
		require.EventuallyWithT(w.t, func(t *assert.CollectT) {
			failures := liveRequests(file, now, "failed", "refused")
			assert.NotEmpty(t, liveRequests(file, now, "ok"), "no success in %s: %v", filepath.Base(file), failures[max(0, len(failures)-3):])
		}, time.Minute, 250*time.Millisecond)
	}
}

// readiness says since when each node has been Ready, which shows even the shortest lapse.
func (w *liveWatch) readiness() string {
	args := []string{"get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")]['status','lastTransitionTime']}{"\n"}{end}`}
	for _, node := range w.cluster.nodes {
		args = append(args, node.Name)
	}
	return w.cluster.nodes[0].For(w.t).Eventually("True", lab.Kubectl(args...)...)
}

// verify ends the watch. It checks that no acknowledged write is lost, that
// neither client's trust or credentials failed, and that no node left Ready.
func (w *liveWatch) verify() writerReport {
	w.t.Helper()
	w.awaitService()
	w.stop()
	stored := strings.Fields(w.cluster.nodes[0].For(w.t).Eventually(w.label, lab.Kubectl("get", "configmaps",
		"-l", "writer="+w.label, "-o", "jsonpath={.items[*].metadata.name}")...))
	lost := slices.DeleteFunc(liveRequests(w.writes, time.Time{}, "ok"), func(r liveRequest) bool { return slices.Contains(stored, r.name) })
	assert.Empty(w.t, lost, "acknowledged writes are lost")
	assert.Equal(w.t, w.readySince, w.readiness(), "a node left Ready")
	w.report("the pod", w.calls)
	report := w.report("the writer", w.writes)
	if report.LongestGap > liveGap {
		w.t.Logf("GAP OVER %s: the writer went unserved for %s", liveGap, report.LongestGap)
	}
	return report
}

func (w *liveWatch) report(client, file string) writerReport {
	w.t.Helper()
	if refused := liveRequests(file, w.since, "refused"); len(refused) > 0 {
		w.t.Errorf("%s was refused %d times, from\n%s to\n%s", client, len(refused), refused[0], refused[len(refused)-1])
	}
	served, failed := liveRequests(file, w.since, "ok"), liveRequests(file, w.since, "failed")
	report, previous, end := writerReport{Acknowledged: len(served), Failed: len(failed)}, w.since, w.since
	for _, request := range served {
		if gap := request.at.Sub(previous).Round(time.Millisecond); gap > report.LongestGap {
			report.LongestGap, end = gap, request.at
		}
		previous = request.at
	}
	slices.SortStableFunc(failed, func(a, b liveRequest) int { return cmp.Compare(a.at.Sub(end).Abs(), b.at.Sub(end).Abs()) })
	w.t.Logf("%s: %+v, which ended at %s; the failures nearest to it: %q", client, report, end.UTC().Format("15:04:05.0"), failed[:min(len(failed), 4)])
	return report
}

// killAt runs a command on a node, and kills it as soon as it prints a line
// that holds text. It returns what was printed, and whether that line came.
func killAt(t *testing.T, node *lab.Node, text string, args ...string) (out string, killed bool) {
	t.Helper()
	lines, signal := launch(t, node, args)
	var all strings.Builder
	for line := range lines {
		if fmt.Fprintln(&all, line); !killed && strings.Contains(line, text) {
			killed = true
			signal("KILL")
		}
	}
	return all.String(), killed
}
