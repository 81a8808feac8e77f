package secretstore_test

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/store"
)

func TestOutagesAndLostRepliesPass(t *testing.T) {
	sp := newSpace(t)
	sp.faults.Add(
		faultytest.Rule{Method: "GET", Times: 2, Fault: faultytest.Status(http.StatusInternalServerError, 0)},
		faultytest.Rule{Method: "POST", Times: 1, Fault: faultytest.LoseReply()},
		faultytest.Rule{Method: "PUT", Times: 1, Fault: faultytest.LoseReply()},
	)
	s := sp.open(one)
	require.NoError(t, s.Create(t.Context(), "a", []byte("old"), store.Private))
	require.NoError(t, write(t, s, "a", "new"))
	require.NoError(t, write(t, s, "b", "next"))
	assert.Equal(t, 4, sp.faults.Hits())
	assert.Equal(t, "new", read(t, sp.open(one), "a"))
}

func TestARefusalIsNotTakenForAbsence(t *testing.T) {
	sp := newSpace(t)
	sp.faults.Add(faultytest.Rule{Fault: faultytest.Status(http.StatusForbidden, 0)})
	_, err := sp.open(one, snapshot{}.options()).Read(t.Context(), "ca.key")
	assert.True(t, apierrors.IsForbidden(err), "%v", err)
	assert.NotErrorIs(t, err, fs.ErrNotExist)

	_, err = must(secretstore.New(sp.direct, "absent", one, secretstore.Options{})).Read(t.Context(), "a")
	require.ErrorIs(t, err, fs.ErrNotExist)
	err = write(t, must(secretstore.New(sp.direct, "absent", one, secretstore.Options{})), "a", "x")
	assert.ErrorContains(t, err, `namespaces "absent" not found`)
}

func TestCancellingOneWriterSparesTheOthers(t *testing.T) {
	sp := newSpace(t)
	s := sp.open(one)
	ctx, cancel := context.WithCancel(t.Context())
	var other sync.WaitGroup
	sp.faults.Add(faultytest.Rule{Method: "POST", Times: 1, Fault: func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		other.Go(func() { assert.NoError(t, write(t, s, "b", "x")) })
		cancel()
		return faultytest.Hang()(request, next)
	}})
	require.ErrorIs(t, s.Write(ctx, "a", []byte("x"), store.Private), context.Canceled)
	other.Wait()
	assert.Equal(t, []string{"b"}, must(sp.open(one).List(t.Context(), ".")))
}

func TestAFailingCacheHidesNoFile(t *testing.T) {
	sp := newSpace(t)
	require.NoError(t, write(t, sp.open(one), "a", "x"))
	failing := secretstore.Options{Cache: func(context.Context, string) (*corev1.Secret, error) { return nil, errors.New("not started") }}
	assert.Equal(t, []string{"a"}, must(sp.open(one, failing).List(t.Context(), ".")))
}

func TestACancelledWriteIsNotSentAgainWithAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, release, attempts := fake.NewClientset(), make(chan struct{}), 0
		ctx, cancel := context.WithCancel(t.Context())
		client.PrependReactor("create", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
			cancel()
			attempts++
			return attempts == 1, nil, apierrors.NewServiceUnavailable("restarting")
		})
		// A reader holds the turn, so that both writes queue, and go as one.
		s := must(secretstore.New(client, "ns", one, secretstore.Options{Cache: func(context.Context, string) (*corev1.Secret, error) {
			<-release
			return nil, errors.New("not started")
		}}))
		var all sync.WaitGroup
		for _, call := range []func(){
			func() { must(s.List(t.Context(), ".")) },
			func() { assert.NoError(t, write(t, s, "a", "x")) },
			func() { assert.ErrorIs(t, s.Write(ctx, "b", []byte("x"), store.Private), context.Canceled) },
		} {
			all.Go(call)
			synctest.Wait()
		}
		close(release)
		all.Wait()
		assert.Equal(t, []string{"a"}, must(s.List(t.Context(), ".")))
	})
}
