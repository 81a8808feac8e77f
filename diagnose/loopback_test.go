package diagnose_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func TestAKubeconfigThatPointsAtAClosedLoopbackPort(t *testing.T) {
	n := healthy(t)
	n.kubeconfig("kubelet.conf", "[::1]:7445", "ca", "t")
	found, err := diagnose.Examine(t.Context(), n.edge())
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, diagnose.LoopbackNotListening, found[0].Cause)
	assert.Contains(t, found[0].Error(), "kubelet.conf")
}

func TestAPodThatPointsAtAClosedLoopbackPort(t *testing.T) {
	const (
		configMap = `{"kind": "ConfigMap", "apiVersion": "v1", "data": {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "7445",
			"kubeconfig.conf": "{apiVersion: v1, kind: Config, clusters: [{name: c, cluster: {server: 'https://127.0.0.1:7445'}}]}"}}`
		byEnv = `"containers": [{"env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "localhost"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "%d"}]}]`
	)
	for _, c := range []struct{ name, spec, want string }{
		{"variables", `"hostNetwork": true, ` + fmt.Sprintf(byEnv, 7445), "localhost:7445"},
		{"variables from a ConfigMap", `"hostNetwork": true, "initContainers": [{"envFrom": [{"configMapRef": {"name": "c"}}]}]`, "[::1]:7445"},
		{"a flag", `"hostNetwork": true, "containers": [{"command": ["run", "--master=https://127.0.0.1:7445"]}]`, "127.0.0.1:7445"},
		{"a mounted kubeconfig", `"hostNetwork": true, "volumes": [{"configMap": {"name": "c"}}]`, "127.0.0.1:7445"},
		{"a port that is open", `"hostNetwork": true, ` + fmt.Sprintf(byEnv, 7446), ""},
		{"a network of its own", fmt.Sprintf(byEnv, 7445), ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := healthy(t)
			ca, err := pki.LoadCA(t.Context(), store.Sub(&n.files, pkiDir), pki.ClusterCA)
			require.NoError(t, err)
			identity, err := kubeconfig.ForClient(endpoint.MustParse(server), ca, kubeconfig.Kubelet("node1"), kubeconfig.Options{KeyType: pki.ECDSAP256})
			require.NoError(t, err)
			data, err := identity.Marshal()
			require.NoError(t, err)
			n.write("/etc/kubernetes/kubelet.conf", string(data))
			pair, err := tls.X509KeyPair(n.read(pkiDir+"apiserver.crt"), n.read(pkiDir+"apiserver.key"))
			require.NoError(t, err)
			n.serve(server, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				if strings.Contains(r.URL.Path, "configmaps") {
					fmt.Fprint(w, configMap)
					return
				}
				fmt.Fprintf(w, `{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"namespace": "net", "name": "agent"}, "spec": {%s}}]}`, c.spec)
			}, pair)
			n.servers["localhost:7446"] = n.servers[server]

			found, err := diagnose.Examine(t.Context(), n.edge())
			require.NoError(t, err)
			if c.want == "" {
				assert.Empty(t, found)
				return
			}
			require.Len(t, found, 1)
			assert.Contains(t, found[0].Error(), "LoopbackNotListening: "+c.want)
			assert.Contains(t, found[0].Error(), "pod net/agent")
		})
	}
}
