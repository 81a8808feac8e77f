package diagnose_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
)

// examine returns the causes that are found on a node, and the whole report.
func examine(t *testing.T, edge diagnose.Node) (causes, report string) {
	findings, err := diagnose.Examine(t.Context(), edge)
	require.NoError(t, err)
	for _, finding := range findings {
		causes += " " + string(finding.Cause)
	}
	return strings.TrimSpace(causes), fmt.Sprint(findings.Err())
}

func TestAKubeletThatDoesNotReadTheNodesFilesIsNamed(t *testing.T) {
	const (
		kubeconfig = "--kubeconfig=/etc/k.conf "
		closed     = "--cgroup-driver=systemd --anonymous-auth=false --read-only-port=0 "
		named      = "KubeletUnconfigured"
	)
	controlPlane, worker := func(*node) {}, (*node).becomeWorker
	bare := func(n *node) {
		n.becomeWorker()
		n.remove("/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml")
	}
	for _, c := range []struct {
		name        string
		role        func(*node)
		flags, want string
		quote       string
		open        bool
	}{
		{"no flags, and nothing started", func(n *node) { n.pods = nil }, "", named, "--config=/var/lib/kubelet/config.yaml", true},
		{"no flags on a worker", worker, "", named, "/etc/kubernetes/kubelet.conf", true},
		{"no flags on a node that is not set up", bare, "", named + " NotSetUp", "read-only port", true},
		{"no flags, and the runtime down", func(n *node) { n.down = cri.ErrUnavailable }, "", "RuntimeDown " + named, "", true},
		{"only a kubeconfig", worker, kubeconfig, named, "no --config", true},
		{"only a configuration", worker, "--config /var/lib/kubelet/config.yaml", named, "no --kubeconfig", false},
		{"only a configuration on a joining node", func(n *node) {
			n.remove("/etc/kubernetes/kubelet.conf")
			n.kubeconfig("bootstrap-kubelet.conf", server, "ca", "t")
		}, "--config /var/lib/kubelet/config.yaml", named, "bootstrap-kubelet.conf", false},
		{"flags that leave out the manifests", controlPlane, kubeconfig + closed, named, "/etc/kubernetes/manifests", false},

		{"the same settings as flags", controlPlane, kubeconfig + closed + "--pod-manifest-path=/etc/kubernetes/manifests", "", "", false},
		{"flags that authorize each request", worker, kubeconfig + "--cgroup-driver=systemd --authorization-mode Webhook", "", "", false},
		{"a folder of configuration", controlPlane, kubeconfig + "--config-dir=/etc/kubelet.d", "", "", false},
		{"a standalone kubelet", func(n *node) { n.remove("/etc/kubernetes/kubelet.conf") }, "--config=/var/lib/kubelet/config.yaml", "", "", false},
		{"a closed kubelet on a node that is not set up", bare, closed, "NotSetUp", "", false},
		{"a driver in a file that is not read", worker, kubeconfig + "--anonymous-auth=false", "CgroupDriverMismatch", "--cgroup-driver", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := healthy(t)
			c.role(n)
			n.runKubelet(c.flags)
			causes, report := examine(t, n.edge())
			assert.Equal(t, c.want, causes, report)
			assert.Contains(t, report, c.quote)
			assert.Equal(t, c.open, strings.Contains(report, "lets anyone in"), report)
		})
	}
}

func TestOnlyADisabledUnitIsNamed(t *testing.T) {
	for answer, want := range map[string]string{
		"disabled": "KubeletDisabled", "kubelet.service is not a native service\ndisabled": "KubeletDisabled",
		"enabled": "", "static": "", "indirect": "", "": "", "Failed to connect to bus: disabled by policy": "",
	} {
		n := healthy(t)
		n.enabled = answer
		causes, _ := examine(t, n.edge())
		assert.Equal(t, want, causes, answer)
	}
}

func TestADisabledUnitHidesNoOtherFault(t *testing.T) {
	n := healthy(t)
	n.enabled = "disabled"
	n.serve("127.0.0.1:6444", answer(http.StatusInternalServerError, "[-]informer-sync failed"))
	causes, _ := examine(t, n.edge())
	assert.Equal(t, "ComponentUnready KubeletDisabled", causes)
}

func TestOnlyThePresentKubeletIsQuoted(t *testing.T) {
	const (
		logFile = "/var/log/kubelet/kubelet.log"
		earlier = `E0102 09:00:00.1       5 run.go:72] "command failed" err="long ago"` + "\n"
		present = `E0102 10:00:00.1       7 kubelet.go:1] "just now"` + "\n"
	)
	unhealthy := func(n *node) { n.serve("127.0.0.1:10248", answer(http.StatusInternalServerError, "")) }
	for _, c := range []struct {
		name        string
		spoil       func(*node)
		want, quote string
	}{
		{"a running one that has not complained", unhealthy, "KubeletUnhealthy", ""},
		{"a running one that has", func(n *node) { unhealthy(n); n.journal = present }, "KubeletUnhealthy", "just now"},
		{"one that systemd did not start", func(n *node) {
			unhealthy(n)
			n.remove("/proc/7/environ")
			n.journal, n.journalBy["_PID=7"] = earlier, present
		}, "KubeletUnhealthy", "just now"},
		{"one that was killed", func(n *node) { n.killKubelet("activating", present) }, "KubeletExits", "just now"},
		{"one that could not be started", func(n *node) {
			n.killKubelet("activating", "")
			n.journalBy["INVOCATION_ID="+invocation] = "kubelet.service: Main process exited, code=exited, status=203/EXEC"
		}, "KubeletExits", "203/EXEC"},
		{"a running one under OpenRC", func(n *node) { unhealthy(n); n.service = ""; n.write(logFile, earlier+present) }, "KubeletUnhealthy", "just now"},
		{"one that exits under OpenRC", func(n *node) { n.killKubelet("", ""); n.write(logFile, earlier+saidBadConfig) }, "KubeletExits", "maxPods"},
		{"one that was stopped under OpenRC", func(n *node) { n.killKubelet("", ""); n.write(logFile, earlier+present) }, "KubeletStopped", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := healthy(t)
			n.journalBy["_SYSTEMD_UNIT=kubelet.service"] = earlier
			n.write(logFile, earlier)
			c.spoil(n)
			causes, report := examine(t, n.edge())
			assert.Equal(t, c.want, causes, report)
			assert.Contains(t, report, c.quote)
			assert.NotContains(t, report, "long ago")
		})
	}
}
