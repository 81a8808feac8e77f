package discovery_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/discovery/discoverytest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// nodeWith returns a node's root folder with a discovery file that names its CA by path.
func nodeWith(t *testing.T, server endpoint.Endpoint, ca *pki.CA, moreCluster, user string) store.Store {
	pair, err := ca.Issue(pki.Request{CommonName: "system:node:a", Usage: pki.ClientAuth, KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	key, err := pki.EncodeKey(pair.Key)
	require.NoError(t, err)
	var root store.Memory
	for name, content := range map[string][]byte{
		"/tmp/ca.crt":     pki.EncodeCertificates(ca.Cert),
		"/etc/client.crt": pki.EncodeCertificates(pair.Cert),
		"/etc/client.key": key,
		"/etc/token":      []byte("from-a-file\n"),
		"/etc/discovery.conf": fmt.Appendf(nil, "clusters: [{name: c, cluster: {server: '%s', certificate-authority: /tmp/ca.crt, %s}}]\nusers: [{name: u, user: {%s}}]\n",
			server.URL(), moreCluster, user),
	} {
		require.NoError(t, root.Write(t.Context(), name, content, store.Private))
	}
	return &root
}

func TestADiscoveryFileMayNameItsCAByPath(t *testing.T) {
	ca, next := newCA(t), newCA(t)
	server := discoverytest.New(t, discoverytest.Options{CA: ca, Bundle: []*x509.Certificate{ca.Cert, next.Cert}, Endpoint: somewhere, Token: sample})
	cluster, err := discovery.FromFile(t.Context(), nodeWith(t, server.Endpoint, ca, "", ""), "/etc/discovery.conf", discovery.FileOptions{Token: sample})
	require.NoError(t, err)
	assert.Equal(t, pinsOf(ca, next), cluster.Pins(), "the cluster's current bundle")
	config, err := cluster.Kubeconfig.REST()
	require.NoError(t, err)
	assert.Equal(t, somewhere.URL(), config.Host)
	assert.Equal(t, pki.EncodeCertificates(ca.Cert, next.Cert), config.CAData)
	assert.Equal(t, sample.Reveal(), config.BearerToken)
	assertNeverSawToken(t, server)
}

func TestATokenIsNeededOnlyIfTheFileHasNoCredentials(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	for user, kept := range map[string]string{
		"client-certificate: client.crt, client-key: client.key": "client-key-data",
		"token: inline":               "token: inline",
		"tokenFile: /etc/token":       "token: from-a-file",
		"auth-provider: {name: oidc}": "name: oidc",
		"exec: {apiVersion: client.authentication.k8s.io/v1, command: plugin, interactiveMode: Never}": "command: plugin",
	} {
		root := nodeWith(t, server.Endpoint, server.CA, "", user)
		written := func(opts discovery.FileOptions) string {
			cluster, err := discovery.FromFile(t.Context(), root, "/etc/discovery.conf", opts)
			require.NoError(t, err, user)
			data, err := cluster.Kubeconfig.Marshal()
			require.NoError(t, err)
			return string(data)
		}
		assert.Contains(t, written(discovery.FileOptions{}), kept)
		withToken := written(discovery.FileOptions{Token: sample})
		assert.Contains(t, withToken, sample.Reveal())
		assert.NotContains(t, withToken, kept)
	}
	_, err := discovery.FromFile(t.Context(), nodeWith(t, server.Endpoint, server.CA, "", ""), "/etc/discovery.conf", discovery.FileOptions{})
	assert.ErrorIs(t, err, discovery.ErrNoCredentials)
}

func TestTheFileStandsWhereClusterInfoIsClosed(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		server := discoverytest.New(t, discoverytest.Options{Endpoint: somewhere, Wrap: answerFirst(status(http.StatusServiceUnavailable), status(code))})
		cluster, err := discovery.FromFile(t.Context(), nodeWith(t, server.Endpoint, server.CA, "", ""), "/etc/discovery.conf", discovery.FileOptions{Token: sample})
		require.NoError(t, err)
		assert.Equal(t, server.Endpoint, cluster.Endpoint)
	}
}

func TestTheFilesTLSSettingsAreHonoured(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	opts := discovery.FileOptions{Token: sample, Dial: dialInTurn(server.Endpoint)}
	_, err := discovery.FromFile(t.Context(), nodeWith(t, somewhere, server.CA, "tls-server-name: 127.0.0.1", ""), "/etc/discovery.conf", opts)
	assert.NoError(t, err)
	_, err = discovery.FromFile(t.Context(), nodeWith(t, server.Endpoint, newCA(t), "insecure-skip-tls-verify: true", ""), "/etc/discovery.conf", opts)
	assert.ErrorIs(t, err, discovery.ErrUntrusted)
}

func TestAnAbsentFileAndAnAbsentCADiffer(t *testing.T) {
	root := nodeWith(t, somewhere, newCA(t), "", "")
	_, err := discovery.FromFile(t.Context(), root, "/etc/other.conf", discovery.FileOptions{Token: sample})
	assert.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, root.Remove(t.Context(), "/tmp/ca.crt"))
	_, err = discovery.FromFile(t.Context(), root, "/etc/discovery.conf", discovery.FileOptions{Token: sample})
	assert.ErrorIs(t, err, kubeconfig.ErrUnreadPath)
	assert.ErrorContains(t, err, "/tmp/ca.crt")
}

func TestFromURL(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	mux := http.NewServeMux()
	mux.HandleFunc("/file", func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Referer())
		fmt.Fprint(w, server.ClusterInfo().Data[discovery.KubeconfigKey])
	})
	mux.Handle("/moved", http.RedirectHandler("/file", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.Handle("/downgrade", http.RedirectHandler("http://"+server.Endpoint.String(), http.StatusFound))
	mux.HandleFunc("/endless", endless)
	web := discoverytest.New(t, discoverytest.Options{Wrap: func(http.Handler) http.Handler { return mux }})
	opts := discovery.FileOptions{Token: sample, RootCAs: web.CA.Pool()}
	at := func(path string) string {
		return "https://user:hunter2@" + web.Endpoint.String() + path + "?signature=hunter2"
	}

	cluster, err := discovery.FromURL(t.Context(), at("/moved"), opts)
	require.NoError(t, err)
	assert.Equal(t, server.Pins, cluster.Pins())

	for address, want := range map[string]string{
		at("/absent"): "404", at("/loop"): "redirects", at("/downgrade"): "redirects", at("/endless"): text.ErrTooLarge.Error(),
		strings.Replace(at("/file"), "https", "http", 1): "https", at("/%zz"): "well-formed",
	} {
		_, err := discovery.FromURL(t.Context(), address, opts)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	opts.RootCAs = server.CA.Pool()
	_, err = discovery.FromURL(t.Context(), at("/file"), opts)
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
}
