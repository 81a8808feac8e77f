package kubeconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeboot/kubeboot/kubeconfig"
)

func TestParseReadsWhatClientGoReads(t *testing.T) {
	const file = `current-context: c
preferences: {colors: true}
extensions: [{name: top, extension: {a: 1}}]
contexts: [{name: c, context: {cluster: k, user: u, namespace: ns}}]
clusters:
- name: k
  cluster: {server: "https://192.0.2.1", proxy-url: "http://192.0.2.2", extensions: [{name: e, extension: {b: [x]}}]}
users:
- {name: u, user: {as: other, exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: login, env: [{name: A, value: b}]}}}
- {name: v, user: {client-key-data: AQID, auth-provider: {name: oidc, config: {k: v}}}}
`
	for _, header := range []string{"", "apiVersion: v1\nkind: Config\n"} {
		data := []byte(header + file)
		assert.Equal(t, must(clientcmd.Load(data)), must(kubeconfig.Parse(data)).Raw())
	}
}
