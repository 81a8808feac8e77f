package pki_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEnsureMakesTheClusterSetOnce(t *testing.T) {
	opts := options()
	opts.NodeName, opts.Endpoint = " NODE-1", endpoint.MustParse("api.example.com:443")
	opts.Network.Services = endpoint.MustParseSubnets("2001:db8:1::/64,198.51.100.0/24")
	s, set := new(store.Memory), must(pki.ClusterSet(opts))
	assert.Len(t, ensure(t, s, set), 22)
	for _, file := range s.Files() {
		assert.Equal(t, strings.HasSuffix(file.Name, ".crt"), file.Mode == store.Public, file)
	}
	assert.ElementsMatch(t, []string{
		"node-1", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
		"api.example.com", "192.0.2.10", "2001:db8:1::1",
	}, pki.Names(cert(t, s, pki.APIServer)))
	assert.Equal(t, "CN=node-1", cert(t, s, pki.EtcdPeer).Subject.String())

	before := s.Files()
	again := must(pki.Ensure(t.Context(), s, set))
	assert.Len(t, again, 22)
	assert.Empty(t, again.Changed())
	assert.Equal(t, before, s.Files())
}

func TestTheKubeletClientLeavesTheAdminGroupWhenItGetsItsOwnBinding(t *testing.T) {
	s, opts := new(store.Memory), options()
	opts.Version = release.MustParse("1.34.3")
	ensure(t, s, must(pki.ClusterSet(opts)))
	assert.Equal(t, []string{pki.ClusterAdminsGroup}, cert(t, s, pki.APIServerKubeletClient).Subject.Organization)
	opts.Version = release.MustParse("1.34.8")
	assert.Equal(t, `apiserver-kubelet-client.crt updated: the groups were ["kubeadm:cluster-admins"], not []`,
		ensure(t, s, must(pki.ClusterSet(opts))).String())
}

func TestOneCANeedsNoVersionNodeOrAddress(t *testing.T) {
	s, set := new(store.Memory), must(pki.ClusterSet(pki.ClusterOptions{KeyType: pki.ECDSAP256}))
	assert.ErrorContains(t, refused(t, s, set), "apiserver: this certificate needs the node's name")
	assert.Equal(t, "etcd/ca.key created\netcd/ca.crt created", ensure(t, s, set.Only(pki.EtcdCA)).String())
}

func TestSetsAreCheckedBeforeUse(t *testing.T) {
	s := new(store.Memory)
	assert.ErrorContains(t, refused(t, s, clusterSet().Only("api-server")), `"api-server" is not in the certificate set`)
	assert.ErrorIs(t, refused(t, s, clusterSet().WithSigner(pki.APIServer, newKey())), pki.ErrInvalid)
	assert.ErrorContains(t, refused(t, s, pki.Set{Leaves: []pki.Leaf{{Name: "a", CA: "b", Request: client("a")}}}), `its CA "b"`)
	assert.ErrorContains(t, refused(t, s, pki.Set{KeyPairs: []pki.KeyPair{{Name: "a"}, {Name: "a"}}}), "a name of its own")

	opts := options()
	opts.ExternalEtcd = true
	assert.Equal(t, must(pki.ClusterSet(opts)).Names(), clusterSet().Without(pki.EtcdCA).Names())
	opts.APIServerNames = []string{"a\nb"}
	_, err := pki.ClusterSet(opts)
	assert.ErrorIs(t, err, pki.ErrInvalid)
}

func TestAMissingNameIsAddedAndTheKeyAndOldNamesStay(t *testing.T) {
	s, opts := new(store.Memory), options()
	opts.APIServerNames = []string{"old.example.com", "198.51.100.1"}
	ensure(t, s, must(pki.ClusterSet(opts)))
	old := cert(t, s, pki.APIServer)
	opts.APIServerNames = []string{"api2.example.com"}
	assert.Equal(t, "apiserver.crt updated: name api2.example.com was missing", ensure(t, s, must(pki.ClusterSet(opts))).String())
	assert.ElementsMatch(t, append(pki.Names(old), "api2.example.com"), pki.Names(cert(t, s, pki.APIServer)))
	assert.Equal(t, old.PublicKey, cert(t, s, pki.APIServer).PublicKey)
}

func TestBrokenLeavesAreReissuedWithAReason(t *testing.T) {
	other := filled(t)
	for want, spoil := range map[string]func(store.Store){
		"apiserver.crt created":   func(s store.Store) { remove(t, s, "apiserver.crt") },
		"did not match its key":   func(s store.Store) { remove(t, s, "apiserver.key") },
		"the file was unreadable": func(s store.Store) { write(t, s, "apiserver.crt", nil) },
		"issued by another CA": func(s store.Store) {
			write(t, s, "apiserver.crt", read(t, other, "apiserver.crt"))
			write(t, s, "apiserver.key", read(t, other, "apiserver.key"))
		},
	} {
		s := filled(t)
		spoil(s)
		assert.Contains(t, ensure(t, s, clusterSet()).String(), want)
		assert.Empty(t, ensure(t, s, clusterSet()))
	}
}

func TestExpiredLeavesAreReissuedAndAnExpiredCAIsAnError(t *testing.T) {
	s, opts := filled(t), options()
	opts.Now = later(2 * pki.DefaultValidity)
	changes := ensure(t, s, must(pki.ClusterSet(opts)))
	require.Len(t, changes, 7)
	assert.Contains(t, changes[0].String(), "apiserver.crt updated: the certificate expired at")
	opts.Now = later(2 * pki.DefaultCAValidity)
	assert.ErrorIs(t, refused(t, s, must(pki.ClusterSet(opts))), pki.ErrExpired)
	opts.Now = later(-time.Hour)
	assert.ErrorContains(t, refused(t, s, must(pki.ClusterSet(opts))), "check the clock")
}

func TestACAOrKeyIsNeverReplaced(t *testing.T) {
	key := must(pki.EncodeKey(newKey()))
	for want, spoil := range map[string]func(store.Store){
		"load ca.crt: no certificate":            func(s store.Store) { write(t, s, "ca.crt", nil) },
		"load ca.key: no private key":            func(s store.Store) { write(t, s, "ca.key", nil) },
		"load apiserver.key":                     func(s store.Store) { write(t, s, "apiserver.key", key[:50]) },
		"load ca.crt with ca.key":                func(s store.Store) { write(t, s, "ca.key", key) },
		"ca.crt is absent, but apiserver.crt":    func(s store.Store) { remove(t, s, "ca.crt", "ca.key") },
		"sa.key is absent, but sa.pub":           func(s store.Store) { remove(t, s, "sa.key") },
		"sa.pub lacks the public half of sa.key": func(s store.Store) { write(t, s, "sa.key", key) },
	} {
		s := filled(t)
		spoil(s)
		assert.ErrorContains(t, refused(t, s, clusterSet()), want)
	}
	s := filled(t)
	remove(t, s, "ca.crt", "ca.key")
	assert.ErrorIs(t, refused(t, s, clusterSet().Only(pki.ClusterCA)), fs.ErrNotExist)
}

func TestAnUnsupportedCAKeyIsAnErrorAndNotAnExternalCA(t *testing.T) {
	s := new(store.Memory)
	write(t, s, "ca.crt", pki.EncodeCertificates(newCA("root", nil).Cert))
	write(t, s, "ca.key", ed25519PEM())
	err := refused(t, s, clusterSet())
	assert.ErrorContains(t, err, "ca.key")
	assert.NotErrorIs(t, err, pki.ErrExternalCA)
}

func TestAJoiningNodeMakesNoCAAndNoServiceAccountKey(t *testing.T) {
	set := clusterSet()
	set.Joining = true
	err := refused(t, new(store.Memory), set)
	assert.ErrorContains(t, err, "etcd/ca.crt is absent")
	assert.ErrorContains(t, err, "sa.key is absent")
	s := new(store.Memory)
	ensure(t, s, clusterSet().Only(pki.ClusterCA, pki.EtcdCA, pki.FrontProxyCA, pki.ServiceAccount))
	assert.Len(t, ensure(t, s, set), 14)
}

func TestSuppliedECDSAAndPKCS8KeysAreUsed(t *testing.T) {
	s, ca, sa, opts := new(store.Memory), newCA("own", nil), newKey(), options()
	write(t, s, "ca.crt", pki.EncodeCertificates(ca.Cert))
	write(t, s, "ca.key", pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ca.Signer))))
	write(t, s, "sa.key", must(pki.EncodeKey(sa)))
	opts.KeyType = pki.RSA2048
	set := must(pki.ClusterSet(opts)).Only(pki.APIServer, pki.ServiceAccount)
	assert.Equal(t, "apiserver.key created\napiserver.crt created\nsa.pub created", ensure(t, s, set).String())
	assert.NoError(t, ca.Check(must(pki.LoadPair(t.Context(), s, pki.APIServer)), pki.Request{}))

	write(t, s, "sa.pub", must(pki.EncodePublicKeys(newKey().Public(), sa.Public())))
	assert.Empty(t, ensure(t, s, set), "sa.pub may hold further keys")
}

func TestFilesThatKubernetesCannotReadAreSavedAgain(t *testing.T) {
	s := filled(t)
	plain := read(t, s, "ca.crt")
	write(t, s, "ca.crt", append([]byte("\ufeff"), plain...))
	write(t, s, "ca.key", []byte("a note\r\n"+savedForms["CRLF"](string(read(t, s, "ca.key")))))
	assert.Equal(t, "ca.crt updated: saved again as plain PEM, the only form that Kubernetes reads", ensure(t, s, clusterSet()).String())
	assert.Equal(t, plain, read(t, s, "ca.crt"))
}

func TestABundleGivesTheSignerAFileOfItsOwn(t *testing.T) {
	s := filled(t)
	old, next := cert(t, s, pki.ClusterCA), newCA("kubernetes", nil)
	write(t, s, "ca.crt", pki.EncodeCertificates(next.Cert, old))
	assert.Equal(t, "ca-signer.crt created", ensure(t, s, clusterSet()).String())
	assert.Equal(t, pki.EncodeCertificates(old), read(t, s, pki.SignerCertFile), "the certificate that belongs to the key")

	write(t, s, "ca.crt", pki.EncodeCertificates(next.Cert))
	write(t, s, "ca.key", must(pki.EncodeKey(next.Signer)))
	assert.Len(t, ensure(t, s, clusterSet()), 3)
	assert.Equal(t, pki.EncodeCertificates(next.Cert), read(t, s, pki.SignerCertFile))
}

func TestAKeyThatCannotBeExportedSignsAndIsNotWritten(t *testing.T) {
	s, signer := new(store.Memory), sealed{newKey()}
	set := clusterSet().WithSigner(pki.ClusterCA, signer)
	assert.NotContains(t, "\n"+ensure(t, s, set).String(), "\nca.key")
	assert.Empty(t, ensure(t, s, set))
	remove(t, s, "apiserver.crt")
	assert.Len(t, ensure(t, s, set), 1)
	assert.ErrorIs(t, refused(t, s, clusterSet().WithSigner(pki.ClusterCA, newKey())), pki.ErrKeyMismatch)

	loaded := must(pki.LoadCA(t.Context(), s, pki.ClusterCA))
	_, err := loaded.Issue(client("alice"))
	assert.ErrorIs(t, err, pki.ErrExternalCA)
	_, err = must(loaded.WithSigner(signer)).Issue(client("alice"))
	assert.NoError(t, err)
}

func TestConcurrentCallsEndWithOneCA(t *testing.T) {
	for _, s := range []store.Store{new(store.Memory), new(store.Memory), new(store.Memory), store.Dir(t.TempDir())} {
		set := clusterSet()
		sets := []pki.Set{set, set}
		for _, name := range set.Names() {
			sets = append(sets, set.Only(name))
		}
		var group sync.WaitGroup
		for _, set := range sets {
			group.Go(func() {
				_, err := pki.Ensure(t.Context(), s, set)
				assert.NoError(t, err)
			})
		}
		group.Wait()
		assert.Empty(t, ensure(t, s, set))
	}
}

// dying lets a number of writes through, as a process does before it is killed.
type dying struct {
	store.Store
	left atomic.Int32
}

var errKilled = errors.New("killed")

func (d *dying) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if d.left.Add(-1) < 0 {
		return errKilled
	}
	return d.Store.Create(ctx, name, data, mode)
}

func TestARunKilledAtAnyWriteIsFinishedByTheNext(t *testing.T) {
	for writes := range int32(21) {
		s := new(store.Memory)
		killed := &dying{Store: s}
		killed.left.Store(writes)
		_, err := pki.Ensure(t.Context(), killed, clusterSet())
		require.ErrorIs(t, err, errKilled)
		survivors := s.Files()
		ensure(t, s, clusterSet())
		for _, file := range survivors {
			require.Equal(t, file.Data, read(t, s, file.Name), "%s after %d writes", file.Name, writes)
		}
	}
}

func TestAReaderNeverSeesHalfACertificate(t *testing.T) {
	s, opts := store.Dir(t.TempDir()), options()
	ensure(t, s, clusterSet().Only(pki.APIServer))
	var done atomic.Bool
	var group sync.WaitGroup
	group.Go(func() {
		for !done.Load() {
			_, err := pki.LoadPair(t.Context(), s, pki.APIServer)
			assert.NoError(t, err)
		}
	})
	for i := range 10 {
		opts.APIServerNames = []string{fmt.Sprint("api", i)}
		ensure(t, s, must(pki.ClusterSet(opts)).Only(pki.APIServer))
	}
	done.Store(true)
	group.Wait()
}

// cancelling ends a context at the first write, when other keys are under way.
type cancelling struct {
	store.Store
	cancel func()
}

func (c cancelling) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	c.cancel()
	return c.Store.Create(ctx, name, data, mode)
}

func TestCancellingStopsEnsure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := new(store.Memory)
	_, err := pki.Ensure(ctx, cancelling{s, cancel}, clusterSet())
	assert.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, s.Files())
}

func TestAPoolHandsOutEachKeyOnceAndThenMakesMore(t *testing.T) {
	pool := pki.NewKeyPool(pki.ECDSAP256, pki.ECDSAP384, pki.ECDSAP256)
	seen := map[string]bool{}
	for i, from := range []*pki.KeyPool{pool, pool, pool, nil, pool} {
		if i == 4 {
			pool.Close()
		}
		seen[string(must(pki.EncodeKey(must(from.Take(t.Context(), pki.ECDSAP256)))))] = true
	}
	assert.Len(t, seen, 5)
}

func BenchmarkEnsure(b *testing.B) {
	opts := options()
	opts.KeyType = pki.RSA2048
	set := must(pki.ClusterSet(opts))
	b.Run("empty store", func(b *testing.B) {
		for b.Loop() {
			ensure(b, new(store.Memory), set)
		}
	})
	b.Run("nothing to do", func(b *testing.B) {
		s := new(store.Memory)
		ensure(b, s, set)
		for b.Loop() {
			ensure(b, s, set)
		}
	})
}
