//go:build lab && soak

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/release"
)

func TestKubeadmUpgradesOurs(t *testing.T) {
	installer := buildInstaller(t)
	const from, to = "1.36.3", "1.37.2"
	nodes := lab.New(t, from).Up(1, 2)
	first, worker := nodes[0], nodes[1]
	invite := initWith(t, installer, first, setup{Version: from})
	worker.Run(invite.worker(installer)...)
	first.Install(to)
	worker.Install(to)
	waitReady(first, nodes...)
	first.Kubectl("create", "configmap", "kept", "--from-literal=a=b")

	assert.Contains(t, first.Run(kubeadm, "upgrade", "apply", "v"+to, "-y", lab.IgnoredChecks), "SUCCESS")
	worker.Run(kubeadm, "upgrade", "node", lab.IgnoredChecks)
	upgradeKubelets(first, to, nodes...)
	assert.Contains(t, first.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
}

// upgradeKubelets starts the installed kubelets, one at a time. One of another
// minor may hash the manifests differently, and then restarts all static pods.
func upgradeKubelets(admin *lab.Node, to string, nodes ...*lab.Node) {
	for _, node := range nodes {
		node.Run("systemctl", "restart", "kubelet")
		admin.Eventually("v"+to, lab.Kubectl("get", "node", node.Name, "--request-timeout=2s", "-o", "jsonpath={.status.nodeInfo.kubeletVersion}")...)
		node.Eventually("steady", "bash", "-ec", `[[ ! -e /etc/kubernetes/admin.conf ]] || for i in 1 2 3 4 5; do
			curl -fksm1 -o /dev/null --fail-early https://localhost:{6443/readyz,10257/healthz,10259/healthz}; sleep 0.7; done; echo steady`)
	}
	waitReady(admin, nodes...)
}

// upgradeRestarts runs something, and names the programs of a node that are other processes afterwards.
func upgradeRestarts(node *lab.Node, run func()) []string {
	before, restarted := strings.Split(nodeProcesses(node), "\n"), map[string]bool{}
	run()
	for process := range strings.SplitSeq(nodeProcesses(node), "\n") {
		if _, name, _ := strings.Cut(process, " "); !slices.Contains(before, process) {
			restarted[name] = true
		}
	}
	return slices.Sorted(maps.Keys(restarted))
}

func upgradeImages(admin *lab.Node) string {
	return admin.Kubectl("get", "-n", "kube-system", "deployment/coredns", "daemonset/kube-proxy", "-o", "jsonpath={..image}")
}

const (
	upgradeManifests = "/etc/kubernetes/manifests/"
	upgradeConfig    = "/var/lib/changed.yaml"
)

// upgradeNodes boots nodes whose state is logged if the test fails.
func upgradeNodes(t *testing.T, version string, numbers ...int) []*lab.Node {
	t.Helper()
	nodes := lab.New(t, version).Up(numbers...)
	lab.LogOnFailure(t, nodes...)
	return nodes
}

// upgradeWith returns a way to run the installer's upgrade, which must succeed.
func upgradeWith(installer string) func(t *testing.T, node *lab.Node, args ...string) string {
	return func(t *testing.T, node *lab.Node, args ...string) string {
		t.Helper()
		start := time.Now()
		out := node.For(t).Run(append([]string{installer, "upgrade"}, args...)...)
		t.Logf("%s on %s took %s:\n%s", args, node.Name, time.Since(start).Round(100*time.Millisecond), out)
		return out
	}
}

// upgradeEdit writes the stored configuration to [upgradeConfig], with one text in the place of another.
func upgradeEdit(t *testing.T, installer string, admin *lab.Node, old, next string) {
	t.Helper()
	stored := admin.Run(installer, "config", "view")
	require.Contains(t, stored, old)
	admin.Write(upgradeConfig, strings.Replace(stored, old, next, 1))
}

// Three control planes and a worker that kubeadm made go from the oldest release to the newest.
func TestUpgradesFromKubeadmsCluster(t *testing.T) {
	installer, versions := buildInstaller(t), lab.Versions()
	run, nodes := upgradeWith(installer), upgradeNodes(t, versions[0], 1, 2, 3, 4)
	first, worker := nodes[0], nodes[3]

	// The patches are given to kubeadm once, and never again.
	first.Write("/var/lib/patches/kube-scheduler+json.yaml", `[{op: add, path: /spec/containers/0/command/-, value: --v=1}]`)
	first.Write("/var/lib/patches/etcd.yaml", `{spec: {containers: [{name: etcd, resources: {requests: {memory: 123Mi}}}]}}`)
	first.Write("/var/lib/patches/kubeletconfiguration.yaml", `{maxPods: 77}`)
	first.Write("/var/lib/patches/corednsdeployment.yaml", `{spec: {template: {spec: {containers: [{name: coredns, resources: {limits: {memory: 222Mi}}}]}}}}`)
	const dropped = "  - name: cloud-provider\n    value: external\n"
	invite := initWith(t, kubeadm, first, setup{Version: versions[0], Init: "patches: {directory: /var/lib/patches}", Cluster: `featureGates: {EtcdLearnerMode: true}
apiServer: {extraArgs: [{name: event-ttl, value: 2h}, {name: cloud-provider, value: external}]}`})
	for _, node := range nodes[1:3] {
		node.Run(invite.controlPlane(kubeadm)...)
	}
	worker.Run(invite.worker(kubeadm)...)
	waitReady(first, nodes...)
	first.Kubectl("create", "configmap", "kept", "--from-literal=a=b")
	first.Kubectl("scale", "-n", "kube-system", "deployment/coredns", "--replicas=1")
	first.Shell(strings.Join(lab.Kubectl("get", "-n", "kube-system", "configmap/coredns", "-o", "yaml"), " ") + " | sed 's/ttl 30/ttl 31/' | " + strings.Join(lab.Kubectl("replace", "-f", "-"), " "))

	assertChangesNothing(t, first, func() {
		assert.Contains(t, fails(t, first, installer, "upgrade", "apply", "v"+versions[2], "-y"), "would skip a minor")
	})
	for _, to := range versions[1:] {
		require.True(t, t.Run("to "+to, func(t *testing.T) {
			nodes := []*lab.Node{first.For(t), nodes[1].For(t), nodes[2].For(t), worker.For(t)}
			first := nodes[0]
			for _, node := range nodes {
				node.Install(to)
			}
			apply := []string{"apply", "v" + to, "-y"}
			switch release.MustParse(to).Minor() {
			case 33:
				assertChangesNothing(t, first, func() {
					assert.Contains(t, fails(t, first, installer, "upgrade", "plan", "v"+to), "--cloud-provider was removed in 1.33")
					assert.Contains(t, fails(t, first, append([]string{installer, "upgrade"}, apply...)...), "apiServer.extraArgs")
				})
				upgradeEdit(t, installer, first, dropped, "")
				apply = append(apply, "--config", upgradeConfig)
			case 34:
				first.Write(upgradeConfig, "{apiVersion: kubeadm.k8s.io/v1beta4, kind: UpgradeConfiguration, apply: {dryRun: true}}")
				assertChangesNothing(t, first, func() {
					assert.Regexp(t, `etcd +3\.5\.\S+ +3\.6\.`, run(t, first, "plan"))
					assert.Contains(t, run(t, first, "apply", "v"+to, "--config", upgradeConfig), "This was a dry run")
				})
			}
			run(t, first, apply...)
			for _, node := range nodes[1:] {
				run(t, node, "node")
			}
			assertChangesNothing(t, first, func() { first.Run(installer, "upgrade", "apply", "v"+to, "-y") })
			upgradeKubelets(first, to, nodes...)

			images := release.Images{Version: release.MustParse(to)}
			for _, node := range nodes[:3] {
				assert.Contains(t, first.Kubectl("get", "--raw", "/version", "--server=https://"+node.IPv4+":6443"), to)
				assert.Contains(t, node.Read(upgradeManifests+"etcd.yaml"), images.Etcd())
			}
			assert.Equal(t, images.CoreDNS()+" "+images.KubeProxy(), upgradeImages(first))
			assert.Contains(t, first.Read(upgradeManifests+"etcd.yaml"), "memory: 123Mi")
			assert.Contains(t, first.Read(upgradeManifests+"kube-apiserver.yaml"), "--event-ttl=2h")
			assert.Equal(t, 1, strings.Count(first.Read(upgradeManifests+"kube-scheduler.yaml"), "--v=1"))
			assert.Contains(t, first.Read("/var/lib/kubelet/config.yaml"), "maxPods: 77")
			assert.Regexp(t, `(?s)ttl 31.*replicas: 1\n.*memory: 222Mi`, first.Kubectl("get", "-n", "kube-system", "configmap/coredns", "deployment/coredns", "-o", "yaml"))
		}))
	}
	assert.NotContains(t, first.Kubectl("get", "nodes", "-o", "yaml"), "cri-socket")
	assert.Contains(t, worker.Read("/var/lib/kubelet/instance-config.yaml"), "containerd.sock")
	assert.NotContains(t, worker.Read("/var/lib/kubelet/kubeadm-flags.env"), "container-runtime-endpoint")
	assert.Equal(t, "600 600 600", strings.Join(strings.Fields(first.Shell("stat -c %a "+upgrade.BackupDir+"/*/etcd.db")), " "))

	assert.Equal(t, []string{"node1", "node2", "node3"}, etcdMembers(t, first))

	t.Run("the cluster is still kubeadm's", func(t *testing.T) {
		first := first.For(t)
		first.Eventually("kube-apiserver", kubeadm, "upgrade", "plan", nextPatch(lab.DefaultVersion), "--ignore-preflight-errors=CreateJob,SystemVerification")
		assertServiceWorks(t, first, first, worker.For(t), 1)
		assert.Contains(t, first.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	})
}

func TestAChangedConfigurationRestartsOnlyWhatChanged(t *testing.T) {
	installer := buildInstaller(t)
	run, nodes := upgradeWith(installer), upgradeNodes(t, "", 1, 2)
	first, worker := nodes[0], nodes[1]
	first.Write("/var/lib/patches/kubeletconfiguration.yaml", `{maxPods: 77}`)
	invite := initWith(t, kubeadm, first, setup{Init: "patches: {directory: /var/lib/patches}", Cluster: `scheduler: {extraArgs: [{name: kube-api-qps, value: "60"}]}`})
	worker.Run(invite.worker(kubeadm)...)
	waitReady(first, nodes...)
	apply := func() { run(t, first, "apply", "-y", "--config", upgradeConfig) }
	assertChangesNothing(t, first, func() { assert.Contains(t, run(t, first, "plan", "v"+lab.DefaultVersion), "no changes") })

	upgradeEdit(t, installer, first, `value: "60"`, `value: "70"`)
	assert.Equal(t, []string{"kube-scheduler"}, upgradeRestarts(first, apply))
	assert.Contains(t, first.Read(upgradeManifests+"kube-scheduler.yaml"), "--kube-api-qps=70")

	upgradeEdit(t, installer, first, "apiServer: {}", "apiServer: {certSANs: [api.example]}")
	assert.Empty(t, upgradeRestarts(first, apply))
	first.Eventually("gitVersion", lab.Kubectl("get", "--raw", "/version", "--tls-server-name=api.example")...)

	first.Write(upgradeConfig, "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, podsPerCore: 40}")
	assert.Equal(t, []string{"kubelet"}, upgradeRestarts(first, apply))
	assert.Equal(t, []string{"kubelet"}, upgradeRestarts(worker, func() { run(t, worker, "node") }))
	assert.Regexp(t, `(?s)maxPods: 77.*podsPerCore: 40`, first.Read("/var/lib/kubelet/config.yaml"))
	assert.Contains(t, worker.Read("/var/lib/kubelet/config.yaml"), "podsPerCore: 40")

	// A kubelet that refuses its configuration gets the last one back.
	working := first.Read("/var/lib/kubelet/config.yaml")
	first.Write(upgradeConfig, "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, imageGCLowThresholdPercent: 150}")
	out := fails(t, first, installer, "upgrade", "apply", "-y", "--config", upgradeConfig)
	t.Log(out)
	assert.Regexp(t, `(?s)kubelet did not come up.*imageGCLowThresholdPercent.*It runs again`, out)
	assert.Equal(t, working, first.Read("/var/lib/kubelet/config.yaml"))
}

func TestAnUpgradeWithABrokenFlagRollsBack(t *testing.T) {
	installer := buildInstaller(t)
	const from, to, manifest = "1.36.3", "1.37.2", "/etc/kubernetes/manifests/kube-apiserver.yaml"
	node := upgradeNodes(t, from, 1)[0]
	initWith(t, installer, node, setup{Version: from})
	node.Install(to)
	waitReady(node, node)
	node.Kubectl("create", "configmap", "kept", "--from-literal=a=b")
	working := node.Read(manifest)
	node.Write(configFile, setup{Version: to, Cluster: "apiServer: {extraArgs: [{name: no-such-flag, value: x}]}"}.String())
	apply := []string{installer, "upgrade", "apply", "-y", "--config", configFile}

	out := fails(t, node, apply...)
	t.Log(out)
	assert.Regexp(t, `(?s)kube-apiserver did not come up.*no-such-flag.*It runs again as it did before`, out)
	assert.Equal(t, working, node.Read(manifest))
	assert.Contains(t, node.Read("/etc/kubernetes/manifests/etcd.yaml"), "etcd:3.7", "its cluster version has moved")
	assert.Contains(t, node.Kubectl("get", "--raw", "/version"), from)
	assert.Contains(t, node.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	assert.NotRegexp(t, to+"|no-such-flag", node.Run(installer, "config", "view"))

	// Killed with the broken manifest in place, there is no API server for the next run to ask.
	out, killed := killAt(t, node, "putting back", apply...)
	require.True(t, killed, out)
	node.Write(configFile, setup{Version: to}.String())
	t.Log(node.Run(apply...))
	assert.Contains(t, node.Kubectl("get", "--raw", "/version"), to)
	assert.Contains(t, node.Kubectl("get", "configmap", "kept", "-o", "yaml"), "a: b")
	assertChangesNothing(t, node, func() { assert.Contains(t, node.Run(initCommand(installer)...), "has finished init") })
}

func TestALiveClusterIsUpgradedThoughEveryStageIsKilled(t *testing.T) {
	const from, to = "1.36.3", "1.37.2"
	c := startLiveCluster(t, from)
	first := c.nodes[0]
	for _, node := range c.nodes {
		node.Install(to)
	}
	proxyConfig := func() string {
		return first.Kubectl("get", "-n", "kube-system", "configmap/kube-proxy", "-o", "jsonpath={.data}")
	}
	config, images := proxyConfig(), upgradeImages(first)
	require.Contains(t, config, "127.0.0.1")
	w := c.watch(t)

	apply, follow := []string{c.installer, "upgrade", "apply", "v" + to, "-y"}, []string{c.installer, "upgrade", "node"}
	for i, kills := range [][]string{
		{"[preflight]", "backed up to", "stopping kube-apiserver", "restarting kube-controller-manager", "[control-plane] /", "[upload-config/kubeadm]", "[kubelet-config]", "[bootstrap-token]"},
		{"restarting etcd", "restarting kube-scheduler"},
		{"restarting kube-apiserver", "[addon/"},
		{"[preflight]", "[kubelet-config]"},
	} {
		node, command, snapshots := c.nodes[i], follow, map[string]bool{}
		if i == 0 {
			command = apply
		}
		if i == len(c.controlPlanes)-1 {
			assert.Equal(t, images, upgradeImages(first), "the add-ons wait for the last API server")
		}
		for _, line := range kills {
			out, killed := killAt(t, node, line, command...)
			t.Logf("%s %s, killed at %q:\n%s", time.Now().UTC().Format(time.TimeOnly), node.Name, line, out)
			require.True(t, killed)
			if i > 0 || line != kills[0] && line != kills[1] {
				snapshots[node.Shell("sha256sum "+upgrade.BackupDir+"/*/etcd.db || true")] = true
			}
		}
		t.Logf("%s:\n%s", node.Name, node.Run(command...))
		assert.Len(t, snapshots, 1, "a resumed run keeps the first snapshot")
	}
	first.Kubectl("rollout", "status", "--timeout=120s", "-n", "kube-system", "daemonset/kube-proxy")
	w.verify()
	w = c.watch(t)
	upgradeKubelets(first, to, c.nodes...)
	w.verify()

	assert.Equal(t, config, proxyConfig())
	assert.Contains(t, upgradeImages(first), "kube-proxy:v"+to)
	for _, node := range c.controlPlanes {
		assert.Contains(t, first.Kubectl("get", "--raw", "/version", fmt.Sprintf("--server=https://%s:6443", node.IPv4)), to)
		assert.NotContains(t, node.Shell("cat /etc/kubernetes/manifests/*"), "kubeboot.io")
	}
}
