package secretstore_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
)

// cpu returns what all threads have used so far, the garbage collector's included.
func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakMiB() float64 {
	return must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]), 64)) / 1024
}

func perEach(d time.Duration, n int) float64 { return d.Seconds() * 1000 / float64(n) }

// BenchmarkIdleReconcile checks a tenant's 22 PKI files and five kubeconfigs.
func BenchmarkIdleReconcile(b *testing.B) {
	for _, keyType := range []pki.KeyType{pki.RSA2048, pki.ECDSAP256} {
		sp, layout, tn := newSpace(b), secretstore.ClusterAPI("blue"), quick
		tn.keyType = keyType
		tn.mustReconcile(b, sp.open(layout))
		run := func(opts secretstore.Options) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				start := cpu()
				for b.Loop() {
					tn.mustReconcile(b, must(secretstore.New(sp.direct, sp.namespace, layout, opts)))
				}
				b.ReportMetric(perEach(cpu()-start, b.N), "cpu-ms/op")
			}
		}
		b.Run(string(keyType)+"/cache", run(sp.snapshot().options()))
		b.Run(string(keyType)+"/no cache", run(secretstore.Options{}))
	}
}

// BenchmarkTenants makes tenants with four workers and an informer, as an
// operator would, and then reconciles each again. The keys are ECDSA: RSA would
// add a second of key generation to each. Peak memory is the whole process's.
func BenchmarkTenants(b *testing.B) {
	for _, tenants := range []int{100, 1000} {
		b.Run(strconv.Itoa(tenants), func(b *testing.B) {
			var making, makingCPU, idling, idlingCPU time.Duration
			for b.Loop() {
				sp := newSpace(b)
				ctx, stop := context.WithCancel(b.Context())
				informer := cache.NewSharedInformer(cache.NewListWatchFromClient(sp.direct.CoreV1().RESTClient(), "secrets", sp.namespace, fields.Everything()), &corev1.Secret{}, 0)
				go informer.Run(ctx.Done())
				opts := secretstore.Options{Cache: func(_ context.Context, name string) (*corev1.Secret, error) {
					object, _, err := informer.GetStore().GetByKey(sp.namespace + "/" + name)
					secret, _ := object.(*corev1.Secret)
					return secret, err
				}}
				pass := func(wall, used *time.Duration, changed int) {
					start, startCPU := time.Now(), cpu()
					var workers errgroup.Group
					workers.SetLimit(4)
					for i := range tenants {
						workers.Go(func() error {
							changes, err := quick.reconcile(ctx, must(secretstore.New(sp.direct, sp.namespace, secretstore.ClusterAPI(fmt.Sprint("tenant", i)), opts)))
							if err == nil && len(changes.Changed()) != changed {
								err = fmt.Errorf("expected %d changes, not:\n%s", changed, changes.Changed())
							}
							return err
						})
					}
					require.NoError(b, workers.Wait())
					*wall, *used = *wall+time.Since(start), *used+cpu()-startCPU
				}
				pass(&making, &makingCPU, 27)
				pass(&idling, &idlingCPU, 0)
				stop()
			}
			b.ReportMetric(perEach(making, b.N*tenants), "ms/new-tenant")
			b.ReportMetric(perEach(makingCPU, b.N*tenants), "cpu-ms/new-tenant")
			b.ReportMetric(perEach(idling, b.N*tenants), "ms/idle-tenant")
			b.ReportMetric(perEach(idlingCPU, b.N*tenants), "cpu-ms/idle-tenant")
			b.ReportMetric(peakMiB(), "peak-MiB")
		})
	}
}
