//go:build lab && soak

package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

const (
	balancerMemory = "/var/lib/kubelet/kubeboot-balancer.json"
	balancerCurl   = "curl -gsS --cacert /etc/kubernetes/pki/ca.crt "
)

var balancerLog = []string{"journalctl", "--boot", "--unit=kubeboot-balancer"}

// balancerAddOn is given only localhost:7445, as network add-ons are. It borrows the node's curl.
func balancerAddOn(node *lab.Node) string {
	script := `while :; do /busybox chroot /host /usr/bin/` + balancerCurl + `-f -m 5 ` +
		`-H "Authorization: Bearer $(/busybox cat /var/run/secrets/kubernetes.io/serviceaccount/token)" ` +
		`https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api 2>&1; /busybox sleep 1; done`
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: add-on}, spec: {nodeName: %s, hostNetwork: true,
  volumes: [{name: host, hostPath: {path: /}}],
  containers: [{name: main, image: %q, command: [/busybox, sh, -c, %q], volumeMounts: [{name: host, mountPath: /host}],
    env: [{name: KUBERNETES_SERVICE_HOST, value: localhost}, {name: KUBERNETES_SERVICE_PORT, value: "7445"}]}]}}
`, node.Name, lab.ShellImage, script)
}

func TestBalancer(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3, 4)
	first, second, third, worker := nodes[0], nodes[1], nodes[2], nodes[3]
	balance := func(node *lab.Node) {
		node.Run(installer, "balance", "install")
		node.Eventually("[::1]:7445", "ss", "-ltn")
	}
	enable := func(more ...string) []string { return append([]string{installer, "balance", "enable"}, more...) }
	lab.LogOnFailure(t, nodes...)
	stage := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) && name == "join" {
			t.FailNow()
		}
	}
	invite := initWith(t, kubeadm, first, setup{})

	stage("join", func(t *testing.T) {
		first, second, third, worker := first.For(t), second.For(t), third.For(t), worker.For(t)
		assert.Contains(t, fails(t, worker, invite.worker(installer, "--balancer")...), "no balancer runs on this node")
		assert.Empty(t, setupFiles(worker))
		balance(worker)
		assert.Contains(t, worker.Run(invite.worker(installer, "--balancer", "--dry-run")...), "pointed at 127.0.0.1:7445")
		out := worker.Run(invite.worker(installer, "--balancer")...)
		t.Log(out)
		assert.Contains(t, out, "kube-proxy does not use the balancer yet")
		assertChangesNothing(t, worker, func() { worker.Run(invite.worker(installer, "--balancer")...) })

		second.Run(invite.controlPlane(installer)...)
		balance(third)
		t.Log(third.Run(invite.controlPlane(installer, "--balancer")...))
		waitReady(first, nodes...)
		for _, node := range []*lab.Node{third, worker} {
			assert.Contains(t, node.Read("/etc/kubernetes/kubelet.conf"), "tls-server-name: kubernetes.default.svc")
			balancerAssertUses(node, "kubelet")
		}
	})
	// The third control plane outlives the others' troubles.
	third.Run("sed", "-i", "s/"+firstEndpoint+"/"+third.IPv4+":6443/", "/etc/kubernetes/admin.conf")
	writes := startWriter(t, third, third.IPv4+":6443")

	stage("an add-on has nothing to talk to", func(t *testing.T) {
		first, second := first.For(t), second.For(t)
		first.Write("/var/lib/add-on.yaml", balancerAddOn(second))
		first.Eventually("pod/add-on", lab.Kubectl("apply", "-f", "/var/lib/add-on.yaml")...)
		first.Eventually("Failed to connect", lab.Kubectl("logs", "add-on")...)
		doctor := patient{second, t, []string{installer, "doctor"}}
		assert.Contains(t, doctor.expect("LoopbackNotListening: localhost:7445"), "pod default/add-on")
		balance(second)
		first.Eventually("subject name", lab.Kubectl("logs", "add-on")...)
	})

	stage("kube-proxy on kubeadm's certificates", func(t *testing.T) {
		first, second := first.For(t), second.For(t)
		assert.Contains(t, second.Run(enable("--skip-phases=certs,check")...), "until there is a balancer on node1")
		balance(first)
		assertChangesNothing(t, first, func() {
			out := first.Run(enable("--dry-run")...)
			for _, want := range []string{"apiserver.crt", "kubelet.conf", "kubeadm-config", "DaemonSet", "restart kubelet"} {
				assert.Contains(t, out, want)
			}
		})
		// The run is killed as it goes to restart the kubelet.
		first.Write("/run/killer/systemctl", "#!/bin/sh\n[ $1 = restart ] && exec kill -9 $PPID\nexec /usr/bin/systemctl \"$@\"\n")
		first.Run("chmod", "+x", "/run/killer/systemctl")
		fails(t, first, "bash", "-c", "PATH=/run/killer:$PATH "+strings.Join(enable("--skip-phases=certs,check"), " "))
		assert.Contains(t, first.Read("/etc/kubernetes/kubelet.conf"), "127.0.0.1:7445")
		assert.Contains(t, first.Run(enable("--skip-phases=certs,check")...), "kubelet restarted")
		first.Kubectl("rollout", "status", "--timeout=90s", "-n", "kube-system", "daemonset/kube-proxy")
		for _, node := range nodes {
			balancerAssertUses(node.For(t), "kubelet")
			balancerAssertUses(node.For(t), "kube-proxy")
			node.For(t).Eventually("aches are synced", "bash", "-c", "cat /var/log/pods/*kube-proxy*/*/*.log")
		}
	})

	stage("the loopback names", func(t *testing.T) {
		first := first.For(t)
		for _, node := range []*lab.Node{first, second} {
			out, err := node.Try(enable()...)
			var exit *exec.ExitError
			require.ErrorAs(t, err, &exit, out)
			assert.Equal(t, 3, exit.ExitCode(), out)
			assert.Contains(t, out, third.IPv4+":6443")
		}
		t.Log(third.For(t).Run(enable()...))
		assertChangesNothing(t, first, func() { first.Run(enable()...) })
		first.Eventually("APIVersions", lab.Kubectl("logs", "add-on")...)
		for _, host := range []string{"localhost", "127.0.0.1", "[::1]"} {
			assert.Contains(t, worker.For(t).Shell(balancerCurl+"https://"+host+":7445/version"), lab.DefaultVersion)
		}
		assert.Contains(t, first.Shell("kubectl --kubeconfig /etc/kubernetes/admin.conf get cm -n kube-system kubeadm-config -o yaml"), "- localhost")
		first.Run("kubeadm", "certs", "check-expiration")
		for _, node := range []*lab.Node{first, worker} {
			patient{node.For(t), t, []string{installer, "doctor"}}.expect()
		}
	})

	stage("a cut cable", func(t *testing.T) {
		balancerAssertFailover(t, worker.For(t), first, third, func() { first.For(t).Cut() })
		_, err := worker.Try("bash", "-c", balancerCurl+"-m 1 https://"+firstEndpoint+"/version")
		require.Error(t, err, "a client of the endpoint is cut off")
	})

	stage("a reboot with no API server up", func(t *testing.T) {
		worker := worker.For(t)
		assert.Contains(t, worker.Read(balancerMemory), third.IPv4)
		worker.Run("systemctl", "stop", "kubeboot-balancer")
		assert.Contains(t, patient{worker, t, []string{installer, "doctor"}}.expect("LoopbackNotListening: 127.0.0.1:7445"), "kubelet.conf")
		worker.PowerOff()
		worker.Cut()
		worker.PowerOn()
		worker.Eventually(third.IPv4+":6443 is down", balancerLog...)
		worker.Mend()
		// The endpoint, which is the first control plane, is still cut off.
		renewal := []string{"kubectl", "--kubeconfig=/etc/kubernetes/kubelet.conf", "--cache-dir=/run/kubectl",
			"get", "lease", "-n", "kube-node-lease", worker.Name, "-o", "jsonpath={.spec.renewTime}"}
		before := worker.Eventually("Z", renewal...)
		assert.Eventually(t, func() bool {
			now, err := worker.Try(renewal...)
			return err == nil && now != before
		}, time.Minute, time.Second)
	})

	first.Mend()
	worker.Eventually(firstEndpoint+" is ready", balancerLog...)
	stage("a dead node", func(t *testing.T) {
		t.Log(second.For(t).Run(balancerLog...))
		balancerAssertFailover(t, worker.For(t), second, third, func() { second.For(t).PowerOff() })
	})
	writes.stopAndVerify(third)
}

func balancerAssertUses(node *lab.Node, program string) {
	node.Eventually(`"`+program+`"`, "ss", "-Htnp", "state", "established", "dport = :7445")
}

// balancerAssertFailover holds watches through the balancer, one of them to
// victim, and asks for a new connection every 100 ms while victim is lost.
func balancerAssertFailover(t *testing.T, node, victim, admin *lab.Node, lose func()) {
	t.Helper()
	dir := t.TempDir()
	node.Write("/etc/kubernetes/admin.conf", admin.Read("/etc/kubernetes/admin.conf"))
	writes := startWriter(t, node, "localhost:7445")
	defer writes.stopAndVerify(admin.For(t))
	node.Run("rm", "/etc/kubernetes/admin.conf")
	held := "ss -Htn state established dst " + victim.IPv4 + ":6443 | wc -l"
	// Each watch goes to a server at random, so start them until one more is held to victim.
	node.Shell(`cd ` + dir + `; key=/var/lib/kubelet/pki/kubelet-client-current.pem; before=$(` + held + `)
		for i in $(seq 40); do
			(` + balancerCurl + `-N --cert $key 'https://localhost:7445/api/v1/services?watch=1' >watch$i || true; echo $EPOCHREALTIME >>ended) </dev/null >/dev/null 2>&1 &
			for _ in $(seq 100); do [[ -s watch$i ]] && break; sleep 0.05; done
			(($(` + held + `) > before + 1)) && break
		done
		(while [[ -d $PWD && ! -e stop ]]; do
			start=$EPOCHREALTIME
			` + balancerCurl + `-f -m 2 -o /dev/null https://localhost:7445/version && result=ok || result=failed
			echo $result $start $EPOCHREALTIME >>connections; sleep 0.1
		done) </dev/null >/dev/null 2>&1 &`)
	lose()
	lost := float64(time.Now().UnixMicro()) / 1e6
	time.Sleep(5 * time.Second)
	node.Shell("touch " + dir + "/stop " + dir + "/ended")
	number := func(text string) float64 {
		value, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		return value
	}

	var made int
	var slowest float64
	for line := range strings.Lines(node.Read(dir + "/connections")) {
		if fields := strings.Fields(line); number(fields[1]) >= lost {
			assert.Equal(t, "ok", fields[0], "a connection begun %.2f s after the loss", number(fields[1])-lost)
			made, slowest = made+1, max(slowest, number(fields[2])-number(fields[1]))
		}
	}
	assert.Positive(t, made)
	ended := strings.Fields(node.Read(dir + "/ended"))
	require.NotEmpty(t, ended, "no watch was closed")
	closed := number(ended[len(ended)-1]) - lost
	assert.Less(t, closed, 2.0)
	assert.Equal(t, "0", strings.TrimSpace(node.Shell(held)))
	t.Logf("%d new connections, the slowest in %.2f s; %d watches closed, the last after %.2f s", made, slowest, len(ended), closed)
}
