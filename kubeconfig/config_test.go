package kubeconfig_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

var (
	server = endpoint.MustParse("192.0.2.10")
	quick  = kubeconfig.Options{KeyType: pki.ECDSAP256}
	bearer = token.MustParse("abcdef.0123456789abcdef")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA(parent *pki.CA) *pki.CA {
	return must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256, Parent: parent}))
}

func admin(ca *pki.CA) *kubeconfig.Config {
	return must(kubeconfig.ForClient(server, ca, kubeconfig.Admin, quick))
}

func write(t testing.TB, s store.Store, name string, data []byte) {
	t.Helper()
	require.NoError(t, s.Write(t.Context(), name, data, store.Private))
}

// handWritten returns a kubeconfig with the given fields in its cluster and its user.
func handWritten(cluster, user string) []byte {
	return fmt.Appendf(nil, `clusters: [{name: c, cluster: {server: "https://192.0.2.10:6443", %s}}]
users: [{name: u, user: {%s}}]
contexts: [{name: x, context: {cluster: c, user: u, namespace: mine}}]
current-context: x
`, cluster, user)
}

func TestAnyNamesSurviveARoundTrip(t *testing.T) {
	random, ca := rand.New(rand.NewPCG(3, 4)), newCA(nil)
	pieces := []string{"a", " ", "\n", `"`, "'", ": ", "#", "é", "{", "null", "010", "@"}
	word := func() (s string) {
		for range 1 + random.IntN(4) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for range 100 {
		user, opts := kubeconfig.User{Name: word(), Groups: []string{word()}}, quick
		opts.ClusterName = word()
		data := must(must(kubeconfig.ForClient(server, ca, user, opts)).Marshal())
		cfg, err := kubeconfig.Parse(data)
		require.NoError(t, err)
		require.Equal(t, data, must(cfg.Marshal()))
		require.Equal(t, user.Name+"@"+opts.ClusterName, must(clientcmd.Load(data)).CurrentContext)
		require.NoError(t, ca.Check(must(cfg.Pair()), pki.Request{CommonName: user.Name, Groups: user.Groups, Usage: pki.ClientAuth}))
	}
}

func TestKubeconfigsAreReadAsPeopleSaveThem(t *testing.T) {
	clean := string(must(admin(newCA(nil)).Marshal()))
	for name, saved := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte order mark": "\ufeff" + clean,
		"UTF-16":          string(must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean))))),
		"empty documents": "---\n# mine\n---\n" + clean + "---\n",
		"JSON":            string(must(yaml.YAMLToJSON([]byte(clean)))),
		"no current":      strings.Replace(clean, "current-context:", "#", 1),
		"pasted server":   strings.Replace(clean, server.URL(), `" `+server.URL()+` "`, 1),
	} {
		cfg, err := kubeconfig.Parse([]byte(saved))
		require.NoError(t, err, name)
		assert.Equal(t, clean, string(must(cfg.Marshal())), name)
	}
}

func TestAmbiguousKubeconfigsNameTheCauseAndNoSecret(t *testing.T) {
	good := string(handWritten("", "token: hunter2"))
	edit := func(old, new string) string { return strings.Replace(good, old, new, 1) }
	for input, want := range map[string]string{
		edit("token:", "tokn:"):                                         "users[0].user.tokn",
		edit("token: hunter2", "token: hunter2, token: hunter2"):        "token",
		edit("users: [", "users: [{name: u, user: {token: hunter2}}, "): `users[0] and users[1] are both named "u"`,
		edit("current-context: x", "current-context: z"):                `current-context is "z"`,
		edit("cluster: c,", "cluster: d,"):                              `names cluster "d"`,
		edit("user: u,", "user: v,"):                                    `names user "v"`,
		edit("https://192.0.2.10:6443", ""):                             "has no server",
		edit("token: hunter2", "client-key-data: hunter2!"):             "users[0].user.client-key-data: illegal base64",
		edit("token: hunter2", "client-key-data: aGk=, client-key: k"):  "both client-key and client-key-data",
		good + "---\n" + good:                                           "document",
		"apiVersion: v1\nkind: Pod\nspec: {}":                           `"Pod"`,
		"clusters: [{name: a}, {name: b}]":                              "current-context is not set",
		"{}":                                                            "no cluster",
		good + strings.Repeat("#", 4<<20):                               "4 MiB",
	} {
		_, err := kubeconfig.Parse([]byte(input))
		require.ErrorIs(t, err, kubeconfig.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestClusterInfoHasANamelessClusterAndBecomesABootstrapConfig(t *testing.T) {
	ca := newCA(nil)
	info := must(kubeconfig.Parse(must(must(kubeconfig.ForCluster(server, ca.Bundle())).Marshal())))
	assert.Empty(t, info.ClusterName())
	assert.False(t, info.HasCredentials())
	assert.Equal(t, server.URL(), must(info.REST()).Host)
	assert.Equal(t, must(must(kubeconfig.ForToken(server, ca.Bundle(), bearer)).Marshal()), must(info.WithToken(bearer).Marshal()))
	assert.False(t, info.HasCredentials(), "With returns a copy")
}

func TestEveryKindOfCredentialCountsAndReachesTheClient(t *testing.T) {
	s := new(store.Memory)
	write(t, s, "etc/token", []byte("\ufeffhunter2\r\n"))
	load := func(user string) *kubeconfig.Config {
		write(t, s, "etc/k.conf", handWritten("", user))
		cfg := must(kubeconfig.Load(t.Context(), s, "/etc/k.conf"))
		assert.True(t, cfg.HasCredentials(), user)
		return cfg
	}
	assert.Equal(t, "hunter2", must(load("tokenFile: token").REST()).BearerToken)
	assert.Equal(t, "oidc", must(load("auth-provider: {name: oidc}").REST()).AuthProvider.Name)
	const exec = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: %s}"
	assert.Equal(t, "login", must(load(fmt.Sprintf(exec, "login")).REST()).ExecProvider.Command)
	assert.Equal(t, filepath.FromSlash("/etc/bin/login"), must(load(fmt.Sprintf(exec, "bin/login")).REST()).ExecProvider.Command)
}

func TestPathsAreReadThroughTheStore(t *testing.T) {
	ctx, ca, dir := t.Context(), newCA(nil), store.Dir(t.TempDir())
	pair := must(admin(ca).Pair())
	both := append(pki.EncodeCertificates(pair.Cert), must(pki.EncodeKey(pair.Key))...)
	fill := func(s store.Store, pem string) {
		write(t, s, "etc/ca.crt", append([]byte("\ufeff"), pki.EncodeCertificates(ca.Cert)...))
		write(t, s, "var/both.pem", both)
		write(t, s, "etc/k.conf", handWritten("certificate-authority: ca.crt", fmt.Sprintf("client-certificate: %q, client-key: %[1]q", pem)))
	}
	root := new(store.Memory)
	fill(root, "/var/both.pem")
	fill(dir, dir.Locate("var/both.pem"))
	for _, cfg := range []*kubeconfig.Config{
		must(kubeconfig.Load(ctx, root, "etc/k.conf")), must(kubeconfig.Load(ctx, dir, "etc/k.conf")), must(kubeconfig.LoadFile(ctx, dir.Locate("etc/k.conf"))),
	} {
		assert.NoError(t, cfg.Check(ca))
		settings := must(cfg.REST())
		assert.Equal(t, pki.EncodeCertificates(ca.Cert), settings.CAData)
		assert.Equal(t, pki.EncodeCertificates(pair.Cert), settings.CertData)
		assert.Negative(t, settings.QPS)
		assert.Contains(t, string(must(cfg.Marshal())), "both.pem")
		assert.NoError(t, must(kubeconfig.Parse(must(must(cfg.Embedded()).Marshal()))).Check(ca))
	}

	// This machine has the file, and the store does not.
	fill(root, dir.Locate("var/both.pem"))
	_, err := must(kubeconfig.Load(ctx, root, "etc/k.conf")).REST()
	assert.ErrorIs(t, err, kubeconfig.ErrUnreadPath)
	assert.NotErrorIs(t, err, fs.ErrNotExist)
	_, err = kubeconfig.Load(ctx, root, "absent.conf")
	assert.ErrorIs(t, err, fs.ErrNotExist)

	parsed := must(kubeconfig.Parse(handWritten(fmt.Sprintf("certificate-authority: %q", dir.Locate("etc/ca.crt")), "")))
	assert.Equal(t, dir.Locate("etc/ca.crt"), must(parsed.REST()).CAFile)
}

func TestCheckTellsAForeignCAFromABadCertificate(t *testing.T) {
	ca, other := newCA(nil), newCA(nil)
	assert.NoError(t, admin(ca).Check(&pki.CA{Cert: ca.Cert}))
	assert.NoError(t, must(kubeconfig.ForToken(server, ca.Bundle(), bearer)).Check(ca))
	assert.ErrorIs(t, admin(other).Check(ca), kubeconfig.ErrForeignCA)
	assert.ErrorIs(t, admin(other).WithCA(other.Cert, ca.Cert).Check(ca), pki.ErrUntrusted)
	assert.ErrorIs(t, admin(ca).Check(ca, inYears(2)), pki.ErrExpired)
}

func TestMissingInputIsRefused(t *testing.T) {
	ca := newCA(nil)
	errOf := func(_ *kubeconfig.Config, err error) error { return err }
	for _, err := range []error{
		errOf(kubeconfig.ForClient(endpoint.Endpoint{}, ca, kubeconfig.Admin)),
		errOf(kubeconfig.ForClient(server, nil, kubeconfig.Admin)),
		errOf(kubeconfig.ForClient(server, ca, kubeconfig.User{})),
		errOf(kubeconfig.ForClient(server, ca, kubeconfig.Kubelet(" "))),
		errOf(kubeconfig.ForClient(server, ca, kubeconfig.Admin, quick, quick)),
		errOf(kubeconfig.ForToken(server, nil, bearer)),
		errOf(kubeconfig.ForToken(server, ca.Bundle(), token.Token{})),
	} {
		assert.ErrorIs(t, err, kubeconfig.ErrInvalid)
	}
}

func TestCredentialsNeverPrint(t *testing.T) {
	const secret = "hunter2hunter2!"
	s, encoded := new(store.Memory), base64.StdEncoding.EncodeToString([]byte(secret))
	write(t, s, "token", []byte(secret))
	write(t, s, "k.conf", handWritten("", "token: "+secret+", tokenFile: token, client-key-data: "+encoded))
	cfg := must(kubeconfig.Load(t.Context(), s, "k.conf"))
	printed := secrettest.Printed(cfg) + secrettest.Printed(*cfg)
	for _, form := range []string{secret, encoded, fmt.Sprintf("%x", secret), strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")} {
		assert.NotContains(t, printed, form)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(must(admin(newCA(nil)).Marshal()))
	f.Add(handWritten("certificate-authority: ca.crt", "token: a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if cfg, err := kubeconfig.Parse(data); err == nil {
			_, _ = cfg.Embedded()
			_, err := kubeconfig.Parse(must(cfg.WithToken(bearer).Marshal()))
			require.NoError(t, err)
		}
	})
}
