//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// The etcd is on the first node itself, in the folder that a stacked one would use.
func TestExternalEtcd(t *testing.T) {
	installer := buildInstaller(t)
	l := lab.New(t, "")
	nodes := l.Up(1, 2)
	first, second := nodes[0], nodes[1]

	certs := t.TempDir()
	set, err := pki.ClusterSet(pki.ClusterOptions{NodeName: first.Name, Address: netip.MustParseAddr(first.IPv4), KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	_, err = pki.Ensure(t.Context(), store.Dir(certs), set.Only(pki.EtcdServer, pki.APIServerEtcdClient))
	require.NoError(t, err)
	first.Shell(fmt.Sprintf(`cd %s
		install -D -t /etc/etcd etcd/ca.crt apiserver-etcd-client.*
		setsid -f %[3]s --data-dir /var/lib/etcd --client-cert-auth --trusted-ca-file etcd/ca.crt \
			--cert-file etcd/server.crt --key-file etcd/server.key --listen-client-urls https://%[2]s:2379 --advertise-client-urls https://%[2]s:2379 \
			</dev/null >/var/log/etcd.log 2>&1`, certs, first.IPv4, l.Program("etcd")))
	first.Eventually("ready to serve client requests", "cat", "/var/log/etcd.log")

	invite := initWith(t, installer, first, setup{Cluster: `etcd: {external: {endpoints: ["https://198.18.0.1:2379"],
  caFile: /etc/etcd/ca.crt, certFile: /etc/etcd/apiserver-etcd-client.crt, keyFile: /etc/etcd/apiserver-etcd-client.key}}`})
	second.Run(invite.controlPlane(installer)...)
	waitReady(second, nodes...)
	for _, node := range nodes {
		assert.NotContains(t, node.Shell("ls /etc/kubernetes/manifests /etc/kubernetes/pki"), "etcd")
	}

	first.Run(installer, "reset", "--force")
	assert.FileExists(t, first.Disk("/var/lib/etcd/member/snap/db"))
	assert.Contains(t, second.Kubectl("--server", "https://"+second.IPv4+":6443", "get", "nodes"), "node1", "etcd still serves")
}

// Every certificate is signed away from the nodes, and none of them gets the key.
func TestExternalCA(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, second, worker := nodes[0], nodes[1], nodes[2]
	cfg, err := kubeadmconfig.Parse([]byte(setup{}.String()))
	require.NoError(t, err)

	var signer store.Memory
	for _, node := range []*lab.Node{first, second} {
		facts := kubeadmconfig.Node{Name: node.Name, Address: netip.MustParseAddr(node.IPv4)}
		_, err := cluster.Render(t.Context(), cfg, &signer, cluster.RenderOptions{Node: facts})
		require.NoError(t, err)
		for _, file := range signer.Files() {
			if file.Name != "pki/ca.key" && !strings.HasPrefix(file.Name, "manifests/") {
				node.Write("/etc/kubernetes/"+file.Name, string(file.Data))
			}
			if shared := strings.Contains(file.Name, "ca.") || strings.HasPrefix(file.Name, "pki/sa."); !shared {
				require.NoError(t, signer.Remove(t.Context(), file.Name))
			}
		}
	}
	ca, err := pki.LoadCA(t.Context(), store.Sub(&signer, "pki"), pki.ClusterCA)
	require.NoError(t, err)
	identity, err := kubeconfig.ForClient(endpoint.MustParse(firstEndpoint), ca, kubeconfig.Kubelet(worker.Name))
	require.NoError(t, err)
	text, err := identity.Marshal()
	require.NoError(t, err)
	worker.Write("/etc/kubernetes/kubelet.conf", string(text))

	first.Write(configFile, setup{Init: givenSecrets}.String())
	first.Shell("cd /etc/kubernetes; mv pki/apiserver.crt pki/apiserver-kubelet-client.crt /var/lib")
	out := fails(t, first, initCommand(installer)...)
	assert.Contains(t, out, "apiserver.crt")
	assert.Contains(t, out, "apiserver-kubelet-client.crt", "one run names all that is missing")
	first.Shell("mv /var/lib/apiserver*.crt /etc/kubernetes/pki")

	invite := readInvitation(t, assertDryRunIsTrue(t, first, nil, initCommand(installer)))
	second.Run(invite.controlPlane(installer)...)
	worker.Run(invite.worker(installer)...)
	waitReady(first, nodes...)
	for _, node := range nodes {
		assert.NoFileExists(t, node.Disk("/etc/kubernetes/pki/ca.key"))
	}
	assert.Contains(t, second.Read("/etc/kubernetes/manifests/kube-controller-manager.yaml"), "--cluster-signing-key-file=\n")
}
