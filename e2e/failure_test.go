//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// Each failure is followed by a run with the configuration corrected, and no reset.
func TestAFailedInitNamesItsCauseAndCanBeCorrected(t *testing.T) {
	installer := buildInstaller(t)
	node := lab.New(t, "").Up(1)[0]
	const kubeletDocument = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	var ca string
	for _, fault := range []struct {
		name, cluster string
		want          []string
	}{
		{"a missing image", "etcd: {local: {imageTag: 3.6.99-0}}", []string{"[preflight]", "etcd:3.6.99-0"}},
		{"an unknown flag", "apiServer: {extraArgs: [{name: no-such-flag, value: x}]}", []string{"UnknownFlag", "kube-apiserver", "--no-such-flag"}},
		{"a bad value", "etcd: {local: {extraArgs: [{name: heartbeat-interval, value: soon}]}}", []string{"BadValue", "etcd", "soon"}},
		{"a missing file", "scheduler: {extraArgs: [{name: config, value: /absent.yaml}]}", []string{"FileMissing", "kube-scheduler", "/absent.yaml"}},
		{"a kubelet that exits", kubeletDocument + "imageGCLowThresholdPercent: 101", []string{"KubeletExits", "imageGCLowThresholdPercent"}},
	} {
		t.Run(fault.name, func(t *testing.T) {
			node := node.For(t)
			// The name and the service range are mistakes too, of the kind that ends up in etcd's data.
			node.Write(configFile, setup{Init: "nodeRegistration: {name: wrong}", Services: "10.97.0.0/16", Cluster: fault.cluster}.String())
			start := time.Now()
			out := fails(t, node, initCommand(installer)...)
			t.Logf("named after %s", time.Since(start).Round(100*time.Millisecond))
			for _, want := range fault.want {
				assert.Contains(t, out, want)
			}
			assert.NotContains(t, out, "timed out", "the wait must end early")
			if ca == "" {
				ca, _ = node.Try("sh", "-c", "cat /etc/kubernetes/pki/ca.crt 2>/dev/null")
			}
		})
	}

	invite := initWith(t, installer, node, setup{})
	assert.Equal(t, ca, node.Read("/etc/kubernetes/pki/ca.crt"))
	waitReady(node, node)
	assert.Equal(t, []string{"node1"}, etcdMembers(t, node))
	assert.Equal(t, "10.96.0.1", node.Kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}"))

	t.Run("then a second run changes nothing", func(t *testing.T) {
		node := node.For(t)
		assertChangesNothing(t, node, func() { assert.Equal(t, invite, initWith(t, installer, node, setup{})) })
	})
	t.Run("and brings back no deleted token", func(t *testing.T) {
		node := node.For(t)
		node.Run(installer, "token", "delete", invite.token)
		assert.NotContains(t, node.Run(initCommand(installer)...), invite.token)
		assert.NotContains(t, node.Run(installer, "token", "list"), invite.token[:6])
	})
	t.Run("and refuses another configuration", func(t *testing.T) {
		node := node.For(t)
		node.Write(configFile, setup{Cluster: "apiServer: {certSANs: [api.example.com]}"}.String())
		assertChangesNothing(t, node, func() {
			assert.Regexp(t, "differs .* in apiServer: .* upgrade", fails(t, node, initCommand(installer)...))
		})
	})
	t.Run("and refuses to begin a second cluster under the same CA", func(t *testing.T) {
		node := node.For(t)
		node.Write(configFile, setup{}.String())
		node.Shell("systemctl stop kubelet; mv /var/lib/etcd/member /var/lib/moved")
		assert.Contains(t, fails(t, node, initCommand(installer)...), "second cluster")
		assert.NoDirExists(t, node.Disk("/var/lib/etcd/member"))
	})
}

func TestAFailedJoinNamesItsCause(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, joiner, stranger := nodes[0], nodes[1], nodes[2]
	invite := initWith(t, installer, first, setup{})
	expired := strings.TrimSpace(first.Run(installer, "token", "create", "--ttl", "1s"))
	joiner.Write(configFile, "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ntimeouts: {discovery: 2s}")
	with := func(edit func(*invitation)) invitation {
		changed := invite
		edit(&changed)
		return changed
	}
	first.Eventually("NotFound", "sh", "-c", strings.Join(lab.Kubectl("get", "secret", "-n", "kube-system", "bootstrap-token-"+expired[:6]), " ")+" || true")

	for _, fault := range []struct {
		name   string
		invite invitation
		want   string
	}{
		{"an unknown token", with(func(i *invitation) { i.token = givenToken }), "TokenUnknown"},
		{"an expired token", with(func(i *invitation) { i.token = expired }), "has expired"},
		{"a wrong secret", with(func(i *invitation) { i.token = i.token[:7] + "0000000000000000" }), "TokenWrongSecret"},
		{"a wrong pin", with(func(i *invitation) { i.pin = "sha256:" + certificateKey }), "WrongPin"},
		{"an endpoint that refuses", with(func(i *invitation) { i.endpoint = first.IPv4 + ":6444" }), "EndpointRefuses"},
		{"an endpoint that does not resolve", with(func(i *invitation) { i.endpoint = "api.invalid:6443" }), "EndpointUnresolved"},
		{"a wrong certificate key", with(func(i *invitation) { i.key = certificateKey }), "WrongCertificateKey"},
	} {
		t.Run(fault.name, func(t *testing.T) {
			out := fails(t, joiner.For(t), fault.invite.controlPlane(installer, "--config", configFile)...)
			assert.Contains(t, out, fault.want)
			assert.NotContains(t, out, fault.invite.token)
			assert.NotContains(t, out, "key "+fault.invite.key)
		})
	}
	assert.Contains(t, fails(t, joiner, invite.worker(installer, "--node-name", first.Name)...), "is Ready in the cluster")

	t.Run("a learner that never starts is taken back", func(t *testing.T) {
		joiner := joiner.For(t)
		joiner.Write("/var/lib/patches/etcd+json.yaml", `[{op: add, path: /spec/containers/0/command/-, value: --no-such-flag}]`)
		joiner.Write(configFile, "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\npatches: {directory: /var/lib/patches}")
		assert.Contains(t, fails(t, joiner, invite.controlPlane(installer, "--config", configFile)...), "no-such-flag")
		assert.Equal(t, []string{"node1"}, etcdMembers(t, first.For(t)))
	})
	t.Run("shared certificates that have expired", func(t *testing.T) {
		first.For(t).Run(installer, "token", "delete", "kcerts")
		first.For(t).Eventually("NotFound", "sh", "-c", strings.Join(lab.Kubectl("get", "secret", "-n", "kube-system", "kubeadm-certs"), " ")+" || true")
		assert.Contains(t, fails(t, stranger.For(t), invite.controlPlane(installer)...), "SharedCertsExpired")
		stranger.For(t).Run(installer, "reset", "--force")
	})
	t.Run("the corrected join finishes", func(t *testing.T) {
		joiner.For(t).Run(invite.controlPlane(installer)...)
		assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first.For(t)))
	})
	t.Run("a node of another cluster is refused untouched", func(t *testing.T) {
		stranger := stranger.For(t)
		other := initWith(t, installer, stranger, setup{Endpoint: stranger.IPv4 + ":6443"})
		assertChangesNothing(t, stranger, func() { assert.Contains(t, fails(t, stranger, invite.worker(installer)...), "another cluster") })
		assertChangesNothing(t, joiner.For(t), func() { assert.Contains(t, fails(t, joiner, other.controlPlane(installer)...), "another cluster") })
	})
}
