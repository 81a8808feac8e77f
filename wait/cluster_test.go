package wait_test

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

// script takes each step once the wait has reported the text that is its cue.
type script struct {
	cues  []string
	steps []func() error
}

func (s *script) on(cue string, step func() error) {
	s.cues, s.steps = append(s.cues, cue), append(s.steps, step)
}

func (s *script) options(t *testing.T) wait.Options {
	t.Cleanup(func() { assert.Empty(t, s.cues, "the wait ended before it saw these") })
	return wait.Options{OnWait: func(reason error) {
		if len(s.cues) > 0 && strings.Contains(reason.Error(), s.cues[0]) {
			assert.NoError(t, s.steps[0]())
			s.cues, s.steps = s.cues[1:], s.steps[1:]
		}
	}}
}

func TestAgainstARealControlPlane(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{
		Args: map[staticpod.Component][]staticpod.Arg{staticpod.APIServer: {{Name: "anonymous-auth", Value: "false"}}}})
	ctx, client := t.Context(), cluster.Client
	opts := wait.Options{CA: cluster.CA.Bundle(), ClientCertificate: issue(t, cluster.CA, pki.ClientAuth), IgnoreKubelet: true}

	t.Run("every component passes its probe, and no goroutine stays", func(t *testing.T) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		require.NoError(t, wait.ControlPlane(ctx, cluster.Pods, opts))
		require.NoError(t, wait.APIServer(ctx, cluster.Endpoint, opts))
	})

	t.Run("without a client certificate the error asks for one", func(t *testing.T) {
		var probe *wait.ProbeError
		require.ErrorAs(t, wait.APIServerReady(cluster.Endpoint, wait.Options{})(ctx), &probe)
		assert.Equal(t, http.StatusUnauthorized, probe.Code)
		assert.ErrorContains(t, probe, "client certificate")
	})

	t.Run("a server of another CA does not count", func(t *testing.T) {
		opts := opts
		opts.CA = newCA(t).Bundle()
		for _, pod := range cluster.Pods {
			if pod.Name == string(staticpod.APIServer) {
				require.ErrorAs(t, wait.ComponentReady(pod, opts)(ctx), new(*tls.CertificateVerificationError))
			}
		}
		require.ErrorAs(t, wait.APIServerReady(cluster.Endpoint, opts)(ctx), new(*tls.CertificateVerificationError))
	})

	t.Run("a Node registers and turns Ready", func(t *testing.T) {
		nodes := client.CoreV1().Nodes()
		report := func(status corev1.ConditionStatus) func() error {
			return func() error {
				_, err := nodes.PatchStatus(ctx, "node-1",
					[]byte(`{"status":{"conditions":[{"type":"Ready","status":"`+status+`","reason":"Kubelet","message":"no network plugin"}]}}`))
				return err
			}
		}
		var kubelet script
		kubelet.on("not found", func() error {
			_, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}, metav1.CreateOptions{})
			return err
		})
		kubelet.on("has not reported", report(corev1.ConditionFalse))
		kubelet.on("is False: Kubelet: no network plugin", report(corev1.ConditionTrue))
		require.NoError(t, wait.NodeReady(ctx, client, "NODE-1", kubelet.options(t)))
		require.NoError(t, wait.NodeRegistered(ctx, client, "node-1", wait.Options{}))
		require.ErrorContains(t, wait.NodeReady(ctx, client, " ", wait.Options{}), "empty")
	})

	t.Run("a static pod changes when its mirror pod is back with another hash", func(t *testing.T) {
		pods := client.CoreV1().Pods(metav1.NamespaceSystem)
		mirror := func(hash string) error {
			pod := render(t, staticpod.Scheduler)[0]
			pod.Name, pod.Spec.NodeName = "kube-scheduler-node-2", "node-2"
			pod.Annotations = map[string]string{"kubernetes.io/config.hash": hash, corev1.MirrorPodAnnotationKey: hash}
			_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
			return err
		}
		hash := func(ctx context.Context) string {
			hash, err := wait.StaticPodHash(ctx, client, "node-2", "kube-scheduler")
			require.NoError(t, err)
			return hash
		}
		require.Empty(t, hash(ctx))
		require.NoError(t, mirror("old"))
		var kubelet script
		kubelet.on(`still has the hash "old"`, func() error { return pods.Delete(ctx, "kube-scheduler-node-2", *metav1.NewDeleteOptions(0)) })
		kubelet.on("not found", func() error { return mirror("new") })
		require.NoError(t, wait.StaticPodChange(ctx, client, "node-2", "kube-scheduler", hash(ctx), kubelet.options(t)))
		require.Equal(t, "new", hash(ctx))
	})
}
