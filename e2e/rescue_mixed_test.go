//go:build lab && soak

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/pki"
)

const (
	mixedKubeadmIssuer = "https://kubernetes.default.svc.cluster.local"
	// Talos takes the cluster's endpoint as both issuer and audience.
	mixedTalosIssuer = "https://" + firstEndpoint
	mixedNewIssuer   = "https://issuer.example.com"
)

// TestMixedControlPlanesAndServingCertificates has kubeadm make two control
// planes whose kubelets wait for serving certificates. Talos itself is not run:
// the second API server is given the issuer and audience that Talos would have.
func TestMixedControlPlanesAndServingCertificates(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2)
	first, second := nodes[0], nodes[1]
	lab.LogOnFailure(t, nodes...)
	first.Write(configFile, setup{Cluster: `apiServer: {extraArgs: [{name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true`}.String())
	invite := readInvitation(t, first.Run(initCommand(kubeadm, "--skip-phases=addon")...))

	t.Run("the comparison works before the foreign node exists", func(t *testing.T) {
		m := mixedNode{first.For(t), t, installer}
		m.Write("/run/talos.yaml", "name: talos\nissuers: ["+mixedTalosIssuer+"]\nservices: 10.96.0.0/12\n"+
			"encryption: {resources: {secrets: [{provider: secretbox, name: key2}, {provider: identity}]}}\n")
		m.expect(0, "control-plane compare", "No differences")
		out := m.expect(1, "control-plane compare /run/talos.yaml",
			"talos signs tokens as "+mixedTalosIssuer+", which node1 refuses",
			"talos writes secrets with the secretbox key key2, which node1 cannot read")
		assert.NotContains(t, out, "service range:")
	})

	second.Write("/run/patches/kube-apiserver+json.json", fmt.Sprintf(`[
		{"op": "replace", "path": "/spec/containers/0/command/%d", "value": "--service-account-issuer=%s"},
		{"op": "add", "path": "/spec/containers/0/command/-", "value": "--api-audiences=%[2]s"}]`, mixedIssuerPosition(t, first), mixedTalosIssuer))
	second.Run(invite.controlPlane(kubeadm, "--patches=/run/patches")...)

	t.Run("serving certificates", func(t *testing.T) {
		mixedServing(t, mixedNode{first.For(t), t, installer}, mixedNode{second.For(t), t, installer})
	})
	t.Run("issuer", func(t *testing.T) {
		mixedIssuer(t, mixedNode{first.For(t), t, installer}, mixedNode{second.For(t), t, installer})
	})
}

func mixedIssuerPosition(t *testing.T, node *lab.Node) int {
	t.Helper()
	_, command, _ := strings.Cut(node.Read("/etc/kubernetes/manifests/kube-apiserver.yaml"), "- command:\n")
	before, _, found := strings.Cut(command, "--service-account-issuer=")
	require.True(t, found)
	return strings.Count(before, "\n")
}

type mixedNode struct {
	*lab.Node
	t         *testing.T
	installer string
}

// expect runs the installer, and checks its exit status and what it prints.
func (m mixedNode) expect(code int, args string, want ...string) string {
	m.t.Helper()
	out, err := m.Try(append([]string{m.installer}, strings.Fields(args)...)...)
	m.t.Logf("%s: %s\n%s", m.Name, args, out)
	got := 0
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		got = exit.ExitCode()
	}
	assert.Equal(m.t, code, got, "%s: %s", m.Name, args)
	for _, text := range want {
		assert.Contains(m.t, out, text)
	}
	return out
}

// local is kubectl for this node's own API server.
func (m mixedNode) local(args ...string) []string {
	return lab.Kubectl(append([]string{"--server=https://" + m.IPv4 + ":6443"}, args...)...)
}

// mint has this node's API server sign a token, and checks as whom.
func (m mixedNode) mint(issuer string) string {
	m.t.Helper()
	token := strings.TrimSpace(m.Run(m.local("create", "token", "default")...))
	claims, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	require.NoError(m.t, err)
	assert.Contains(m.t, string(claims), `"iss":"`+issuer+`"`)
	return token
}

func (m mixedNode) status(token string) string {
	m.t.Helper()
	return m.Run("curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}", "--cacert", "/etc/kubernetes/pki/ca.crt",
		"-H", "Authorization: Bearer "+token, "https://"+m.IPv4+":6443/api")
}

func mixedServing(t *testing.T, first, second mixedNode) {
	logs := func(node mixedNode) []string {
		return lab.Kubectl("logs", "-n", "kube-system", "--limit-bytes=2000", "etcd-"+node.Name)
	}
	requesters := lab.Kubectl("get", "csr", "--field-selector=spec.signerName=kubernetes.io/kubelet-serving", "-o", "jsonpath={.items[*].spec.username}")
	first.Eventually("system:node:node1", requesters...)
	first.Eventually("system:node:node2", requesters...)
	first.Eventually("Running", lab.Kubectl("get", "pod", "-n", "kube-system", "etcd-node2")...)
	assert.Contains(t, fails(t, first.Node, logs(second)...), "tls: internal error")
	first.expect(1, "doctor", "KubeletCannotServe: kubelet", "approve-serving")

	const ranges = "approve-serving --allowed-ranges 198.18.0.0/24,10.96.0.0/12,127.0.0.0/8 --name-pattern .*"
	first.expect(1, "approve-serving", "nothing vouches for any node")
	first.expect(3, "approve-serving --allowed-ranges 192.0.2.0/24 --name-pattern node[0-9]", "waiting for node1, node2", "outside the allowed ranges")
	first.expect(0, ranges+" --dry-run", "This was a dry run", "CertificateSigningRequest")
	assert.NotContains(t, first.Kubectl("get", "csr", "--field-selector=spec.signerName=kubernetes.io/kubelet-serving"), "Approved")

	// The first node's address is the endpoint too, which takes the inventory.
	first.expect(3, ranges, "of node2 approved", "waiting for node1\n", "it is the control-plane endpoint")
	first.Eventually("level", logs(second)...)

	first.Write("/run/inventory.yaml", "node1: ["+first.IPv4+"]\n")
	const both = ranges + " --inventory /run/inventory.yaml"
	first.expect(0, both, "approved for node1")
	first.Eventually("level", logs(first)...)
	first.expect(0, both, "nothing to change")
	out, _ := first.Try(first.installer, "doctor")
	assert.NotContains(t, out, "KubeletCannotServe")

	ask := func(name, node, host string) {
		key, err := pki.GenerateKey(pki.ECDSAP256)
		require.NoError(t, err)
		request, err := pki.NewCSR(pki.Request{CommonName: "system:node:" + node, Groups: []string{"system:nodes"}, Names: []string{host}, Usage: pki.ServerAuth, Key: key})
		require.NoError(t, err)
		second.Write("/run/csr/"+name+".yaml", fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: %s},
  spec: {signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth], request: %s}}`, name, base64.StdEncoding.EncodeToString(request)))
	}
	for name, host := range map[string]string{
		"loopback": "127.0.0.1", "wildcard": "*.example.com", "service": "10.96.0.1", "apiserver": "kubernetes.default.svc", "endpoint": first.IPv4, "neighbour": "node1",
	} {
		ask(name, "node2", host)
	}
	second.Run("kubectl", "--kubeconfig=/etc/kubernetes/kubelet.conf", "--cache-dir=/run/kubectl", "create", "--validate=false", "-f", "/run/csr")
	// The API server itself keeps one node from asking as another, but not an administrator.
	ask("other", "node1", "node1")
	second.Kubectl("create", "--validate=false", "-f", "/run/csr/other.yaml")
	out = first.expect(3, both, "waiting for kubernetes-admin, node2\n", "the requester is not the node that it names")
	assert.Equal(t, 7, strings.Count(out, "stays pending"))
	assert.NotContains(t, out, "approved")
}

func mixedIssuer(t *testing.T, first, second mixedNode) {
	tokens := []string{first.mint(mixedKubeadmIssuer), second.mint(mixedTalosIssuer)}
	assert.Equal(t, "401", second.status(tokens[0]))
	assert.Equal(t, "401", first.status(tokens[1]))
	first.Eventually("invalid bearer token", "bash", "-c", "grep -h -m1 'invalid bearer token' /var/log/pods/*kube-apiserver*/*/*.log")
	second.Eventually("invalid bearer token", "bash", "-c", "grep -h -m1 'invalid bearer token' /var/log/pods/*kube-apiserver*/*/*.log")
	first.Eventually("Running", lab.Kubectl("get", "pod", "-n", "kube-system", "kube-apiserver-node2")...)
	first.expect(1, "doctor", "ControlPlanesDiffer: service-account issuers", "ControlPlanesDiffer: service-account audiences", "issuer set")
	out := second.expect(1, "control-plane compare", "node1 signs tokens as "+mixedKubeadmIssuer+", which node2 refuses")
	assert.NotContains(t, out, "keys:")

	const set = "issuer set " + mixedNewIssuer
	assertChangesNothing(t, first.Node, func() {
		first.expect(0, set+" --dry-run", "--service-account-issuer="+mixedNewIssuer, "waiting for node2")
	})
	assert.NotContains(t, first.Run(first.installer, "config", "view"), mixedNewIssuer)

	out, killed := killAt(t, first.Node, "restarting kube-apiserver", first.installer, "issuer", "set", mixedNewIssuer)
	require.True(t, killed, out)

	allWork := func(nodes ...mixedNode) {
		for _, node := range nodes {
			for i, token := range tokens {
				assert.Equal(t, "200", node.status(token), "token %d on %s", i, node.Name)
			}
		}
	}
	start := time.Now()
	first.expect(3, set, "waiting for node2")
	tokens = append(tokens, first.mint(mixedKubeadmIssuer)) // it must not sign as the new issuer yet
	allWork(first)
	second.expect(3, set, "waiting for node1", "it signs as "+mixedKubeadmIssuer)
	tokens = append(tokens, second.mint(mixedNewIssuer))
	allWork(first, second)
	first.expect(0, set)
	tokens = append(tokens, first.mint(mixedNewIssuer))
	allWork(first, second)
	t.Log("three restarts took", time.Since(start))

	second.expect(0, set, "[apiserver] nothing to change", "[upload-config] nothing to change")
	stored := first.Run(first.installer, "config", "view")
	assert.Less(t, strings.Index(stored, "value: "+mixedNewIssuer), strings.Index(stored, "value: "+mixedKubeadmIssuer+"\n"), stored)
	assert.Contains(t, stored, "kubelet-certificate-authority")
	first.Write("/run/node2.yaml", second.Run(second.installer, "control-plane", "settings"))
	assert.NotContains(t, first.expect(0, "control-plane compare /run/node2.yaml", "No differences among 2"), "not compared")
	first.Eventually("Nothing is wrong", first.installer, "doctor")
	second.Eventually("Nothing is wrong", second.installer, "doctor")
}
