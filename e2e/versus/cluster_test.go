//go:build lab

package versus

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// configFile writes the lab's configuration for a release, with further lines
// for its ClusterConfiguration.
func configFile(b *testing.B, version, more string) string {
	data, err := os.ReadFile("../lab/kubeadm.yaml")
	require.NoError(b, err)
	file := filepath.Join(b.TempDir(), "kubeadm.yaml")
	config := strings.Replace(string(data), "v"+lab.DefaultVersion, "v"+version+"\n"+more, 1)
	require.NoError(b, os.WriteFile(file, []byte(config), 0o600))
	return file
}

// joins holds the arguments that add a node to the trial's cluster.
type joins struct{ worker, controlPlane []string }

func (t *trial) initCluster(config string) joins {
	o := t.run(t.nodes[0], "init", "--config", config, "--upload-certs", lab.IgnoredChecks)
	t.record("init", o.took)
	results.add("init, peak resident memory", "MiB", t.program, o.peakMiB)
	results.add("init, of that not the program's file", "MiB", t.program, o.ownMiB)
	printed := func(flag string) string {
		found := regexp.MustCompile(flag + ` \S+`).FindString(o.output)
		require.NotEmpty(t, found, "no %s in:\n%s", flag, o.output)
		return strings.Replace(found, " ", "=", 1)
	}
	worker := []string{"join", t.nodes[0].IPv4 + ":6443", printed("--token"), printed("--discovery-token-ca-cert-hash"), lab.IgnoredChecks}
	return joins{worker, slices.Concat(worker, []string{"--control-plane", printed("--certificate-key")})}
}

// timeCluster times init, then join, and then the wait until all nodes are Ready.
func timeCluster(b *testing.B, name string, nodes int, join func(*trial, joins)) {
	config := configFile(b, lab.DefaultVersion, "")
	onFreshNodes(b, lab.DefaultVersion, nodes, func(t *trial) {
		start := time.Now()
		args := t.initCluster(config)
		allReady := t.watchNodes()
		join(t, args)
		allReady()
		t.record(name, time.Since(start))
	})
}

func BenchmarkWorker(b *testing.B) {
	timeCluster(b, "init and one worker, both Ready", 2, func(t *trial, args joins) {
		t.run(t.nodes[1], args.worker...)
	})
}

func BenchmarkSeries(b *testing.B) {
	timeCluster(b, "three control planes and a worker, one after another", 4, func(t *trial, args joins) {
		t.record("join of the second control plane", t.run(t.nodes[1], args.controlPlane...).took)
		t.record("join of the third control plane", t.run(t.nodes[2], args.controlPlane...).took)
		t.run(t.nodes[3], args.worker...)
	})
}

func BenchmarkTogether(b *testing.B) {
	timeCluster(b, "three control planes and a worker, joins together", 4, func(t *trial, args joins) {
		var group errgroup.Group
		for i, args := range [][]string{args.controlPlane, args.controlPlane, args.worker} {
			group.Go(func() error { return t.try(t.nodes[i+1], args...).err })
		}
		require.NoError(t, group.Wait())
	})
}

// BenchmarkFloor times what no installer can shorten: with every file in place,
// from starting the kubelet until the API server is ready.
func BenchmarkFloor(b *testing.B) {
	config := configFile(b, lab.DefaultVersion, "")
	onFreshNodes(b, lab.DefaultVersion, 1, func(t *trial) {
		node := t.nodes[0]
		// With no kubeconfig yet, the kubelet that this starts exits at once.
		node.Run("kubeadm", "init", "phase", "kubelet-start", "--config", config)
		node.Run("systemctl", "stop", "kubelet")
		node.Shell(t.renderScript(config, "/etc/kubernetes"))
		start := time.Now()
		node.Shell(fmt.Sprintf(`systemctl start kubelet
			until (: </dev/tcp/%s/6443) 2>/dev/null; do sleep 0.02; done
			until curl -ksf https://%[1]s:6443/readyz; do sleep 0.05; done`, node.IPv4))
		t.record("floor: from the kubelet's start to /readyz", time.Since(start))
	})
}
