//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestThreeControlPlanesAndAWorker(t *testing.T) {
	installer := buildInstaller(t)
	for _, network := range []struct {
		name, families string
		setup          setup
		nodeIP         func(*lab.Node) string
	}{
		{"IPv4", "4", setup{}, func(n *lab.Node) string { return n.IPv4 }},
		{"IPv6", "6", setup{Endpoint: "[fd00:18::1]:6443", Pods: "fd00:244::/56", Services: "fd00:96::/112"}, func(n *lab.Node) string { return n.IPv6 }},
		{"dual stack", "46", setup{Pods: "10.244.0.0/16,fd00:244::/56", Services: "10.96.0.0/12,fd00:96::/112"}, func(n *lab.Node) string { return n.IPv4 + "," + n.IPv6 }},
	} {
		t.Run(network.name, func(t *testing.T) {
			l := lab.New(t, "")
			l.PodFamilies = network.families
			nodes := l.Up(1, 2, 3, 4)
			first, worker := nodes[0], nodes[3]
			registration := func(n *lab.Node) string {
				return fmt.Sprintf("nodeRegistration: {kubeletExtraArgs: [{name: node-ip, value: %q}]}\n", network.nodeIP(n))
			}
			address := func(n *lab.Node) string { return strings.Split(network.nodeIP(n), ",")[0] }
			if network.families == "6" {
				for _, node := range nodes {
					node.Shell("ip -4 address flush dev eth0; echo nameserver fd00:18::fe >/etc/resolv.conf")
				}
			}

			config := network.setup
			config.Init = registration(first) + fmt.Sprintf("localAPIEndpoint: {advertiseAddress: %q}", address(first))
			invite := initWith(t, installer, first, config)
			for _, node := range nodes[1:] {
				node.Write(configFile, "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n"+registration(node))
				join := invite.controlPlane(installer, "--config", configFile, "--apiserver-advertise-address", address(node))
				if node == worker {
					join = invite.worker(installer, "--config", configFile)
				}
				t.Log(node.Run(join...))
			}
			waitReady(first, nodes...)
			assert.Equal(t, []string{"node1", "node2", "node3"}, etcdMembers(t, first))
			assert.Equal(t, "node1 node2 node3", first.Kubectl("get", "nodes", "-l", "node-role.kubernetes.io/control-plane", "-o", "jsonpath={.items[*].metadata.name}"))
			assertServiceWorks(t, nodes[2], first, worker, len(network.families))
		})
	}
}

// assertServiceWorks has a pod on one node find and call a Service on another, on each IP family.
func assertServiceWorks(t *testing.T, admin, serverNode, clientNode *lab.Node, families int) {
	t.Helper()
	pod := func(name string, node *lab.Node, script string) string {
		return fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app: %[1]s}}, spec: {nodeName: %s, terminationGracePeriodSeconds: 0,
  containers: [{name: main, image: %q, command: [/busybox, sh, -c, %q]}]}}
`, name, node.Name, lab.ShellImage, script)
	}
	admin.Write("/var/lib/web.yaml", pod("web", serverNode, "echo served >/index.html; exec /busybox httpd -f -p 8080 -h /")+
		pod("client", clientNode, "echo client started; exec /busybox sleep inf")+`---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ipFamilyPolicy: PreferDualStack, ports: [{port: 80, targetPort: 8080}]}}
`)
	admin.Eventually("service/web", lab.Kubectl("apply", "-f", "/var/lib/web.yaml")...)
	admin.Eventually("client started", lab.Kubectl("logs", "client")...)
	fetch := func(host string) {
		admin.Eventually("served", lab.Kubectl("exec", "client", "--", "/busybox", "timeout", "3", "/busybox", "wget", "-qO-", "http://"+host)...)
	}
	fetch("web.default.svc.cluster.local.")
	addresses := strings.Fields(admin.Kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIPs[*]}"))
	require.Len(t, addresses, families)
	for _, address := range addresses {
		fetch(netip.AddrPortFrom(netip.MustParseAddr(address), 80).String())
	}
}

func TestInitWithNoConfiguration(t *testing.T) {
	installer := buildInstaller(t)
	node := lab.New(t, "").Up(1)[0]
	out := node.Run(installer, "init", "--node-name", "Custom-NAME", "--skip-phases", "addon/kube-proxy", lab.IgnoredChecks)
	assert.Contains(t, out, "export KUBECONFIG=/etc/kubernetes/admin.conf")
	assert.Contains(t, out, "To join a worker")
	assert.NotContains(t, out, "--control-plane", "there is no endpoint for a second one to share")
	node.Kubectl("wait", "--for=condition=Ready", "--timeout=120s", "node/custom-name")
	stored := node.Run(installer, "config", "view")
	assert.Contains(t, stored, "kubernetesVersion: v"+lab.DefaultVersion, "the kubelet's")
	assert.Contains(t, stored, "proxy:\n  disabled: true")
	assert.Empty(t, node.Kubectl("get", "daemonsets", "-A", "-o", "name"))

	// kubeadm calls this "init phase upload-certs".
	assert.Contains(t, node.Run(installer, "init", "--node-name", "custom-name", "--only-phases", "upload-certs"), "Secret kube-system/kubeadm-certs created")
}
