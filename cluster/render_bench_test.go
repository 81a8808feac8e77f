package cluster_test

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// BenchmarkRenderBesideItsKeys takes turns at rendering to a folder and at
// generating as many keys on all cores. An RSA key's time is a matter of luck,
// so give it at least -benchtime 30x.
func BenchmarkRenderBesideItsKeys(b *testing.B) {
	for _, keyType := range []pki.KeyType{pki.RSA2048, pki.ECDSAP256} {
		b.Run(string(keyType), func(b *testing.B) {
			cfg := parse("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: " + string(keyType))
			var rendering, generating time.Duration
			for b.Loop() {
				dir, start := store.Dir(b.TempDir()), time.Now()
				changes := must(cluster.Render(b.Context(), cfg, dir, someNode))
				rendering += time.Since(start)

				start = time.Now()
				var keys errgroup.Group
				for _, change := range changes {
					if strings.HasSuffix(change.Name, ".key") || strings.HasSuffix(change.Name, ".conf") {
						keys.Go(func() error {
							_, err := pki.GenerateKey(keyType)
							return err
						})
					}
				}
				if err := keys.Wait(); err != nil {
					b.Fatal(err)
				}
				generating += time.Since(start)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rendering.Seconds()*1000/float64(b.N), "render-ms")
			b.ReportMetric(generating.Seconds()*1000/float64(b.N), "keys-ms")
			b.ReportMetric(rendering.Seconds()/generating.Seconds(), "render/keys")
		})
	}
}
