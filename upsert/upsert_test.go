package upsert_test

import (
	"context"
	"errors"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string]string{"key": value}}
}

// failing returns a client on which every request meets the fault, and none is sent.
func failing(t *testing.T, fault faultytest.Fault) (kubernetes.Interface, *faultytest.Faults) {
	faults := &faultytest.Faults{}
	faults.Add(faultytest.Rule{Fault: fault})
	client, err := kubernetes.NewForConfig(faults.Wrap(&rest.Config{Host: "http://127.0.0.1:1", QPS: -1}))
	require.NoError(t, err)
	return client, faults
}

func TestAnOutageWithNoDeadlineEndsAfterTwoMinutesWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := failing(t, faultytest.Refuse())
		start := time.Now()
		_, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
		assert.Equal(t, 2*time.Minute, time.Since(start))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.ErrorContains(t, err, "ConfigMap default/a")
	})
}

func TestASilentServerIsAskedAgainAndCancellationIsImmediate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, faults := failing(t, faultytest.Hang())
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, cancel)
		start := time.Now()
		_, err := upsert.Objects(ctx, client, configMap("a", "1"))
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Greater(t, faults.Hits(), 2)
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, times := fake.NewClientset(), []time.Time(nil)
		client.PrependReactor("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			times = append(times, time.Now())
			return len(times) == 1, nil, apierrors.NewTooManyRequests("busy", 32)
		})
		_, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
		require.NoError(t, err)
		require.Len(t, times, 2)
		assert.InDelta(t, 32.5, times[1].Sub(times[0]).Seconds(), 0.5)
	})
}

func TestThirtySecondsOfErrorsAreRiddenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, back := fake.NewClientset(), time.Now().Add(30*time.Second)
		client.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return time.Now().Before(back), nil, apierrors.NewServiceUnavailable("starting")
		})
		changes, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
		require.NoError(t, err)
		assert.Equal(t, store.Created, changes[0].Action)
		assert.Less(t, time.Since(back), time.Second)
	})
}

func TestARefusalIsNotRetried(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusUnprocessableEntity} {
		client, faults := failing(t, faultytest.Status(code, 0))
		_, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
		assert.ErrorContains(t, err, http.StatusText(code))
		assert.Equal(t, 1, faults.Hits())
	}
}

func TestAnErrorFromTheEditEndsTheCall(t *testing.T) {
	configMaps := fake.NewClientset(configMap("a", "1")).CoreV1().ConfigMaps("default")
	calls, refusal := 0, apierrors.NewServiceUnavailable("looks temporary")
	_, _, err := upsert.Edit(t.Context(), configMaps, "a", func(*corev1.ConfigMap) error {
		calls++
		return refusal
	})
	assert.ErrorIs(t, err, refusal)
	assert.Equal(t, 1, calls)

	_, _, err = upsert.Edit(t.Context(), configMaps, "absent", func(*corev1.ConfigMap) error { return errors.New("not reached") })
	assert.True(t, apierrors.IsNotFound(err), err)
}

func TestOneFailureDoesNotStopTheOthers(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}}
	changes, err := upsert.Objects(t.Context(), fake.NewClientset(), configMap("b", "1"), pod, configMap("a", "1"))
	assert.ErrorIs(t, err, upsert.ErrUnsupportedKind)
	assert.Equal(t, "ConfigMap default/b created\nConfigMap default/a created", changes.String())
}

func BenchmarkEnsureUnchanged(b *testing.B) {
	want := deployment("web")
	deployments := fake.NewClientset(want).AppsV1().Deployments(want.Namespace)
	for b.Loop() {
		_, err := upsert.Ensure(b.Context(), deployments, want)
		require.NoError(b, err)
	}
}
