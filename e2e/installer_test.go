//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

const (
	kubeadm        = "kubeadm"
	configFile     = "/var/lib/kubeadm.yaml"
	givenToken     = "abcdef.0123456789abcdef"
	certificateKey = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	firstEndpoint  = "198.18.0.1:6443"
)

func buildInstaller(t *testing.T) string {
	t.Helper()
	return lab.Build(t, "examples/installer")
}

// setup is a configuration file for init. Init and Cluster are further YAML for those documents.
type setup struct {
	Version, Endpoint string
	Pods, Services    string
	Init, Cluster     string
}

func (s setup) String() string {
	or := func(value, fallback string) string {
		if value == "" {
			return fallback
		}
		return value
	}
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
%s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
controlPlaneEndpoint: %q
networking: {podSubnet: %q, serviceSubnet: %q}
%s
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0} # a network namespace may not set the host's limit
`, s.Init, or(s.Version, lab.DefaultVersion), or(s.Endpoint, firstEndpoint), or(s.Pods, "10.244.0.0/16"), or(s.Services, "10.96.0.0/12"), s.Cluster)
}

// givenSecrets makes init's token and certificate key known beforehand.
const givenSecrets = "bootstrapTokens: [{token: " + givenToken + "}]\ncertificateKey: \"" + certificateKey + "\""

func initCommand(program string, more ...string) []string {
	return append([]string{program, "init", "--config", configFile, "--upload-certs", lab.IgnoredChecks}, more...)
}

// invitation is what init printed for the nodes that join.
type invitation struct{ endpoint, token, pin, key string }

// initWith runs init, by our installer or by kubeadm.
func initWith(t *testing.T, program string, node *lab.Node, config setup) invitation {
	t.Helper()
	node.Write(configFile, config.String())
	return readInvitation(t, node.Run(initCommand(program)...))
}

func readInvitation(t *testing.T, out string) invitation {
	t.Helper()
	find := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(out)
		require.NotNil(t, match, "no %s in:\n%s", pattern, out)
		return match[1]
	}
	return invitation{find(`join '?([^\s']+:\d+)'? `), find(`--token (\S+)`), find(`-hash (sha256:\w+)`), find(`--certificate-key (\w+)`)}
}

func (i invitation) worker(program string, more ...string) []string {
	return append([]string{program, "join", i.endpoint, "--token", i.token, "--discovery-token-ca-cert-hash", i.pin, lab.IgnoredChecks}, more...)
}

func (i invitation) controlPlane(program string, more ...string) []string {
	return i.worker(program, append([]string{"--control-plane", "--certificate-key", i.key}, more...)...)
}

// fails runs a command that must fail, and returns what it printed.
func fails(t *testing.T, node *lab.Node, args ...string) string {
	t.Helper()
	out, err := node.Try(args...)
	require.Error(t, err, "it succeeded:\n%s", out)
	return out
}

func waitReady(admin *lab.Node, nodes ...*lab.Node) {
	for _, node := range nodes {
		admin.Eventually("condition met", lab.Kubectl("wait", "--for=condition=Ready", "--timeout=60s", "node/"+node.Name)...)
	}
}

// etcdMembers lists the members' names, with "learner" for one that has no vote.
func etcdMembers(t *testing.T, node *lab.Node) []string {
	t.Helper()
	const certs = "/etc/kubernetes/pki/etcd/"
	out := node.Eventually(`"members"`, "curl", "-sS", "--cacert", certs+"ca.crt", "--cert", certs+"healthcheck-client.crt",
		"--key", certs+"healthcheck-client.key", "-d", `{"linearizable": true}`, "https://localhost:2379/v3/cluster/member/list")
	var list struct {
		Members []struct {
			Name      string
			IsLearner bool
		}
	}
	require.NoError(t, json.Unmarshal([]byte(out), &list), out)
	var names []string
	for _, member := range list.Members {
		if member.IsLearner {
			member.Name = "learner"
		}
		names = append(names, member.Name)
	}
	slices.Sort(names)
	return names
}

// setupFiles returns the digest of each file that a flow may write, by path.
// A running balancer writes its own file whenever it learns something.
func setupFiles(node *lab.Node) map[string]string {
	files := map[string]string{}
	out := node.Shell(`find /etc/kubernetes /var/lib/kubelet/{*.yaml,*.env,*.json,pki/kubelet-client-current.pem} -xtype f \
		! -name kubeboot-balancer.json -exec sha256sum {} + 2>/dev/null || true`)
	for line := range strings.Lines(out) {
		digest, file, _ := strings.Cut(strings.TrimSpace(line), "  ")
		files[file] = digest
	}
	return files
}

// nodeProcesses identifies the running kubelet and control plane.
func nodeProcesses(node *lab.Node) string {
	return node.Shell(`pgrep -l '^(kubelet|etcd|kube-apiserver|kube-controller|kube-scheduler)' || true`)
}

// assertChangesNothing runs a command that must leave the node's files and processes as they are.
func assertChangesNothing(t *testing.T, node *lab.Node, run func()) {
	t.Helper()
	files, processes := setupFiles(node), nodeProcesses(node)
	run()
	assert.Equal(t, files, setupFiles(node))
	assert.Equal(t, processes, nodeProcesses(node))
}

func assertClean(t *testing.T, node *lab.Node) {
	t.Helper()
	assert.Empty(t, setupFiles(node))
	assert.Empty(t, nodeProcesses(node))
	assert.Empty(t, node.Shell("find /var/lib/kubelet/ /var/lib/etcd/ -mindepth 1 2>/dev/null || true"))
}
