package secretstore_test

import (
	"context"
	"crypto"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	started *clustertest.Cluster
	// server is shared by all tests, each in a namespace of its own.
	server = sync.OnceValues(func() (_ *clustertest.Cluster, err error) {
		started, err = clustertest.Start(context.Background(), clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
		return started, err
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	if started != nil {
		_ = started.Stop()
	}
	os.Exit(code)
}

// space is a namespace. Stores use client, whose requests are recorded and
// meet faults; the test itself goes round it.
type space struct {
	t         testing.TB
	namespace string
	direct    kubernetes.Interface
	client    kubernetes.Interface
	faults    *faultytest.Faults
}

func newSpace(t testing.TB) *space {
	t.Helper()
	cluster, err := server()
	require.NoError(t, err)
	return newSpaceIn(t, cluster)
}

func newSpaceIn(t testing.TB, cluster *clustertest.Cluster) *space {
	t.Helper()
	namespace, err := cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	sp := &space{t: t, namespace: namespace.Name, direct: cluster.Client, faults: new(faultytest.Faults)}
	sp.client = must(kubernetes.NewForConfig(sp.faults.Wrap(cluster.RESTConfig())))
	return sp
}

func (sp *space) open(layout secretstore.Layout, opts ...secretstore.Options) *secretstore.Store {
	return must(secretstore.New(sp.client, sp.namespace, layout, append(opts, secretstore.Options{})[0]))
}

func (sp *space) get(name string) *corev1.Secret {
	return must(sp.direct.CoreV1().Secrets(sp.namespace).Get(sp.t.Context(), name, metav1.GetOptions{}))
}

func (sp *space) create(secret *corev1.Secret) {
	must(sp.direct.CoreV1().Secrets(sp.namespace).Create(sp.t.Context(), secret, metav1.CreateOptions{}))
}

func (sp *space) edit(name string, edit func(*corev1.Secret)) {
	secret := sp.get(name)
	edit(secret)
	must(sp.direct.CoreV1().Secrets(sp.namespace).Update(sp.t.Context(), secret, metav1.UpdateOptions{}))
}

func (sp *space) delete(names ...string) {
	for _, name := range names {
		require.NoError(sp.t, sp.direct.CoreV1().Secrets(sp.namespace).Delete(sp.t.Context(), name, metav1.DeleteOptions{}))
	}
}

// snapshot is a cache that never catches up.
type snapshot map[string]*corev1.Secret

func (sp *space) snapshot() snapshot {
	all := snapshot{}
	for _, secret := range must(sp.direct.CoreV1().Secrets(sp.namespace).List(sp.t.Context(), metav1.ListOptions{})).Items {
		all[secret.Name] = &secret
	}
	return all
}

func (c snapshot) options() secretstore.Options {
	return secretstore.Options{Cache: func(_ context.Context, name string) (*corev1.Secret, error) {
		if c[name] == nil {
			return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
		}
		return c[name], nil
	}}
}

// calls returns the requests that do made, and those of them that write.
func (sp *space) calls(do func()) (all, writes []string) {
	before := len(sp.faults.Requests())
	do()
	all = sp.faults.Requests()[before:]
	return all, slices.DeleteFunc(slices.Clone(all), func(request string) bool { return strings.HasPrefix(request, "GET ") })
}

func secretWith(name string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
}

var layouts = map[string]func(string) secretstore.Layout{
	"Cluster API": secretstore.ClusterAPI,
	"one Secret":  secretstore.OneSecret,
	"a Secret for each file": func(name string) secretstore.Layout {
		layout := secretstore.Layout{Files: map[string]secretstore.Place{}, Rest: name}
		for _, file := range []string{"ca.crt", "ca.key", "sa.key", "sa.pub", "apiserver.crt", "apiserver.key"} {
			layout.Files[file] = secretstore.Place{Secret: name + "-" + file, Key: "data"}
		}
		return layout
	},
}

// tenant is what an operator knows of a cluster.
type tenant struct {
	keyType     pki.KeyType
	renewBefore time.Duration
	now         func() time.Time
	signer      crypto.Signer
	admin       *kubeconfig.User
}

var (
	address = netip.MustParseAddr("192.0.2.10")
	quick   = tenant{keyType: pki.ECDSAP256, renewBefore: 30 * day}
)

const day = 24 * time.Hour

func (tn tenant) after(d time.Duration) tenant {
	tn.now = func() time.Time { return time.Now().Add(d) }
	return tn
}

// reconcile keeps all 22 files of a PKI, and all five kubeconfigs.
func (tn tenant) reconcile(ctx context.Context, s store.Store) (store.Changes, error) {
	set := must(pki.ClusterSet(pki.ClusterOptions{NodeName: "node", Address: address, KeyType: tn.keyType, RenewBefore: tn.renewBefore, Now: tn.now}))
	if tn.signer != nil {
		set = set.WithSigner(pki.ClusterCA, tn.signer)
	}
	changes, err := pki.Ensure(ctx, s, set)
	if err != nil {
		return changes, err
	}
	ca, err := set.LoadCA(ctx, s, pki.ClusterCA)
	if err != nil {
		return changes, err
	}
	files := must(kubeconfig.ClusterFiles(kubeconfig.ClusterOptions{NodeName: "node", Address: address}))
	if tn.admin != nil {
		files[0].User = *tn.admin
	}
	more, err := kubeconfig.Ensure(ctx, s, ca, kubeconfig.Options{KeyType: tn.keyType, RenewBefore: tn.renewBefore, Now: tn.now}, files...)
	return append(changes, more...), err
}

func (tn tenant) mustReconcile(t testing.TB, s store.Store) store.Changes {
	t.Helper()
	changes, err := tn.reconcile(t.Context(), s)
	require.NoError(t, err)
	return changes
}

// requireWhole checks that every leaf and kubeconfig belongs to its CA and its key.
func (tn tenant) requireWhole(t testing.TB, s store.Store) {
	t.Helper()
	changes := tn.mustReconcile(t, store.NewOverlay(s))
	require.Empty(t, changes.Changed())
}
