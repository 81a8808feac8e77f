//go:build lab && soak

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// Each name has an address of its own, so that taking it away also ends the
// connections that were made to it.
const (
	endpointOld, endpointOldAddress = "node1:6443", "198.18.0.101"
	endpointNew, endpointNewAddress = "api.lab.test:6443", "198.18.0.100"
)

// In 1.32, kubeadm points a control plane's kubelet at the endpoint.
func TestChangingTheEndpoint(t *testing.T) { endpointChange(t, "1.32.3") }

func TestChangingTheEndpointOnTheNewestRelease(t *testing.T) { endpointChange(t, lab.DefaultVersion) }

func endpointChange(t *testing.T, version string) {
	installer := buildInstaller(t)
	nodes := lab.New(t, version).Up(1, 2, 3, 4)
	first, second, third, worker, controlPlanes := nodes[0], nodes[1], nodes[2], nodes[3], nodes[:3]
	lab.LogOnFailure(t, nodes...)
	address := func(node *lab.Node, verb, address string) {
		node.Run("ip", "address", verb, address+"/32", "dev", "eth0")
	}
	for _, node := range nodes[1:] {
		node.Shell("echo " + endpointOldAddress + " node1 >>/etc/hosts")
	}
	invite := initWith(t, kubeadm, first, setup{Version: version, Endpoint: endpointOld})
	address(first, "add", endpointOldAddress)
	worker.Run(invite.worker(kubeadm)...)
	second.Run(invite.controlPlane(kubeadm)...)
	third.Run(invite.controlPlane(kubeadm)...)
	waitReady(first, nodes...)
	first.Kubectl("create", "configmap", "agent", "--from-literal=url=https://node1:6443/api", "--from-literal=other=node10:6443")
	first.Kubectl("create", "secret", "generic", "deployer", "--from-literal=config=server: https://node1:6443 hunter2")

	// set runs the verb, and checks its exit code.
	set := func(t *testing.T, node *lab.Node, want int, args ...string) string {
		t.Helper()
		out, err := node.Try(append([]string{installer, "endpoint", "set"}, args...)...)
		code := 0
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			code = exit.ExitCode()
		}
		t.Logf("%s: %s", node.Name, out)
		assert.Equal(t, want, code, "the exit code on %s", node.Name)
		return out
	}
	objects := func(t *testing.T) string {
		return first.For(t).Kubectl("get", "-A", "configmaps", "-l", "!writer", "-o", "jsonpath={.items[*].data}")
	}
	serverIn := func(t *testing.T, node *lab.Node, file string) string {
		return strings.TrimSpace(node.For(t).Shell("sed -n 's|^ *server: https://||p' /etc/kubernetes/" + file))
	}
	apiServers := func(t *testing.T) (pids string) {
		for _, node := range controlPlanes {
			pids += node.For(t).Run("pgrep", "-x", "kube-apiserver")
		}
		return pids
	}

	t.Run("the accident: the name goes, and a worker is cut off", func(t *testing.T) {
		address(first, "del", endpointOldAddress)
		defer address(first, "add", endpointOldAddress)
		out := fails(t, worker, installer, "doctor")
		assert.Contains(t, out, "EndpointUnreachable: "+endpointOld)
		assert.Contains(t, out, `"endpoint set HOST:PORT" (repair.SetEndpoint)`)
	})

	address(second, "add", endpointNewAddress)
	for _, node := range nodes {
		node.Shell("echo " + endpointNewAddress + " api.lab.test >>/etc/hosts")
	}
	writes, before, running := startWriter(t, third), objects(t), apiServers(t)

	t.Run("what leads elsewhere is refused, and a dry run changes nothing", func(t *testing.T) {
		assertChangesNothing(t, first.For(t), func() {
			assert.Contains(t, set(t, first, 1, worker.IPv4+":10250"), "does not lead to this cluster")
			out := set(t, first, 0, endpointNew, "--dry-run")
			assert.Contains(t, out, "apiserver.crt")
			assert.Contains(t, out, "waiting for node2, node3")
		})
		assertChangesNothing(t, worker.For(t), func() {
			assert.Contains(t, set(t, worker, 1, second.IPv4+":10250"), "does not lead to this cluster")
			assert.Contains(t, set(t, worker, 3, endpointNew), "waiting for a control plane")
		})
		assert.Equal(t, before, objects(t))
	})

	t.Run("certificates come first", func(t *testing.T) {
		assert.Contains(t, set(t, first, 3, endpointNew), "waiting for node2, node3 ")
		assert.Contains(t, set(t, second, 3, endpointNew), "waiting for node3 ")
		assert.Contains(t, set(t, worker, 3, endpointNew), "waiting for node3 ")
		assert.Contains(t, fails(t, worker, installer, "doctor"), "EndpointChangeUnfinished: "+endpointNew)
		assert.Contains(t, set(t, third, 0, endpointNew, "--dry-run"), "controlPlaneEndpoint: "+endpointNew)
		assert.NotContains(t, objects(t), "https://"+endpointNew)
		assert.Equal(t, endpointOld, serverIn(t, first, "admin.conf"))
		assert.Equal(t, endpointOld, serverIn(t, worker, "kubelet.conf"))
		assert.Contains(t, set(t, third, 3, endpointNew), "waiting for node1, node2, node4 ")
	})

	t.Run("a run that is killed still restarts the kubelet", func(t *testing.T) {
		worker, dir := worker.For(t), t.TempDir()
		script := "#!/bin/sh\n[ $1 = restart ] && exec kill -9 $PPID\nexec /usr/bin/systemctl \"$@\"\n"
		require.NoError(t, os.WriteFile(filepath.Join(dir, "systemctl"), []byte(script), 0o755))
		kubelet := nodeProcesses(worker)
		t.Log(fails(t, worker, "sh", "-c", `PATH=$0:$PATH "$@"`, dir, installer, "endpoint", "set", endpointNew))
		assert.Equal(t, endpointNew, serverIn(t, worker, "kubelet.conf"))
		assert.Equal(t, kubelet, nodeProcesses(worker))
		assert.Contains(t, set(t, worker, 3, endpointNew), "waiting for node1, node2 ")
		assert.NotEqual(t, kubelet, nodeProcesses(worker))
	})

	t.Run("every kubeconfig follows, and the search lists the rest", func(t *testing.T) {
		first, second := first.For(t), second.For(t)
		first.Shell("sed -i 's/" + endpointOld + "/127.0.0.1:7445/' /etc/kubernetes/super-admin.conf")
		second.Shell("sed -i 's/198.18.0.2:6443/" + endpointOld + "/' /etc/kubernetes/scheduler.conf")
		second.Write("/etc/kubernetes/backup.env", "API="+endpointOld+"\n")
		scheduler := second.Run("pgrep", "-x", "kube-scheduler")
		assert.Contains(t, set(t, first, 3, endpointNew), "waiting for node2 ")
		out := set(t, second, 0, endpointNew)
		var mentions []string
		for _, match := range regexp.MustCompile(`warning: (.*)`).FindAllStringSubmatch(out, -1) {
			mentions = append(mentions, strings.TrimSuffix(match[1], " still mentions "+endpointOld))
		}
		assert.Equal(t, []string{"ConfigMap default/agent (data.url)", "Secret default/deployer (data.config)", "/etc/kubernetes/backup.env (line 1)"}, mentions)
		assert.NotContains(t, out, "hunter2")
		assert.NotEqual(t, scheduler, second.Run("pgrep", "-x", "kube-scheduler"))
		assert.Equal(t, "127.0.0.1:7445", serverIn(t, first, "super-admin.conf"))
		first.Run("rm", "/etc/kubernetes/super-admin.conf")

		for _, node := range nodes {
			assertChangesNothing(t, node.For(t), func() { set(t, node, 0, endpointNew) })
		}
		for _, node := range controlPlanes {
			assert.Equal(t, endpointNew, serverIn(t, node, "admin.conf"))
			for _, file := range []string{"kubelet.conf", "controller-manager.conf", "scheduler.conf"} {
				assert.Equal(t, node.IPv4+":6443", serverIn(t, node, file), file)
			}
		}
		for _, object := range [][2]string{{"kube-public", "cluster-info"}, {"kube-system", "kubeadm-config"}, {"kube-system", "kube-proxy"}} {
			text := first.Kubectl("get", "configmap", "-n", object[0], object[1], "-o", "yaml")
			assert.Contains(t, text, endpointNew)
			assert.NotContains(t, text, endpointOld)
		}
		assert.Equal(t, running, apiServers(t), "no API server restarts")
	})

	t.Run("the old name dies, and all nodes stay Ready", func(t *testing.T) {
		third, worker := third.For(t), worker.For(t)
		readiness := func() string {
			return third.Kubectl("get", "nodes", "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].lastTransitionTime}`)
		}
		waitReady(third, nodes...)
		readySince := readiness()
		address(first, "del", endpointOldAddress)
		endpointAwaitLeases(t, third, "kube-node-lease", "node1", "node2", "node3", "node4")
		third.Kubectl("create", "service", "clusterip", "afterwards", "--tcp=80")
		for _, node := range nodes {
			node.For(t).Eventually("default/afterwards", "iptables-save")
			assert.Contains(t, node.For(t).Run(installer, "doctor"), "Nothing is wrong.")
		}
		assert.Equal(t, readySince, readiness())

		// Discovery, with the token from before the change.
		invite.endpoint = endpointNew
		worker.Run(kubeadm, "reset", "--force")
		third.Kubectl("delete", "node", worker.Name)
		worker.Run(invite.worker(kubeadm)...)
		assert.Equal(t, endpointNew, serverIn(t, worker, "kubelet.conf"))
	})
	assert.Less(t, writes.stopAndVerify(third).LongestGap, 10*time.Second)

	t.Run("control planes come back from a power cut with no endpoint", func(t *testing.T) {
		address(second, "del", endpointNewAddress)
		for _, node := range nodes {
			node.For(t).PowerOff()
		}
		for _, node := range controlPlanes {
			node.For(t).PowerOn()
		}
		fails(t, first, lab.Kubectl("get", "nodes", "--request-timeout=3s")...)
		endpointAwaitLeases(t, first, "kube-node-lease", "node1", "node2", "node3")
		endpointAwaitLeases(t, first, "kube-system", "kube-controller-manager", "kube-scheduler")
		for _, node := range controlPlanes {
			node.For(t).Eventually("condition met", lab.Kubectl("--server=https://"+node.IPv4+":6443", "wait", "--for=condition=Ready", "node/"+node.Name)...)
		}
	})
}

// endpointAwaitLeases waits until each lease is renewed from now on, asking the node's own API server.
func endpointAwaitLeases(t *testing.T, node *lab.Node, namespace string, names ...string) {
	t.Helper()
	since := time.Now()
	for _, name := range names {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			out, err := node.Try(lab.Kubectl(fmt.Sprintf("--server=https://%s:6443", node.IPv4), "--request-timeout=5s",
				"get", "lease", "-n", namespace, name, "-o", "jsonpath={.spec.renewTime}")...)
			require.NoError(t, err, out)
			renewed, err := time.Parse(time.RFC3339, out)
			require.NoError(t, err)
			assert.True(t, renewed.After(since), "%s was last renewed at %s", name, renewed)
		}, 2*time.Minute, time.Second)
	}
}
