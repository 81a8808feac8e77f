package secretstore_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

var one = secretstore.OneSecret("all")

func write(t *testing.T, s store.Store, name, data string) error {
	return s.Write(t.Context(), name, []byte(data), store.Private)
}

func read(t *testing.T, s store.Store, name string) string {
	return string(must(s.Read(t.Context(), name)))
}

func TestItIsAStore(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			ctx, sp := t.Context(), newSpace(t)
			s := sp.open(layout("blue"))
			_, err := s.Read(ctx, "ca.crt")
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.NoError(t, s.Remove(ctx, "ca.crt"))
			assert.Empty(t, must(s.List(ctx, ".")))
			assert.Empty(t, sp.snapshot())

			for _, file := range []string{"ca.crt", "/etcd/ca.crt", "etcd/peer.crt", "etcd-peer.crt", "a/b/c"} {
				require.NoError(t, s.Create(ctx, file, []byte(file), store.Public))
				require.ErrorIs(t, s.Create(ctx, file, []byte(file), store.Public), fs.ErrExist)
			}
			require.NoError(t, write(t, s, "ca.crt", "new"))
			require.NoError(t, write(t, s, "empty", ""))
			require.NoError(t, s.Remove(ctx, "etcd-peer.crt"))
			require.ErrorIs(t, write(t, s, "../out", "x"), secretstore.ErrNoPlace)
			for _, s := range []store.Store{s, sp.open(layout("blue"))} {
				assert.Equal(t, []string{"a/", "ca.crt", "empty", "etcd/"}, must(s.List(ctx, ".")))
				assert.Equal(t, []string{"ca.crt", "peer.crt"}, must(s.List(ctx, "etcd")))
				assert.Empty(t, must(s.List(ctx, "absent")))
				assert.Empty(t, read(t, s, "empty"))
				must(s.Read(ctx, "ca.crt"))[0] = 'x'
				assert.Equal(t, "new", read(t, s, "ca.crt"))
			}
		})
	}
}

func TestOfRacingCreatorsExactlyOneWins(t *testing.T) {
	sp := newSpace(t)
	shared := sp.open(one)
	var (
		group sync.WaitGroup
		wins  atomic.Int32
	)
	for i := range 12 {
		s := []store.Store{shared, sp.open(one)}[i%2]
		group.Go(func() {
			assert.NoError(t, write(t, s, fmt.Sprint("own", i), "x"))
			if err := s.Create(t.Context(), "file", []byte("same"), store.Private); err == nil {
				wins.Add(1)
			} else {
				assert.ErrorIs(t, err, fs.ErrExist)
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, 1, wins.Load())
	assert.Len(t, sp.get("all").Data, 13)
}

func TestWhatOthersPutThereStays(t *testing.T) {
	sp := newSpace(t)
	theirs := secretWith("blue-ca", map[string][]byte{"tls.crt": []byte("old"), "notes": []byte("theirs")})
	theirs.Labels, theirs.Annotations = map[string]string{"team": "a"}, map[string]string{"made-by": "hand"}
	sp.create(theirs)
	s := sp.open(secretstore.ClusterAPI("blue"), owned("uid"))
	assert.Equal(t, "old", read(t, s, "ca.crt"))
	sp.edit("blue-ca", func(secret *corev1.Secret) { secret.Data["late"], secret.Labels["late"] = []byte("too"), "too" })
	require.NoError(t, write(t, s, "ca.crt", "new"))

	live := sp.get("blue-ca")
	assert.Equal(t, map[string][]byte{"tls.crt": []byte("new"), "notes": []byte("theirs"), "late": []byte("too")}, live.Data)
	assert.Equal(t, map[string]string{"team": "a", "late": "too"}, live.Labels)
	assert.Equal(t, theirs.Annotations, live.Annotations)
	assert.Equal(t, corev1.SecretTypeOpaque, live.Type)
	assert.Empty(t, live.OwnerReferences)
	assert.Equal(t, []string{"ca.crt"}, must(s.List(t.Context(), ".")))
}

func TestAWriteOnStaleGroundsIsRefused(t *testing.T) {
	for name, meanwhile := range map[string]func(*space){
		"the file changed": func(sp *space) { require.NoError(t, write(t, sp.open(secretstore.ClusterAPI("blue")), "a", "theirs")) },
		"another that was read changed": func(sp *space) {
			require.NoError(t, write(t, sp.open(secretstore.ClusterAPI("blue")), "b", "theirs"))
		},
		"the Secret was deleted": func(sp *space) { sp.delete("blue-certs") },
	} {
		sp := newSpace(t)
		sp.create(secretWith("blue-certs", map[string][]byte{"a": []byte("old"), "b": []byte("old")}))
		s := sp.open(secretstore.ClusterAPI("blue"))
		read(t, s, "a")
		read(t, s, "b")
		meanwhile(sp)
		before := sp.snapshot()
		require.ErrorIs(t, write(t, s, "a", "mine"), secretstore.ErrConflict, name)
		require.ErrorIs(t, write(t, s, "a", "mine"), secretstore.ErrConflict, name)
		assert.Equal(t, before, sp.snapshot(), name)
	}

	sp := newSpace(t)
	s := sp.open(one)
	_, err := s.Read(t.Context(), "a")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, write(t, sp.open(one), "a", "theirs"))
	require.ErrorIs(t, write(t, s, "a", "mine"), secretstore.ErrConflict, "a file that was absent has come")
}

func TestATLSSecretHoldsHalfAPair(t *testing.T) {
	sp, layout := newSpace(t), secretstore.ClusterAPI("blue")
	layout.Types["blue-ca"] = corev1.SecretTypeTLS
	require.NoError(t, write(t, sp.open(layout), "ca.key", "key"))
	assert.Equal(t, corev1.SecretTypeTLS, sp.get("blue-ca").Type)
	s := sp.open(layout)
	require.NoError(t, s.Create(t.Context(), "ca.crt", []byte("cert"), store.Public))
	require.NoError(t, s.Remove(t.Context(), "ca.key"))
	_, err := sp.open(layout).Read(t.Context(), "ca.key")
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Equal(t, []string{"ca.crt"}, must(sp.open(layout).List(t.Context(), ".")))
	assert.ErrorContains(t, write(t, s, "ca.crt", ""), "empty")
}

func TestAnImmutableSecretIsReadAndNotWritten(t *testing.T) {
	sp := newSpace(t)
	secret := secretWith("all", map[string][]byte{"a": []byte("old")})
	secret.Immutable = new(true)
	sp.create(secret)
	s := sp.open(one)
	require.NoError(t, write(t, s, "a", read(t, s, "a")))
	err := write(t, s, "a", "new")
	require.ErrorIs(t, err, secretstore.ErrImmutable)
	assert.ErrorContains(t, err, "a (Secret "+sp.namespace+"/all, key a)")
}

func TestASecretHoldsOneMiB(t *testing.T) {
	s := newSpace(t).open(one)
	require.NoError(t, s.Write(t.Context(), "big", bytes.Repeat([]byte("x"), 1<<20-1), store.Private))
	require.ErrorIs(t, write(t, s, "small", "xx"), secretstore.ErrTooLarge)
	require.NoError(t, write(t, s, "small", "x"))
}

func owned(uid types.UID) secretstore.Options {
	return secretstore.Options{Owners: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "blue", UID: uid, Controller: new(true)}}}
}

func TestWhatADeletedOwnerLeftIsNotBuiltOn(t *testing.T) {
	sp := newSpace(t)
	require.NoError(t, write(t, sp.open(one, owned("first")), "a", "old"))
	cached := sp.snapshot().options()
	cached.Owners = owned("second").Owners
	_, err := sp.open(one, cached).Read(t.Context(), "a")
	require.ErrorIs(t, err, secretstore.ErrDeleted)
	require.NotErrorIs(t, err, fs.ErrNotExist)
	require.ErrorIs(t, write(t, sp.open(one, cached), "b", "new"), secretstore.ErrDeleted)

	sp.edit("all", func(secret *corev1.Secret) {
		secret.OwnerReferences, secret.Finalizers = nil, []string{"example.com/hold"}
	})
	assert.Equal(t, "old", read(t, sp.open(one, cached), "a"))
	sp.delete("all")
	assert.ErrorIs(t, write(t, sp.open(one, cached), "b", "new"), secretstore.ErrDeleted)
}

func TestDeletingTheOwnerRemovesWhatWasMadeForIt(t *testing.T) {
	sp := newSpaceIn(t, clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.ControllerManager}}))
	ctx, owners := t.Context(), sp.direct.CoreV1().ConfigMaps(sp.namespace)
	owner := must(owners.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "blue"}}, metav1.CreateOptions{}))
	sp.create(secretWith("blue-sa", nil))
	quick.mustReconcile(t, sp.open(secretstore.ClusterAPI("blue"), owned(owner.UID)))
	require.Len(t, sp.snapshot(), 7)
	require.NoError(t, owners.Delete(ctx, "blue", metav1.DeleteOptions{}))
	require.Eventually(t, func() bool { return len(sp.snapshot()) == 1 }, 2*time.Minute, 50*time.Millisecond)
	assert.Contains(t, sp.snapshot(), "blue-sa")

	require.NoError(t, write(t, sp.open(one, owned(owner.UID)), "late", "from a replica that has not heard"))
	require.Eventually(t, func() bool { return len(sp.snapshot()) == 1 }, 2*time.Minute, 50*time.Millisecond)
}

func TestContentNeverPrints(t *testing.T) {
	sp := newSpace(t)
	s := sp.open(one)
	require.NoError(t, write(t, s, "a", "hunter2"))
	tooLarge := s.Write(t.Context(), "b", bytes.Repeat([]byte("hunter2"), 1<<18), store.Private)
	printed := secrettest.Printed(s) + secrettest.Printed(tooLarge) + secrettest.Printed(store.Sub(s, "x")) + secrettest.Printed(sp.snapshot().options())
	for _, form := range []string{"hunter2", "104 117 110", "68756e", "0x68, 0x75", "aHVudGVyMg"} {
		assert.NotContains(t, printed, form)
	}
}

func TestALeafIsNeverSeenWithoutItsCA(t *testing.T) {
	sp, layout := newSpace(t), secretstore.ClusterAPI("blue")
	s := sp.open(layout)
	_, err := s.Read(t.Context(), "ca.crt")
	require.ErrorIs(t, err, fs.ErrNotExist)
	quick.mustReconcile(t, sp.open(layout))
	read(t, s, "apiserver.crt")
	assert.Empty(t, quick.mustReconcile(t, s).Changed())
}

func TestNothingIsIssuedFromACAThatIsBeingDeleted(t *testing.T) {
	sp, layout := newSpace(t), secretstore.ClusterAPI("blue")
	quick.mustReconcile(t, sp.open(layout))
	sp.edit("blue-ca", func(secret *corev1.Secret) { secret.Finalizers = []string{"example.com/hold"} })
	sp.delete("blue-ca")
	quick.requireWhole(t, sp.open(layout))

	sp.delete("blue-certs")
	_, err := quick.reconcile(t.Context(), sp.open(layout))
	require.ErrorIs(t, err, secretstore.ErrDeleted)
	assert.ErrorContains(t, err, "Secret blue-ca")
	assert.NotContains(t, sp.snapshot(), "blue-certs")
}

func TestAReadyLayoutCanBeChanged(t *testing.T) {
	sp, layout := newSpace(t), secretstore.ClusterAPI("blue")
	layout.Rest, layout.Files["admin.conf"] = "leaves", secretstore.Place{Secret: "admin", Key: "config"}
	quick.mustReconcile(t, sp.open(layout))
	assert.Contains(t, sp.get("admin").Data, "config")
	assert.Equal(t, secretstore.ClusterAPIType, sp.get("leaves").Type)
}
