//go:build lab && soak

package e2e

import (
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// rotationRun drives one rotation as a person would.
type rotationRun struct {
	t               *testing.T
	installer, root string
	nodes           []*lab.Node
	key             string
	flags           []string
	// kills are the lines at which a run is killed, in order.
	kills []string
	// afterRun sees the stage that the cluster is in after each run, and that run's output.
	afterRun func(stage, out string)
}

func (r *rotationRun) command() []string {
	args := append([]string{r.installer, "rotate", r.root, "--restart-pods"}, r.flags...)
	if r.key != "" {
		args = append(args, "--certificate-key", r.key)
	}
	return args
}

// once runs the verb on a node, again if that was killed, and reports whether it exited 0.
func (r *rotationRun) once(node *lab.Node) bool {
	r.t.Helper()
	node, start := node.For(r.t), time.Now()
	var out string
	var killed bool
	var code int
	if len(r.kills) > 0 {
		if out, killed = killAt(r.t, node, r.kills[0], r.command()...); !killed {
			code = map[bool]int{true: 3, false: 1}[strings.Contains(out, "Not complete")]
		}
	} else {
		var err error
		out, err = node.Try(r.command()...)
		if exit, failed := errors.AsType[*exec.ExitError](err); failed {
			code = exit.ExitCode()
		}
	}
	r.t.Logf("%s %s, in %s:\n%s", time.Now().UTC().Format(time.TimeOnly), node.Name, time.Since(start).Round(100*time.Millisecond),
		regexp.MustCompile(`(?m)^.*(nothing to change|both pins|still working|\[rotate\] on).*\n`).ReplaceAllString(out, ""))
	if printed := regexp.MustCompile(`--certificate-key (\w{64})`).FindStringSubmatch(out); printed != nil {
		require.Empty(r.t, r.key, "the key is shown once")
		r.key = printed[1]
	}
	if killed {
		r.kills = r.kills[1:]
		return r.once(node)
	}
	require.Contains(r.t, []int{0, 3}, code)
	if r.afterRun != nil {
		status := r.nodes[0].For(r.t).Eventually("rotation", r.installer, "rotate", "status")
		stage := regexp.MustCompile(`of ` + r.root + ` .*stage (\w+)|$`).FindStringSubmatch(status)
		r.afterRun(stage[1], out)
	}
	return code == 0
}

// finish runs it on every node in turn until all exit 0.
func (r *rotationRun) finish() {
	r.t.Helper()
	start := time.Now()
	for runs, good := 0, 0; good < len(r.nodes); runs++ {
		require.Less(r.t, runs, 12*len(r.nodes), "it does not end")
		if good++; !r.once(r.nodes[runs%len(r.nodes)]) {
			good = 0
		}
	}
	require.Empty(r.t, r.kills, "these lines never came")
	r.t.Logf("the rotation of %s took %s", r.root, time.Since(start).Round(time.Second))
}

// rotationProbe keeps a credential of a root as it is now. It returns a function
// that shows it to a control plane, and reports whether that accepts it.
func rotationProbe(t *testing.T, node *lab.Node, root string) func(server *lab.Node) bool {
	t.Helper()
	dir := t.TempDir()
	node.Shell("cp -r /etc/kubernetes/pki/. " + dir)
	ca, url, args := "ca.crt", ":6443/api", []string{"--cert", dir + "/apiserver-kubelet-client.crt", "--key", dir + "/apiserver-kubelet-client.key"}
	switch root {
	case "etcd-ca":
		ca, url, args = "etcd/ca.crt", ":2379/version", []string{"--cert", dir + "/apiserver-etcd-client.crt", "--key", dir + "/apiserver-etcd-client.key"}
	case "front-proxy-ca":
		args = []string{"--cert", dir + "/front-proxy-client.crt", "--key", dir + "/front-proxy-client.key", "-H", "X-Remote-User: someone"}
	case "sa":
		args = []string{"-H", "Authorization: Bearer " + strings.TrimSpace(node.Kubectl("create", "token", "default"))}
	}
	return func(server *lab.Node) bool {
		_, err := server.Try(append([]string{"curl", "-fsS", "-m", "10", "--cacert", "/etc/kubernetes/pki/" + ca, "https://" + server.IPv4 + url}, args...)...)
		return err == nil
	}
}

// assertRotationLeftNothing checks that nodes and cluster are as kubeadm would have made them.
func assertRotationLeftNothing(t *testing.T, nodes ...*lab.Node) {
	t.Helper()
	for _, node := range nodes {
		assert.Empty(t, node.For(t).Shell(`cd /etc/kubernetes
			find . /var/lib/kubelet -maxdepth 2 \( -name 'kubeboot-rotation*' -o -name 'kubeboot-restart*' -o -name ca-signer.crt \)
			grep -rl -e ca-signer -e stand-in manifests || true
			grep -c BEGIN pki/{ca.crt,front-proxy-ca.crt,etcd/ca.crt,sa.pub} 2>/dev/null | grep -v :1 || true
			for f in *.conf; do [[ $(sed -n 's/^ *certificate-authority-data: //p' $f | base64 -d) == $(<pki/ca.crt) ]] || echo $f; done`), node.Name)
	}
	first := nodes[0].For(t)
	assert.Equal(t, first.Read("/etc/kubernetes/pki/ca.crt")+first.Read("/etc/kubernetes/pki/front-proxy-ca.crt"),
		first.Kubectl("get", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "-o", "jsonpath={.data.client-ca-file}{.data.requestheader-client-ca-file}"))
	assert.Equal(t, first.Read("/etc/kubernetes/pki/ca.crt"), first.Kubectl("get", "configmap", "kube-root-ca.crt", "-o", `jsonpath={.data.ca\.crt}`))
	assert.NotContains(t, first.Kubectl("get", "secrets", "-n", "kube-system"), "kubeboot-rotation")
}

// rotationInvite returns how a node joins at this moment, with every pin that the cluster offers.
func rotationInvite(t *testing.T, admin *lab.Node, maker, program string, more ...string) []string {
	t.Helper()
	words := strings.Fields(admin.For(t).Run(maker, "token", "create", "--print-join-command"))
	return slices.Concat([]string{program}, words[slices.Index(words, "join"):], []string{lab.IgnoredChecks}, more)
}

// rotationKills has a line for each stage: in a restart if it has one, and else in its writes.
func rotationKills(root string) []string {
	return map[string][]string{
		"ca":             {"[trust/node] restarting kube-controller-manager", "[sign/node]", "[reissue/node] changing", "[drop/node] restarting kube-scheduler"},
		"etcd-ca":        {"[trust/node] restarting etcd", "[sign/node]", "[reissue/node] changing", "[drop/node] etcd restarted in"},
		"front-proxy-ca": {"[trust/node]", "[sign/node]", "[reissue/node]", "[drop/node]"},
		"sa":             {"[trust/node] restarting kube-apiserver", "[sign/node] restarting kube-controller-manager", "[reissue/cluster] waiting for", "[drop/node] changing"},
	}[root]
}

func TestRotateALiveCluster(t *testing.T) {
	c := startLiveCluster(t, "")
	for _, root := range []string{"front-proxy-ca", "ca", "sa", "etcd-ca"} {
		t.Run(root, func(t *testing.T) {
			first, watch := c.nodes[0].For(t), c.watch(t)
			before := rotationProbe(t, first, root)
			require.True(t, before(first))
			run := &rotationRun{t: t, installer: c.installer, root: root, nodes: c.nodes, kills: rotationKills(root)}
			run.finish()
			watch.verify()
			after := rotationProbe(t, first, root)
			for _, node := range c.controlPlanes {
				assert.False(t, before(node), "%s accepts the old credential", node.Name)
				assert.True(t, after(node), "%s refuses the new credential", node.Name)
				node.For(t).Kubectl("--server=https://"+node.IPv4+":6443", "get", "--raw", "/api/v1/nodes/"+c.worker.Name+"/proxy/healthz")
			}
			assertRotationLeftNothing(t, c.nodes...)
		})
	}
	t.Run("down and together", func(t *testing.T) {
		first, last := c.nodes[0].For(t), c.controlPlanes[2].For(t)
		command := []string{c.installer, "rotate", "etcd-ca", "--certificate-key", strings.Repeat("3c", 32)}
		last.PowerOff()
		processes := nodeProcesses(first)
		out := fails(t, first, command...)
		t.Log(out)
		assert.Regexp(t, "Not complete: waiting for .*"+last.Name, out)
		assert.Equal(t, processes, nodeProcesses(first), "etcd would have lost its quorum")
		last.PowerOn()
		last.Eventually("ok", lab.Kubectl("--server=https://"+last.IPv4+":6443", "get", "--raw", "/readyz")...)
		waitReady(first, last)

		watch := c.watch(t)
		var group sync.WaitGroup
		for _, node := range c.nodes {
			group.Go(func() {
				assert.Eventually(t, func() bool {
					out, err := node.Try(command...)
					return !assert.True(t, err == nil || strings.Contains(out, "Not complete"), "%s: %s", node.Name, out) || err == nil
				}, 4*time.Minute, time.Second)
			})
		}
		group.Wait()
		watch.verify()
		assertRotationLeftNothing(t, c.nodes...)
	})
	t.Run("kubeadm", func(t *testing.T) {
		first, joiner := c.nodes[0].For(t), c.lab.Up(5)[0].For(t)
		joiner.Run(c.installer, "balance", "install")
		first.Run(kubeadm, "certs", "renew", "all")
		assert.NotContains(t, first.Run(kubeadm, "certs", "check-expiration"), "MISSING")
		upload := strings.Fields(first.Run(kubeadm, "init", "phase", "upload-certs", "--upload-certs", "--config", configFile))
		joiner.Run(rotationInvite(t, first, kubeadm, kubeadm, "--control-plane", "--certificate-key", upload[len(upload)-1])...)
		waitReady(first, joiner)
	})
}

func TestRotateASmallCluster(t *testing.T) {
	installer, l := buildInstaller(t), lab.New(t, "")
	nodes := l.Up(1, 2)
	lab.LogOnFailure(t, nodes...)
	first, worker := nodes[0], nodes[1]
	invite := initWith(t, installer, first, setup{Cluster: `apiServer: {extraArgs: [{name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}]}
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, serverTLSBootstrap: true}`})
	worker.Run(invite.worker(installer)...)
	approve := []string{installer, "approve-serving", "--allowed-ranges", "198.18.0.0/24,fd00:18::/64", "--name-pattern", "node.", "--inventory", "/var/lib/inventory"}
	first.Write("/var/lib/inventory", "node1: ["+first.IPv4+", '"+first.IPv6+"']")
	assertKubeletsServe := func(t *testing.T) {
		for _, node := range nodes {
			first.For(t).Eventually("ok", "bash", "-c", strings.Join(approve, " ")+" >/dev/null; "+strings.Join(lab.Kubectl("get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/healthz"), " "))
		}
	}
	assertKubeletsServe(t)
	approveIfAsked := func(t *testing.T, out string) {
		if strings.Contains(out, "to approve the serving certificate") {
			first.For(t).Run(approve...)
		}
	}
	scenario := func(name string, run func(t *testing.T)) { require.True(t, t.Run(name, run)) }

	scenario("alone", func(t *testing.T) {
		first := first.For(t)
		first.Write("/var/lib/token.yaml", "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: robot, annotations: {kubernetes.io/service-account.name: default}}}")
		first.Eventually("secret/robot", lab.Kubectl("apply", "-f", "/var/lib/token.yaml")...)
		first.Eventually("ZXlK", lab.Kubectl("get", "secret", "robot", "-o", "jsonpath={.data.token}")...)
		for _, root := range []string{"front-proxy-ca", "etcd-ca", "sa"} {
			assertChangesNothing(t, first, func() { assert.Contains(t, first.Run(installer, "rotate", root, "--dry-run"), "update file") })
			before, blocked := rotationProbe(t, first, root), false
			run := &rotationRun{t: t, installer: installer, root: root, nodes: nodes}
			run.afterRun = func(stage, out string) {
				if strings.Contains(out, "Secret default/robot") {
					assert.Equal(t, "reissue", stage)
					assert.True(t, before(first))
					run.flags, blocked = []string{"--accept-token-loss"}, true
				}
			}
			run.finish()
			assert.Equal(t, root == "sa", blocked)
			assert.False(t, before(first))
			assertChangesNothing(t, first, func() { assert.Contains(t, first.Run(installer, "rotate", root), "Nothing was left") })
		}
		assertRotationLeftNothing(t, nodes...)
	})

	scenario("abandon", func(t *testing.T) {
		first := first.For(t)
		before, keys := rotationProbe(t, first, "ca"), first.Shell("cat /etc/kubernetes/pki/ca.{crt,key}")
		var between func(*lab.Node) bool
		run := &rotationRun{t: t, installer: installer, root: "ca", nodes: nodes}
		run.afterRun = func(stage, out string) {
			approveIfAsked(t, out)
			if between == nil && strings.Contains(out, "to approve the serving certificate") {
				between = rotationProbe(t, first, "ca")
				require.True(t, between(first))
				run.flags, run.key = []string{"--abandon"}, "" // as if the key were lost
			}
		}
		run.finish()
		assert.Equal(t, keys, first.Shell("cat /etc/kubernetes/pki/ca.{crt,key}"))
		assert.True(t, before(first))
		assert.False(t, between(first))
		assertKubeletsServe(t)
		assertRotationLeftNothing(t, nodes...)
	})

	scenario("joins", func(t *testing.T) {
		first, more := first.For(t), l.Up(3, 4, 5)
		visitor, joined := more[0].For(t), map[string]bool{}
		// An earlier rotation that was not given its key has deleted the shared certificates.
		first.Write(configFile, setup{}.String())
		first.Run(kubeadm, "init", "phase", "upload-certs", "--upload-certs", "--config", configFile)
		run := &rotationRun{t: t, installer: installer, root: "ca", nodes: nodes, key: strings.Repeat("5a", 32)}
		run.afterRun = func(stage, out string) {
			// kubeadm's new control plane trusts only the CA that signs, so the endpoint must have been reissued.
			if approveIfAsked(t, out); stage == "" || joined[stage] || stage == "reissue" && !strings.Contains(out, "[rotate] on node1") {
				return
			}
			joined[stage] = true
			for _, program := range []string{installer, kubeadm} {
				visitor.Run(rotationInvite(t, first, program, program)...)
				waitReady(first, visitor)
				visitor.Run(installer, "reset", "--force")
				first.Kubectl("delete", "node", visitor.Name)
			}
			switch stage {
			case "sign":
				more[1].For(t).Run(rotationInvite(t, first, installer, installer, "--control-plane", "--certificate-key", run.key)...)
				nodes = append(nodes, more[1])
			case "reissue":
				more[2].For(t).Run(rotationInvite(t, first, kubeadm, kubeadm, "--control-plane", "--certificate-key", run.key, "--skip-phases=wait-control-plane")...)
				nodes = append(nodes, more[2])
			}
			run.nodes = nodes
			t.Logf("%s: nodes have joined in the stage %s", time.Now().UTC().Format(time.TimeOnly), stage)
		}
		run.finish()
		assert.Len(t, joined, 4)
		assertKubeletsServe(t)
		assertRotationLeftNothing(t, nodes...)
	})
}
