package kubelet_test

import (
	"bytes"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/big"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/certificate"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

const currentPath = kubelet.DefaultCertDir + "/" + kubelet.CurrentCertificate

var apiServer = endpoint.MustParse("api.example.com")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA() *pki.CA {
	return must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256, Now: func() time.Time { return time.Now().AddDate(-2, 0, 0) }}))
}

// issue returns a node's credential that was made at some distance from now.
func issue(ca *pki.CA, node string, offset time.Duration) *kubelet.Credential {
	return &kubelet.Credential{Pair: *must(ca.Issue(pki.Request{
		CommonName: "system:node:" + node, Groups: []string{"system:nodes"}, Usage: pki.ClientAuth, KeyType: pki.ECDSAP256,
		Now: func() time.Time { return time.Now().Add(offset) },
	}))}
}

// firstNode returns the root of a node whose kubelet.conf embeds its certificate.
func firstNode(t *testing.T, ca *pki.CA) (store.Dir, *kubeconfig.Config) {
	root := store.Dir(t.TempDir())
	config := must(kubeconfig.ForClient(apiServer, ca, kubeconfig.Kubelet("node-1"), kubeconfig.Options{KeyType: pki.ECDSAP256}))
	require.NoError(t, root.Write(t.Context(), kubelet.KubeconfigPath, must(config.Marshal()), store.Private))
	return root, config
}

// rotate stores a credential with the code that the kubelet does it with.
func rotate(t *testing.T, root store.Dir, credential *kubelet.Credential) {
	dir := root.Locate(kubelet.DefaultCertDir)
	_, err := must(certificate.NewFileStore("kubelet-client", dir, dir, "", "")).
		Update(pki.EncodeCertificates(credential.Cert), must(pki.EncodeKey(credential.Key)))
	require.NoError(t, err)
}

func TestASeededCertificateIsOneThatTheKubeletCanRenew(t *testing.T) {
	ctx, ca := t.Context(), newCA()
	root, embedded := firstNode(t, ca)
	external := &pki.CA{Cert: ca.Cert}
	assert.Equal(t, store.Created, must(kubelet.SeedCertificate(ctx, root, external, "NODE-1", kubelet.SeedOptions{})).Action)
	assert.Equal(t, store.Updated, must(kubelet.UseRotatingCertificate(ctx, root, "")).Action)
	assert.Equal(t, store.Private, must(os.Stat(root.Locate(currentPath))).Mode())

	config := must(kubelet.LoadKubeconfig(ctx, root))
	assert.Equal(t, currentPath, config.CertificatePath())
	assert.Equal(t, must(embedded.Certificates()), must(config.Certificates()))
	assert.NotContains(t, string(must(root.Read(ctx, kubelet.KubeconfigPath))), "client-key-data")

	renewed := issue(ca, "node-1", 0)
	rotate(t, root, renewed)
	assert.Equal(t, store.Unchanged, must(kubelet.SeedCertificate(ctx, root, ca, "node-1", kubelet.SeedOptions{})).Action)
	assert.Equal(t, store.Unchanged, must(kubelet.UseRotatingCertificate(ctx, root, "")).Action)
	assert.True(t, renewed.Cert.Equal(must(must(kubelet.LoadKubeconfig(ctx, root)).Pair()).Cert))
}

func TestSeedingNeedsLinksAndSomethingToSeed(t *testing.T) {
	ctx, ca := t.Context(), newCA()
	var memory store.Memory
	_, err := kubelet.SeedCertificate(ctx, &memory, ca, "node-1", kubelet.SeedOptions{})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.Empty(t, memory.Files())

	dry := store.NewOverlay(store.Dir(t.TempDir()))
	_, err = kubelet.SeedCertificate(ctx, dry, &pki.CA{Cert: ca.Cert}, "node-1", kubelet.SeedOptions{})
	assert.ErrorIs(t, err, pki.ErrExternalCA)
	must(kubelet.SeedCertificate(ctx, dry, ca, "node-1", kubelet.SeedOptions{CertDir: "/srv"}))
	assert.Equal(t, "[srv/kubelet-client-current.pem created srv/kubelet-client-first.pem created]", fmt.Sprint(must(dry.Edits(ctx))))
}

func TestALeftoverCertificateIsNeverSwitchedToAndSeedingReplacesIt(t *testing.T) {
	ctx, ca := t.Context(), newCA()
	for want, leftover := range map[error]*kubelet.Credential{
		pki.ErrUntrusted: issue(newCA(), "node-1", 0),
		pki.ErrDrifted:   issue(ca, "old-name", 0),
		pki.ErrExpired:   issue(ca, "node-1", -pki.DefaultValidity-time.Hour),
	} {
		root, _ := firstNode(t, ca)
		rotate(t, root, leftover)
		_, err := kubelet.UseRotatingCertificate(ctx, root, "")
		assert.ErrorIs(t, err, want)
		assert.Empty(t, must(kubelet.LoadKubeconfig(ctx, root)).CertificatePath())

		change := must(kubelet.SeedCertificate(ctx, root, ca, "node-1", kubelet.SeedOptions{}))
		assert.Equal(t, store.Updated, change.Action)
		assert.NotEmpty(t, change.Reason)
		assert.Equal(t, store.Updated, must(kubelet.UseRotatingCertificate(ctx, root, "")).Action)
	}
}

func TestWithNoRotatingCertificateTheEmbeddedOneStays(t *testing.T) {
	root, _ := firstNode(t, newCA())
	assert.Equal(t, "/etc/kubernetes/kubelet.conf unchanged: there is no "+currentPath, must(kubelet.UseRotatingCertificate(t.Context(), root, "")).String())
}

func TestBootstrappedWaitsForTheCertificateAndNotForTheFile(t *testing.T) {
	ctx, ca, root := t.Context(), newCA(), store.Dir(t.TempDir())
	bootstrapped, anonymous, bearer := kubelet.Bootstrapped(root), must(kubeconfig.ForCluster(apiServer, ca.Bundle())), token.Generate()
	_, err := kubelet.WriteBootstrap(ctx, root, anonymous)
	assert.ErrorContains(t, err, "needs a token")
	for _, want := range []store.Action{store.Created, store.Unchanged} {
		assert.Equal(t, want, must(kubelet.WriteBootstrap(ctx, root, must(kubeconfig.ForToken(apiServer, ca.Bundle(), bearer)))).Action)
	}
	assert.Contains(t, string(must(root.Read(ctx, kubelet.BootstrapKubeconfigPath))), bearer.Reveal())
	assert.Equal(t, store.Private, must(os.Stat(root.Locate(kubelet.BootstrapKubeconfigPath))).Mode())
	assert.ErrorIs(t, bootstrapped(ctx), fs.ErrNotExist)

	_, config := firstNode(t, ca)
	require.NoError(t, root.Write(ctx, kubelet.KubeconfigPath, must(config.WithCertificatePaths(currentPath, currentPath).Marshal()), store.Private))
	assert.ErrorContains(t, bootstrapped(ctx), "no certificate yet")
	rotate(t, root, issue(newCA(), "node-1", 0))
	assert.ErrorIs(t, bootstrapped(ctx), pki.ErrUntrusted)
	rotate(t, root, issue(ca, "node-1", time.Hour))
	assert.NoError(t, bootstrapped(ctx), "the node's clock may be behind the signer's")

	for _, want := range []store.Action{store.Deleted, store.Unchanged} {
		assert.Equal(t, want, must(kubelet.RemoveBootstrap(ctx, root)).Action)
	}
}

func TestTheKeyIsNeverPrinted(t *testing.T) {
	credential := issue(newCA(), "node-1", 0)
	opts := kubelet.CertificateOptions{Key: credential.Key}
	var out bytes.Buffer
	for _, value := range []any{credential, *credential, opts, struct{ c kubelet.Credential }{*credential}, struct{ C *kubelet.Credential }{credential}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d", "%x"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	scalar := new(big.Int).SetBytes(must(credential.Key.(*ecdsa.PrivateKey).Bytes()))
	for _, form := range []string{scalar.String(), scalar.Text(16), "PRIVATE KEY"} {
		assert.NotContains(t, out.String(), form)
	}
}
