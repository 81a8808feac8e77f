package diagnose_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/wait"
)

// script is what happens on a node, by the second. The watch begins at 0.
type script map[int]func(n *node)

func crash(uid string, code int, log string, flags ...string) func(*node) {
	return func(n *node) { n.exit(n.start("kube-apiserver", uid, flags...), code, log) }
}

func TestWatch(t *testing.T) {
	const never = diagnose.Cause("")
	late, taken, killed := crash("a", 255, saidEtcdIsLate), crash("a", 1, saidPortTaken), crash("a", 137, "I0102 slow")
	badFlag, odd := crash("a", 1, saidUnknownFlag), crash("a", 1, "Error: the moon is full")
	starts := func(uid string) func(*node) { return func(n *node) { n.start("kube-apiserver", uid) } }
	pullFails := func(why string) func(*node) {
		return func(n *node) {
			n.absent, n.journal = []string{"kube-apiserver:v1"}, fmt.Sprintf(saidPullFailure, why, "kube-apiserver:v1")
		}
	}
	revive := func(n *node) { n.runKubelet(unitFlags) }
	bare := func(n *node) { n.runKubelet("") }
	docker := func(event func(*node)) func(*node) {
		return func(n *node) { n.status.Name = "docker"; event(n) }
	}
	for _, c := range []struct {
		name   string
		script script
		want   diagnose.Cause
		by     int
	}{
		{"a bad flag ends it at the first exit", script{3: badFlag}, diagnose.UnknownFlag, 3},
		{"a taken port ends it at the second", script{3: taken, 40: taken}, diagnose.PortTaken, 40},
		{"an unlisted cause too", script{3: odd, 4: odd}, diagnose.ComponentExits, 4},
		{"two exits between two looks", script{3: func(n *node) { odd(n); odd(n) }}, diagnose.ComponentExits, 3},
		{"a port that is freed", script{3: taken, 5: starts("a")}, never, 0},
		{"a slow start", script{200: starts("a")}, never, 0},
		{"an API server that exits because etcd is late", script{21: late, 42: late, 73: late, 120: late}, never, 0},
		{"a starved component killed by its probe", script{60: killed, 120: killed, 180: killed}, never, 0},

		{"an earlier run's flag, since corrected", script{-9: crash("a", 1, saidUnknownFlag, "--bogus"), 100: starts("b")}, never, 0},
		{"the old manifest run once more", script{1: crash("a", 1, saidUnknownFlag, "--bogus"), 100: starts("b")}, never, 0},
		{"an earlier run's image, since corrected", script{-9: badFlag, 19: starts("b")}, never, 0},
		{"an earlier run's taken port", script{-9: taken, -8: taken, -7: taken}, never, 0},
		{"an earlier run's flag, not corrected", script{-9: badFlag}, diagnose.UnknownFlag, 30},

		{"a long pull", script{0: func(n *node) { n.absent = []string{"kube-apiserver:v1", "pause:3.10"} }}, never, 0},
		{"a registry that is down", script{1: pullFails("i/o timeout")}, never, 0},
		{"an image that the registry lacks", script{1: pullFails("not found")}, diagnose.ImageMissing, 31},
		{"a pause image that only the kubelet's log names", script{1: pauseFails(saidNoSandbox, "", "not found")}, diagnose.ImageMissing, 35},
		{"such an image, with the registry down", script{1: pauseFails(saidNoSandbox, "", "i/o timeout")}, never, 0},
		{"such an image, since replaced", script{1: pauseFails(saidNoSandbox, "", "not found"), 20: func(n *node) { n.start("etcd", "a") }}, never, 0},

		{"a bad flag on Docker", script{3: docker(badFlag)}, diagnose.UnknownFlag, 3},
		{"the old manifest run once more on Docker, which hides its command", script{-9: docker(badFlag), 1: badFlag, 19: starts("b")}, never, 0},

		{"a kubelet with no flags", script{-9: bare}, diagnose.KubeletUnconfigured, 15},
		{"one that is restarted with them", script{-9: bare, 12: revive}, never, 0},
		{"one that is open and does its work", script{-9: func(n *node) {
			n.runKubelet("--kubeconfig=/k --pod-manifest-path=/etc/kubernetes/manifests --cgroup-driver=systemd")
		}}, never, 0},
		{"a new kubelet that has logged nothing yet", script{
			-1: func(n *node) { n.killKubelet("activating", saidBadConfig) }, 9: func(n *node) { n.journal = "" }, 10: revive,
		}, never, 0},

		{"a stopped kubelet", script{1: func(n *node) { n.killKubelet("inactive", "") }}, diagnose.KubeletStopped, 16},
		{"a kubelet that exits again", script{
			1:  func(n *node) { n.killKubelet("activating", saidBadConfig) },
			11: func(n *node) { n.journal = strings.Replace(saidBadConfig, "10:00:00", "10:00:10", 1) },
		}, diagnose.KubeletExits, 11},
		{"a kubelet that comes back after its pause", script{-1: func(n *node) { n.killKubelet("activating", saidBadConfig) }, 10: revive}, never, 0},
		{"a runtime that restarts", script{1: func(n *node) { n.down = cri.ErrUnavailable }, 9: func(n *node) { n.down = nil }}, never, 0},
		{"a runtime that stays down", script{1: func(n *node) { n.down = cri.ErrUnavailable }}, diagnose.RuntimeDown, 16},
		{"drivers that disagree", script{0: func(n *node) { n.status.CgroupDriver = cri.CgroupFS }}, diagnose.CgroupDriverMismatch, 2},
		{"a second manifest", script{0: func(n *node) { n.write("/etc/kubernetes/manifests/old", manifest("kube-apiserver")) }}, diagnose.DuplicateManifest, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNode(t)
				n.define("kube-apiserver")
				var check wait.Condition
				for second := -10; second < 240; second++ {
					if second == 0 {
						check = diagnose.Watch(n.edge())
					}
					if event, ok := c.script[second]; ok {
						event(n)
					}
					if check != nil {
						if err := check(t.Context()); err != nil {
							require.ErrorIs(t, err, c.want)
							assert.Equal(t, c.by, second)
							return
						}
					}
					time.Sleep(time.Second)
				}
				assert.Equal(t, never, c.want)
			})
		})
	}
}

func TestWatchEndsARace(t *testing.T) {
	n := newNode(t)
	check := diagnose.Watch(n.edge())
	n.define("kube-apiserver")
	crash("a", 1, saidUnknownFlag)(n)
	err := wait.Race(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, check)
	var finding diagnose.Finding
	require.ErrorAs(t, err, &finding)
	assert.Equal(t, "kube-apiserver", finding.Subject)
	assert.Equal(t, saidUnknownFlag, finding.Evidence[0])
}
