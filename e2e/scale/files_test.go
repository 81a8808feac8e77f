//go:build linux

package scale_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// configuration has ECDSA keys, since making RSA keys would hide all else.
func configuration(moreInit, moreCluster string) []byte {
	return fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: cp}
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
%s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
encryptionAlgorithm: ECDSA-P256
%s`, moreInit, clustertest.DefaultVersion, moreCluster)
}

func saved(b *testing.B, data []byte) string {
	file := filepath.Join(b.TempDir(), "kubeadm.yaml")
	require.NoError(b, os.WriteFile(file, data, 0o600))
	return file
}

// timeRender renders a configuration into an empty folder, and into a finished one.
func timeRender(s *series, config []byte) {
	render := func(ctx context.Context, dir store.Store) store.Changes {
		return must(cluster.Render(ctx, must(kubeadmconfig.Parse(config)), dir, cluster.RenderOptions{Source: store.Dir("/")}))
	}
	finished := &store.Memory{}
	render(s.b.Context(), finished)
	s.library("render", func(b *testing.B) { render(b.Context(), &store.Memory{}) })
	s.library("render-again", func(b *testing.B) { require.Empty(b, render(b.Context(), finished).Changed()) })
	s.library("render-dry-run", func(b *testing.B) {
		var plan dryrun.Plan
		files := store.NewOverlay(&store.Memory{})
		render(b.Context(), files)
		require.NoError(b, plan.AddFiles(b.Context(), files))
	})
	s.installer("render", "kube-apiserver.yaml created", func(b *testing.B) []string {
		return []string{"render", "--config", saved(b, config), "--out", b.TempDir()}
	})
}

func BenchmarkNames(b *testing.B) {
	atSizes(b, nil, []int{1, 50, 500}, func(s *series) {
		timeRender(s, configuration("", "apiServer:\n  certSANs:\n"+lines(s.size, "  - api-%d.eu-central-1.example.com")))
	})
}

// BenchmarkConfiguration's sizes count the API server's flags, and also its
// variables and its volumes.
func BenchmarkConfiguration(b *testing.B) {
	w := newWorld(b, staticpod.APIServer)
	atSizes(b, w, []int{5, 500, 5000}, func(s *series) {
		config := configuration("", "apiServer:\n  extraArgs:\n"+lines(s.size, "  - {name: flag-%d, value: v}")+
			"  extraEnvs:\n"+lines(s.size, "  - {name: NAME_%d, value: v}")+
			"  extraVolumes:\n"+lines(s.size, "  - {name: v%d, hostPath: /v%[1]d, mountPath: /v%[1]d}"))
		timeRender(s, config)
		s.installer("upload", "kubeadm-config", fixed("config", "upload", "--config", saved(b, config), "--kubeconfig", w.Kubeconfig))
		s.installer("view", "ClusterConfiguration", fixed("config", "view", "--kubeconfig", w.Kubeconfig))
	})
}

// BenchmarkPatches's sizes count files of each type, all for one pod.
func BenchmarkPatches(b *testing.B) {
	atSizes(b, nil, []int{1, 10, 100}, func(s *series) {
		dir := b.TempDir()
		for i := range s.size {
			for patchType, patch := range map[string]string{
				"strategic": "spec: {containers: [{name: kube-apiserver, env: [{name: NAME_%d, value: v}]}]}",
				"merge":     "metadata: {labels: {label-%d: v}}",
				"json":      "[{op: add, path: /metadata/annotations/note-%d, value: v}]",
			} {
				file := filepath.Join(dir, fmt.Sprintf("kube-apiserver%d+%s.yaml", i, patchType))
				require.NoError(b, os.WriteFile(file, fmt.Appendf(nil, patch, i), 0o600))
			}
		}
		timeRender(s, configuration("patches: {directory: "+dir+"}", ""))
	})
}

// BenchmarkText's sizes count lines. The largest is near the 4 MiB that a file may have.
func BenchmarkText(b *testing.B) {
	atSizes(b, nil, []int{20, 2000, 20_000}, func(s *series) {
		log := lines(s.size, `E0102 15:04:05.%06d    1234 pod_workers.go:1301] "Error syncing pod, skipping" err="dial tcp 192.0.2.1:6443: connection refused" pod="kube-system/coredns-5d78c9869d-x7k2p"`)
		s.library("scrub", func(*testing.B) { diagnose.Scrub(log) })

		files := &store.Memory{}
		require.NoError(b, files.Write(b.Context(), "log", []byte(log), store.Public))
		for name, old := range map[string]string{"search-name": "old.example:6443", "search-ipv6": "[2001:db8::1]:6443"} {
			s.library(name, func(b *testing.B) {
				require.Empty(b, must(repair.MentionQuery{Endpoint: endpoint.MustParse(old)}.InFiles(b.Context(), files, "log")))
			})
		}
		s.library("diff", func(b *testing.B) {
			var plan dryrun.Plan
			edited := store.NewOverlay(files)
			require.NoError(b, edited.Write(b.Context(), "log", []byte(strings.ReplaceAll(log, "0    1234", "0    4321")), store.Public))
			require.NoError(b, plan.AddFiles(b.Context(), edited))
		})

		inventory := []byte(lines(s.size, "worker-%d: [worker-%[1]d.example.com, 192.0.2.1]"))
		s.library("inventory", func(b *testing.B) { require.Len(b, must(serving.ParseInventory(inventory)), s.size) })
	})
}
