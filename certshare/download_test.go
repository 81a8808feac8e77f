package certshare_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

var key = certshare.GenerateKey()

// newPKI returns a store of just the files that are shared.
func newPKI(t testing.TB) *store.Memory {
	set, err := pki.ClusterSet(pki.ClusterOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	var s store.Memory
	_, err = pki.Ensure(t.Context(), &s, set.Only(pki.ClusterCA, pki.FrontProxyCA, pki.EtcdCA, pki.ServiceAccount))
	require.NoError(t, err)
	return &s
}

func read(t *testing.T, s store.Store, name string) string {
	data, err := s.Read(t.Context(), name)
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, s store.Store, name, content string) {
	require.NoError(t, s.Write(t.Context(), name, []byte(content), store.Private))
}

func sealed(t *testing.T, s store.Store, opts certshare.Options) *corev1.Secret {
	objects, err := certshare.Objects(t.Context(), s, key, nil, opts)
	require.NoError(t, err)
	return objects[0].(*corev1.Secret)
}

func holding(t *testing.T, s store.Store, opts certshare.Options) kubernetes.Interface {
	return fake.NewClientset(sealed(t, s, opts))
}

func TestAnExternalCAIsSharedWithoutItsKey(t *testing.T) {
	source, node := newPKI(t), new(store.Memory)
	require.NoError(t, source.Remove(t.Context(), "ca.key"))
	secret := sealed(t, source, certshare.Options{})
	assert.Equal(t, []string{"ca.crt", "ca.key", "etcd-ca.crt", "etcd-ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"},
		slices.Sorted(maps.Keys(secret.Data)))
	assert.Empty(t, secret.Data["ca.key"])
	_, err := certshare.Download(t.Context(), fake.NewClientset(secret), node, key, certshare.Options{})
	require.NoError(t, err)
	assert.Equal(t, source.Files(), node.Files())
}

func TestAbsentAndBrokenFilesAreNamedBeforeAnythingIsUploaded(t *testing.T) {
	client, source := fake.NewClientset(), newPKI(t)
	_, err := certshare.Upload(t.Context(), client, new(store.Memory), key, certshare.Options{})
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = certshare.Upload(t.Context(), client, source, certshare.Key{}, certshare.Options{})
	assert.ErrorIs(t, err, certshare.ErrInvalid)
	_, err = certshare.Upload(t.Context(), client, source, key, certshare.Options{TTL: -1})
	assert.ErrorIs(t, err, certshare.ErrInvalid)
	write(t, source, "etcd/ca.key", "")
	_, err = certshare.Upload(t.Context(), client, source, key, certshare.Options{})
	assert.ErrorContains(t, err, "etcd/ca.key")
	assert.Empty(t, client.Actions())
}

func TestAFileSavedOnWindowsIsSharedClean(t *testing.T) {
	source := newPKI(t)
	clean := read(t, source, "ca.crt")
	write(t, source, "ca.crt", "\xff\xfe"+strings.Join(strings.Split(clean, ""), "\x00")+"\x00")
	got, err := certshare.Open(key, sealed(t, source, certshare.Options{}).Data["ca.crt"])
	require.NoError(t, err)
	assert.Equal(t, clean, string(got))
}

func TestADifferentCAOrKeyIsNeverOverwrittenAndNothingIsWritten(t *testing.T) {
	client, foreign := holding(t, newPKI(t), certshare.Options{}), newPKI(t)
	for _, file := range foreign.Files() {
		for _, content := range []string{string(file.Data), "", "unreadable"} {
			var node store.Memory
			write(t, &node, file.Name, content)
			before := node.Files()
			_, err := certshare.Download(t.Context(), client, &node, key, certshare.Options{})
			assert.ErrorIs(t, err, certshare.ErrConflict)
			assert.ErrorContains(t, err, file.Name)
			assert.Equal(t, before, node.Files())
		}
	}
}

func TestTheSameFilesInAnotherSpellingAreKept(t *testing.T) {
	source, node := newPKI(t), new(store.Memory)
	for _, file := range source.Files() {
		write(t, node, file.Name, "\ufeffA comment\r\n"+strings.ReplaceAll(string(file.Data), "\n", "\r\n"))
	}
	changes, err := certshare.Download(t.Context(), holding(t, source, certshare.Options{}), node, key, certshare.Options{})
	require.NoError(t, err)
	assert.Len(t, changes, 8)
	assert.Empty(t, changes.Changed())
}

func TestAPartOfTheBundleIsCompletedAndALargerBundleKept(t *testing.T) {
	source := newPKI(t)
	signer, next, own := read(t, source, "ca.crt"), read(t, newPKI(t), "ca.crt"), read(t, newPKI(t), "ca.crt")
	write(t, source, "ca.crt", signer+next)
	client := holding(t, source, certshare.Options{})
	for have, want := range map[string]string{signer: signer + next, next + signer: signer + next, signer + next + own: signer + next + own} {
		var node store.Memory
		write(t, &node, "ca.crt", have)
		_, err := certshare.Download(t.Context(), client, &node, key, certshare.Options{})
		require.NoError(t, err)
		assert.Equal(t, want, read(t, &node, "ca.crt"))
	}
}

// fillingDisk takes only so many new files.
type fillingDisk struct {
	*store.Memory
	room int
}

var errFull = errors.New("no space left")

func (d fillingDisk) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if len(d.Files()) >= d.room {
		return errFull
	}
	return d.Memory.Create(ctx, name, data, mode)
}

func TestADownloadCutShortNeverLooksLikeAnExternalCAAndResumes(t *testing.T) {
	source := newPKI(t)
	client := holding(t, source, certshare.Options{})
	for room := range 8 {
		node := new(store.Memory)
		changes, err := certshare.Download(t.Context(), client, fillingDisk{node, room}, key, certshare.Options{})
		require.ErrorIs(t, err, errFull)
		assert.Len(t, changes, room)
		for _, name := range []string{pki.ClusterCA, pki.FrontProxyCA, pki.EtcdCA} {
			if ca, err := pki.LoadCA(t.Context(), node, name); err == nil {
				assert.False(t, ca.External(), name)
			}
		}
		_, err = certshare.Download(t.Context(), client, node, key, certshare.Options{})
		require.NoError(t, err)
		assert.Equal(t, source.Files(), node.Files())
	}
}

func TestExternalEtcdFilesGoWhereTheCallerNamesThem(t *testing.T) {
	in := func(s store.Store) certshare.Options {
		return certshare.Options{ExternalEtcd: &certshare.ExternalEtcd{Store: s, CAFile: "/ssl/ca.pem", CertFile: "/ssl/client.pem", KeyFile: "/ssl/client-key.pem"}}
	}
	credentials := func(ca string) *store.Memory {
		root, pair := new(store.Memory), newPKI(t)
		write(t, root, "ssl/ca.pem", ca)
		write(t, root, "ssl/client.pem", read(t, pair, "ca.crt"))
		write(t, root, "ssl/client-key.pem", read(t, pair, "ca.key"))
		return root
	}
	source := newPKI(t)
	etcdCA := read(t, source, "etcd/ca.crt")
	sourceRoot := credentials(etcdCA)
	secret := sealed(t, source, in(sourceRoot))
	assert.Equal(t, []string{"ca.crt", "ca.key", "external-etcd-ca.crt", "external-etcd.crt", "external-etcd.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"},
		slices.Sorted(maps.Keys(secret.Data)))
	download := func(opts certshare.Options) error {
		_, err := certshare.Download(t.Context(), fake.NewClientset(secret), new(store.Memory), key, opts)
		return err
	}

	root := new(store.Memory)
	require.NoError(t, download(in(root)))
	for _, file := range sourceRoot.Files() {
		assert.Equal(t, string(file.Data), read(t, root, file.Name))
	}

	root = credentials(etcdCA)
	own := root.Files()
	require.NoError(t, download(in(root)))
	assert.Equal(t, own, root.Files(), "a node's own pair is kept")
	require.NoError(t, root.Remove(t.Context(), "ssl/client.pem"))
	assert.ErrorIs(t, download(in(root)), certshare.ErrConflict, "half of another pair")
	assert.ErrorIs(t, download(in(credentials(read(t, source, "ca.crt")))), certshare.ErrConflict, "another etcd CA")
	assert.ErrorIs(t, download(certshare.Options{}), certshare.ErrIncomplete, "stacked etcd")

	withoutTLS := certshare.Options{ExternalEtcd: &certshare.ExternalEtcd{}}
	secret = sealed(t, source, withoutTLS)
	assert.NoError(t, download(withoutTLS))
}

func BenchmarkUploadAndDownload(b *testing.B) {
	source, client := newPKI(b), fake.NewClientset()
	for b.Loop() {
		key := certshare.GenerateKey()
		_, err := certshare.Upload(b.Context(), client, source, key, certshare.Options{})
		require.NoError(b, err)
		_, err = certshare.Download(b.Context(), client, new(store.Memory), key, certshare.Options{})
		require.NoError(b, err)
	}
}
