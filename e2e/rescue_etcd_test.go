//go:build lab && soak

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestRescueEtcd(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	// However slow the machine, a dead Node then still shows Ready when its successor comes.
	invite := initWith(t, kubeadm, nodes[0], setup{Cluster: `controllerManager: {extraArgs: [{name: node-monitor-grace-period, value: 20m}]}`})
	for _, node := range nodes[1:] {
		node.Run(invite.controlPlane(kubeadm)...)
	}
	waitReady(nodes[0], nodes...)

	for _, accident := range []struct {
		name string
		run  func(etcdRescue)
	}{
		{"a reimaged control plane", etcdRescue.reimaged},
		{"a takeover that is killed", etcdRescue.killedTakeover},
		{"another node's learner", etcdRescue.learner},
		{"lost quorum, from the surviving data", etcdRescue.fromSurvivingData},
		{"lost quorum, from the snapshot", etcdRescue.fromSnapshot},
		{"the others join again", etcdRescue.rejoin},
		{"a dead member and a leader are removed", etcdRescue.removals},
	} {
		t.Run(accident.name, func(t *testing.T) {
			lab.LogOnFailure(t, nodes...)
			accident.run(etcdRescue{t, installer, invite, nodes[0].For(t), nodes[1].For(t), nodes[2].For(t)})
		})
	}
}

const etcdBackup = "/var/lib/backup.db"

type etcdRescue struct {
	t                    *testing.T
	installer            string
	invite               invitation
	first, second, third *lab.Node
}

// etcd runs one of the installer's etcd verbs on the first node.
func (r etcdRescue) etcd(args ...string) string {
	r.t.Helper()
	out := r.first.Run(append([]string{r.installer, "etcd"}, args...)...)
	r.t.Log(out)
	return out
}

// etcdCall is the command that calls the node's own member.
func etcdCall(method, request string) []string {
	const certs = "/etc/kubernetes/pki/etcd/"
	return []string{"curl", "-sS", "-m", "10", "--cacert", certs + "ca.crt", "--cert", certs + "peer.crt", "--key", certs + "peer.key",
		"-d", request, "https://127.0.0.1:2379/v3/" + method}
}

// status returns a number from the status of a node's member.
func (r etcdRescue) status(node *lab.Node, field string) uint64 {
	r.t.Helper()
	out := node.Eventually(field, etcdCall("maintenance/status", "{}")...)
	number, err := strconv.ParseUint(regexp.MustCompile(`"` + field + `": ?"(\d+)"`).FindStringSubmatch(out)[1], 10, 64)
	require.NoError(r.t, err)
	return number
}

// killWhen kills a command once a shell condition holds. $out is the file with its output.
func (r etcdRescue) killWhen(node *lab.Node, condition string, command ...string) {
	r.t.Helper()
	script := `out=/run/killed.log; : >$out; "$@" >$out 2>&1 &
		until ` + condition + `; do kill -0 $! || { cat $out; exit 1; }; sleep 0.02; done
		kill -9 $!; cat $out`
	r.t.Log(node.Run(append([]string{"bash", "-c", script, "bash"}, command...)...))
}

func (r etcdRescue) doctor(node *lab.Node) string {
	out, _ := node.Try(r.installer, "doctor")
	return out
}

func (r etcdRescue) assertWhole() {
	r.t.Helper()
	assert.Equal(r.t, []string{"node1", "node2", "node3"}, etcdMembers(r.t, r.first))
	assert.Equal(r.t, 3, strings.Count(r.etcd("members"), "healthy"))
}

func (r etcdRescue) reimaged() {
	t, node := r.t, r.third
	describe := func() string {
		return r.first.Kubectl("get", "node", node.Name, "-o", `jsonpath={.metadata.uid} {.status.conditions[?(@.type=="Ready")].status}`)
	}
	w := startWriter(t, r.first, r.first.IPv4+":6443", r.second.IPv4+":6443")
	before, oldID := describe(), r.status(node, "member_id")
	node.Destroy()
	node.PowerOn()
	assert.Regexp(t, `(?s)EtcdMemberDown: node3.*join --control-plane.*etcd remove`, r.doctor(r.first))
	assert.Contains(t, fails(t, r.first, r.installer, "etcd", "remove", "node2"), "1 of 2 voting members healthy, 2 needed")

	// kubeadm cannot take its own place again. Its wait for the old member is cut short.
	node.Write(configFile, fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
timeouts: {etcdAPICall: 3s}
discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %q, caCertHashes: [%q]}}
controlPlane: {certificateKey: %q}`,
		r.invite.endpoint, r.invite.token, r.invite.pin, r.invite.key))
	assert.Contains(t, fails(t, node, kubeadm, "join", "--config", configFile, lab.IgnoredChecks), "already exists in the cluster")
	node.Shell("rm -r /etc/kubernetes")

	assertChangesNothing(t, node, func() {
		assert.Contains(t, fails(t, node, r.invite.controlPlane(r.installer, "--node-name", "node2")...), "is Ready in the cluster")
		assert.Regexp(t, `(?s)remove etcd member https://198.18.0.3:2380.*add etcd member`, node.Run(r.invite.controlPlane(r.installer, "--dry-run")...))
	})
	assert.Contains(t, r.etcd("members"), fmt.Sprintf("%x", oldID))
	assert.True(t, strings.HasSuffix(describe(), " True"), "the old Node still shows Ready")

	start := time.Now()
	t.Log(node.Run(r.invite.controlPlane(r.installer)...))
	t.Logf("the takeover took %s", time.Since(start))
	assert.Less(t, time.Since(start), 30*time.Second)
	assert.NotEqual(t, oldID, r.status(node, "member_id"))
	r.assertWhole()
	waitReady(r.first, node)
	assert.Equal(t, before, describe(), "it is the same Node")
	w.stopAndVerify(node)
	node.Eventually("Nothing is wrong", r.installer, "doctor")
}

func (r etcdRescue) killedTakeover() {
	w := startWriter(r.t, r.first, r.first.IPv4+":6443", r.third.IPv4+":6443")
	r.second.Destroy()
	r.second.PowerOn()
	r.killWhen(r.second, `grep -q "replacing the member" $out && sleep 0.1`, r.invite.controlPlane(r.installer)...)
	r.t.Log(r.second.Run(r.invite.controlPlane(r.installer)...))
	r.assertWhole()
	w.stopAndVerify(r.second)
}

func (r etcdRescue) learner() {
	const peerURL = "https://198.18.0.4:2380"
	r.first.Eventually(peerURL, etcdCall("cluster/member/add", `{"peerURLs": ["`+peerURL+`"], "isLearner": true}`)...)
	assert.Regexp(r.t, `(?s)EtcdLearnerStuck.*etcd remove`, r.doctor(r.first))
	assert.Contains(r.t, r.etcd("remove", peerURL, "--dry-run"), "remove etcd member "+peerURL)
	listed := regexp.MustCompile(`(\w+) +` + peerURL + ` +learner`).FindStringSubmatch(r.etcd("members"))
	require.NotNil(r.t, listed)
	r.etcd("remove", listed[1])
	assert.Contains(r.t, r.etcd("remove", listed[1]), "is not a member")
	r.assertWhole()
}

// etcdState is what a refused or dry restore must leave as it is.
func (r etcdRescue) etcdState() string {
	return r.first.Shell("ls -A /var/lib/etcd /etc/kubernetes/manifests; pgrep -l '^(kubelet|etcd)$'; cat /var/lib/kubelet/kubeboot-restore.json 2>&1 || true")
}

func (r etcdRescue) markers() string {
	return r.first.Eventually("before", lab.Kubectl("get", "configmaps", "-o", "name")...)
}

// assertRestored checks that the first node is a new cluster, in which no watch from before can go on.
func (r etcdRescue) assertRestored(oldCluster, oldRevision uint64) {
	r.t.Helper()
	assert.Equal(r.t, []string{"node1"}, etcdMembers(r.t, r.first))
	assert.NotEqual(r.t, oldCluster, r.status(r.first, "cluster_id"))
	assert.Greater(r.t, r.status(r.first, "revision"), oldRevision+900_000_000)
	assert.Contains(r.t, r.first.Kubectl("get", "--raw", fmt.Sprint("/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion=", oldRevision)), `"code":410`)
	r.first.Eventually("Nothing is wrong", r.installer, "doctor")
}

func (r etcdRescue) fromSurvivingData() {
	t := r.t
	r.first.Kubectl("create", "configmap", "before")
	r.etcd("snapshot", etcdBackup, "--dry-run")
	assert.NoFileExists(t, r.first.Disk(etcdBackup))
	assert.Contains(t, r.etcd("snapshot", etcdBackup), "verified")
	assert.Equal(t, "600\n", r.first.Run("stat", "-c", "%a", etcdBackup))
	r.first.Kubectl("create", "configmap", "after")
	assert.Contains(t, fails(t, r.first, r.installer, "etcd", "restore", etcdBackup), "etcd has its quorum")
	cluster, revision := r.status(r.first, "cluster_id"), r.status(r.first, "revision")

	r.second.Destroy()
	r.third.Destroy()
	assert.Regexp(t, `(?s)EtcdNoQuorum.*etcd restore`, r.doctor(r.first))
	state := r.etcdState()
	r.first.Shell("head -c -4096 " + etcdBackup + " >/var/lib/truncated.db")
	assert.Contains(t, fails(t, r.first, r.installer, "etcd", "restore", "/var/lib/truncated.db"), "truncated or damaged")
	assert.Contains(t, r.etcd("restore", "--from-surviving-data", "--dry-run"), "move /var/lib/etcd/member to /var/lib/etcd/member.before-")
	assert.Equal(t, state, r.etcdState())

	restore := []string{r.installer, "etcd", "restore", "--from-surviving-data"}
	r.killWhen(r.first, "[[ -e /etc/kubernetes/manifests/etcd-tool-check.yaml ]]", restore...)
	r.killWhen(r.first, "[[ -e /etc/kubernetes/manifests/etcd-restore.yaml ]]", restore...)
	assert.Contains(t, r.doctor(r.first), "EtcdHalfRestored")
	r.killWhen(r.first, `grep -q "the new data is ready" $out`, restore...)
	t.Log(r.first.Run(restore...))
	r.assertRestored(cluster, revision)
	assert.Contains(t, r.markers(), "after")
	assert.NoFileExists(t, r.first.Disk("/etc/kubernetes/manifests/etcd-tool-check.yaml"))
	assert.Len(t, strings.Fields(r.first.Shell("ls /var/lib/etcd/member.before-*/snap/db")), 1)
}

func (r etcdRescue) fromSnapshot() {
	t := r.t
	cluster, revision := r.status(r.first, "cluster_id"), r.status(r.first, "revision")
	// A second voter that never starts leaves one of two.
	r.first.Run(etcdCall("cluster/member/add", `{"peerURLs": ["https://198.18.0.4:2380"]}`)...)
	r.first.Eventually("There is no quorum", r.installer, "etcd", "members")
	r.first.Run("systemctl", "stop", "kubelet")
	assert.Contains(t, r.etcd("restore", etcdBackup), "etcdutl from")
	r.assertRestored(cluster, revision)
	assert.NotContains(t, r.markers(), "after")
	assert.Len(t, strings.Fields(r.first.Shell("ls /var/lib/etcd/member.before-*/snap/db")), 2)

	state := r.etcdState()
	assert.Contains(t, r.etcd("restore", etcdBackup), "nothing is done")
	assert.Equal(t, state, r.etcdState())
}

func (r etcdRescue) rejoin() {
	for _, node := range []*lab.Node{r.second, r.third} {
		node.PowerOn()
		r.t.Log(node.Run(r.invite.controlPlane(r.installer)...))
	}
	r.assertWhole()
	assert.Contains(r.t, r.third.Kubectl("--server=https://"+r.third.IPv4+":6443", "get", "configmaps"), "before")
	// The controllers work with the restored data.
	r.first.Kubectl("create", "namespace", "restored")
	r.first.Eventually("default", lab.Kubectl("get", "serviceaccount", "default", "-n", "restored")...)
}

func (r etcdRescue) removals() {
	w := startWriter(r.t, r.first)
	r.third.PowerOff()
	r.etcd("remove", "node3")
	if heir := r.status(r.second, "member_id"); r.status(r.first, "leader") != heir {
		r.first.Run(etcdCall("maintenance/transfer-leadership", fmt.Sprintf(`{"targetID": "%d"}`, heir))...)
	}
	assert.Regexp(r.t, `node2 .* leader`, r.etcd("members"))
	r.etcd("remove", "node2")
	assert.Contains(r.t, r.second.Shell("cat /var/log/pods/*_etcd-*/etcd/*.log"), "leadership transfer finished")
	assert.Equal(r.t, []string{"node1"}, etcdMembers(r.t, r.first))
	w.stopAndVerify(r.first)
}
