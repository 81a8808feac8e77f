//go:build unix

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/staticpod"
)

// BenchmarkIdleReconcile reports the CPU time of the whole process, garbage
// collection included, for a Ready tenant with RSA keys.
func BenchmarkIdleReconcile(b *testing.B) {
	w := newWorld(b, staticpod.APIServer)
	o, tenant := w.startOperator(b), w.create(b)
	w.await(b, tenant, "Done")
	w.settle(b, o, tenant)
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	start := used()
	for b.Loop() {
		_, err := o.reconcile(b.Context(), tenant)
		require.NoError(b, err)
	}
	b.ReportMetric((used()-start).Seconds()*1000/float64(b.N), "CPU-ms/op")
	require.Zero(b, w.requests.Load())
}
