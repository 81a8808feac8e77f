package preflight_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/preflight"
)

func TestPullPolicy(t *testing.T) {
	for policy, want := range map[corev1.PullPolicy][]string{
		"": {"b"}, corev1.PullIfNotPresent: {"b"}, corev1.PullAlways: {"a", "b"}, corev1.PullNever: nil,
	} {
		runtime := &registry{present: []string{"a"}}
		require.NoError(t, preflight.PullImages(t.Context(), runtime, []string{"a", "b", "b"}, preflight.PullOptions{Policy: policy}))
		assert.ElementsMatch(t, want, runtime.asked, policy)
	}
	assert.ErrorContains(t, preflight.PullImages(t.Context(), nil, nil, preflight.PullOptions{Policy: "Sometimes"}), `"Sometimes"`)
}

func TestPullsOverlapUnlessSerial(t *testing.T) {
	for serial, want := range map[bool]time.Duration{false: time.Minute, true: 3 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			runtime := &registry{pull: func(context.Context, string) error { time.Sleep(time.Minute); return nil }}
			start := time.Now()
			require.NoError(t, preflight.PullImages(t.Context(), runtime, []string{"a", "b", "c"}, preflight.PullOptions{Serial: serial}))
			assert.Equal(t, want, time.Since(start))
		})
	}
}

func TestFailedPullIsRetriedAndStopsNoOther(t *testing.T) {
	missing, dropped := errors.New("pull b: not found"), false
	runtime := &registry{present: []string{"a"}, pull: func(_ context.Context, image string) error {
		if image == "b" {
			return missing
		}
		if dropped = !dropped; dropped {
			return errors.New("connection reset")
		}
		return nil
	}}
	var progress []string
	err := preflight.PullImages(t.Context(), runtime, []string{"a", "b", "c"}, preflight.PullOptions{
		Serial: true, OnProgress: func(p preflight.Pull) { progress = append(progress, p.String()) },
	})
	assert.ErrorIs(t, err, missing)
	assert.Equal(t, []string{"present a (1 of 3)", "pulling b", "failed b (2 of 3)", "pulling c", "pulled c (3 of 3)"}, progress)
}
