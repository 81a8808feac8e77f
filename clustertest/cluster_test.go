package clustertest_test

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

func TestControlPlane(t *testing.T) {
	ctx := t.Context()
	var log bytes.Buffer
	startCtx, cancel := context.WithCancel(ctx)
	cluster, err := clustertest.Start(startCtx, clustertest.Options{Log: &log})
	cancel() // which must not stop it
	require.NoError(t, err)
	defer cluster.Stop() //nolint:errcheck // checked below

	t.Run("controllers and the scheduler work", func(t *testing.T) {
		core := cluster.Client.CoreV1()
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
		// It is admitted once the controller manager has made its service account.
		require.NoError(t, wait.For(ctx, func(ctx context.Context) error {
			_, err := core.Pods("default").Create(ctx, pod, metav1.CreateOptions{})
			return err
		}))
		require.NoError(t, wait.For(ctx, func(ctx context.Context) error {
			if pod, err := core.Pods("default").Get(ctx, "a", metav1.GetOptions{}); err != nil || len(pod.Status.Conditions) == 0 {
				return assert.AnError
			}
			return nil
		}))
	})

	t.Run("an outage keeps the port and the data", func(t *testing.T) {
		cluster.Process(staticpod.APIServer).Stop()
		_, err := cluster.Client.CoreV1().Pods("default").Get(ctx, "a", metav1.GetOptions{})
		require.Error(t, err)
		require.NoError(t, cluster.StartComponents(ctx, staticpod.Etcd, staticpod.APIServer))

		programs, err := clustertest.FindPrograms(ctx, clustertest.ProgramOptions{Names: []string{"kubectl"}})
		require.NoError(t, err)
		out, err := exec.Command(programs.Path("kubectl"), "--kubeconfig", cluster.Kubeconfig, "--cache-dir", t.TempDir(), "get", "pods", "-o", "name").CombinedOutput()
		require.NoError(t, err, string(out))
		assert.Equal(t, "pod/a\n", string(out))
	})

	t.Run("stopping leaves nothing", func(t *testing.T) {
		scheduler := cluster.Process(staticpod.Scheduler)
		require.NoError(t, cluster.Stop())
		require.NoError(t, cluster.Stop())
		assert.Error(t, scheduler.Err())
		assert.NoDirExists(t, cluster.Dir)
		assert.ErrorContains(t, cluster.StartComponents(ctx, staticpod.Etcd), "has been stopped")
		assert.Contains(t, log.String(), "Serving securely on "+cluster.Endpoint.String())
	})
}

func TestComponentThatExitsIsQuotedAndLeavesNothing(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	for _, component := range []staticpod.Component{staticpod.Etcd, staticpod.APIServer} {
		_, err := clustertest.Start(t.Context(), clustertest.Options{Args: map[staticpod.Component][]staticpod.Arg{component: {{Name: "no-such-flag", Value: "1"}}}})
		var exit *clustertest.ExitError
		require.ErrorAs(t, err, &exit)
		assert.Equal(t, string(component), exit.Program)
		assert.Contains(t, exit.LastWords, "no-such-flag")
		left, err := os.ReadDir(temp)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestComponentsBringWhatTheyNeed(t *testing.T) {
	for asked, want := range map[staticpod.Component][]string{
		staticpod.Etcd:      {"etcd"},
		staticpod.APIServer: {"etcd", "kube-apiserver"},
		staticpod.Scheduler: {"etcd", "kube-apiserver", "kube-scheduler"},
	} {
		layout, err := clustertest.NewLayout(t.TempDir(), clustertest.Options{Components: []staticpod.Component{asked}})
		require.NoError(t, err)
		var names []string
		for _, pod := range layout.Pods {
			names = append(names, pod.Name)
		}
		assert.Equal(t, want, names)
	}
}

func TestOptionsThatCannotTakeEffectAreRefused(t *testing.T) {
	_, err := clustertest.Start(t.Context(), clustertest.Options{Address: netip.MustParseAddr("192.0.2.1")})
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
	_, err = clustertest.Start(t.Context(), clustertest.Options{Components: []staticpod.Component{"kubelet"}})
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
	_, err = clustertest.Start(t.Context(), clustertest.Options{
		Components: []staticpod.Component{staticpod.Etcd},
		Args:       map[staticpod.Component][]staticpod.Arg{staticpod.Scheduler: {{Name: "v", Value: "4"}}},
	})
	assert.ErrorContains(t, err, `arguments for "kube-scheduler"`)
	_, err = clustertest.Start(t.Context(), clustertest.Options{ProgramsDir: t.TempDir()})
	assert.ErrorIs(t, err, clustertest.ErrMissingProgram)
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		cluster, err := clustertest.Start(b.Context(), clustertest.Options{})
		require.NoError(b, err)
		require.NoError(b, cluster.Stop())
	}
}
