package wait_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const kubeletAddress, etcdAddress = "127.0.0.1:10248", "127.0.0.1:2381"

func render(t testing.TB, components ...staticpod.Component) []*corev1.Pod {
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp-1", Address: netip.MustParseAddr("192.0.2.10")}, components...)
	require.NoError(t, err)
	return pods
}

func TestAKubeletThatStaysDownEndsTheControlPlaneWaitEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := wait.ControlPlane(t.Context(), render(t), wait.Options{Dial: newNode(t).dial})
		require.ErrorIs(t, err, wait.ErrKubeletDown)
		require.ErrorIs(t, err, errClosedPort)
		assert.ErrorContains(t, err, "http://127.0.0.1:10248/healthz")
		assert.ErrorContains(t, err, "https://192.0.2.10:6443/readyz")
		assert.InDelta(t, wait.DefaultKubeletGrace, time.Since(start), float64(time.Second))
	})
}

func TestAKubeletThatIsThereDoesNotEndTheWait(t *testing.T) {
	const grace = 2 * time.Second
	for name, stage := range map[string]func(*node, *wait.Options){
		"pulling images": func(n *node, _ *wait.Options) { n.serve(kubeletAddress, nil, reply(200, "ok")) },
		"slow":           func(n *node, _ *wait.Options) { n.serve(kubeletAddress, nil, silence) },
		"unhealthy":      func(n *node, _ *wait.Options) { n.serve(kubeletAddress, nil, reply(500, "[-]syncloop failed")) },
		"ignored":        func(_ *node, opts *wait.Options) { opts.IgnoreKubelet = true },
		"restarting": func(n *node, _ *wait.Options) {
			go func() {
				for range 12 {
					time.Sleep(grace * 3 / 4)
					stop := n.serve(kubeletAddress, nil, reply(200, "ok"))
					time.Sleep(grace / 2)
					stop()
				}
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNode(t)
				opts := wait.Options{Dial: n.dial, KubeletGrace: grace}
				stage(n, &opts)
				time.AfterFunc(15*grace+time.Second, func() { n.serve(etcdAddress, nil, reply(200, "ok")) })
				require.NoError(t, wait.ControlPlane(t.Context(), render(t, staticpod.Etcd), opts))
			})
		})
	}
}

func TestTheKubeletIsProbedWhereItsPatchedConfigurationSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.serve("127.0.0.1:4321", nil, reply(200, "ok"))
		config, err := kubelet.NewConfig(kubelet.ConfigOptions{})
		require.NoError(t, err)
		settings, err := kubelet.Effective(config, kubelet.NodeOptions{Name: "node-1",
			Patches: []staticpod.Patch{{Target: "kubeletconfiguration", Data: []byte("healthzPort: 4321")}}})
		require.NoError(t, err)
		require.NoError(t, wait.Kubelet(t.Context(), wait.Options{Dial: n.dial, Kubelet: settings.Health}))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, wait.Kubelet(ctx, wait.Options{Dial: n.dial}), "the kubelet: http://127.0.0.1:10248/healthz")
	})
}

func TestAnEndlessOrGarbledReplyBecomesOneShortLine(t *testing.T) {
	n := newNode(t)
	n.serve(kubeletAddress, nil, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
		for err := error(nil); err == nil; {
			_, err = fmt.Fprint(w, "\x1b[2Jbad\r\ngateway\x00")
		}
	})
	var probe *wait.ProbeError
	require.ErrorAs(t, wait.KubeletHealthy(wait.Options{Dial: n.dial})(t.Context()), &probe)
	assert.Equal(t, http.StatusBadGateway, probe.Code)
	assert.Regexp(t, `^[ -~]{1,410}$`, probe.Detail)
}

func BenchmarkControlPlane(b *testing.B) {
	n, pods := newNode(b), render(b, staticpod.Etcd)
	n.serve(etcdAddress, nil, reply(200, "ok"))
	for b.Loop() {
		require.NoError(b, wait.ControlPlane(b.Context(), pods, wait.Options{Dial: n.dial}))
	}
}
