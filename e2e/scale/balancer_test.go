//go:build linux

package scale_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

// traffic is what some connections cost, all open at once.
type traffic struct {
	connect, latency, transfer time.Duration
	memory, descriptors        float64
}

// BenchmarkBalancer's server does next to nothing, which an API server would not,
// and shares the cores with the clients and the balancer. So its ratios are the worst case.
func BenchmarkBalancer(b *testing.B) {
	ca := must(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256}))
	pair := must(ca.Issue(pki.Request{CommonName: "server", Names: []string{balancer.ServerName}, Usage: pki.ServerAuth, KeyType: pki.ECDSAP256}))
	filler := make([]byte, mebibyte)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.FormValue("size"))
		_, _ = w.Write(filler[:size])
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}}}
	server.StartTLS()
	defer server.Close()
	direct := endpoint.MustParse(server.URL)
	running := must(balancer.Start(b.Context(), balancer.Options{
		Port: must(clustertest.FreePorts(1))[0], Local: direct,
		OnChange: func(server balancer.Server) {
			if server.State == balancer.Down {
				b.Errorf("a healthy server loses its connections: %s", server)
			}
		},
		Config: &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: pki.EncodeCertificates(ca.Cert)}},
	}))
	defer running.Close()
	settings := &tls.Config{RootCAs: ca.Pool(), ServerName: balancer.ServerName}
	measureTraffic(b, running.Address(), settings, 1) // waits for the server's first check

	for _, size := range []int{10, 100, 1000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			figures := map[string][]float64{}
			for b.Loop() {
				for range 3 {
					plain, balanced := measureTraffic(b, direct, settings, size), measureTraffic(b, running.Address(), settings, size)
					for unit, value := range map[string]float64{
						"x-connect":  float64(balanced.connect) / float64(plain.connect),
						"x-latency":  float64(balanced.latency) / float64(plain.latency),
						"x-transfer": float64(balanced.transfer) / float64(plain.transfer),
						"added-µs":   float64((balanced.latency - plain.latency).Microseconds()),
						"MiB/s":      float64(size) / balanced.transfer.Seconds(),
						"KiB/conn":   (balanced.memory - plain.memory) / 1024,
						"files/conn": balanced.descriptors - plain.descriptors,
					} {
						figures[unit] = append(figures[unit], value)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range figures {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
			}
		})
	}
}

// measureTraffic opens n connections together, times a small request on each in
// turn, and then fetches a mebibyte on all together.
func measureTraffic(b *testing.B, address endpoint.Endpoint, settings *tls.Config, n int) (t traffic) {
	held := func() (memory, descriptors float64) {
		runtime.GC()
		runtime.GC() // the second empties the pools
		memory = float64(readMetric("/memory/classes/heap/objects:bytes") + readMetric("/memory/classes/heap/stacks:bytes"))
		return memory / float64(n), float64(len(must(os.ReadDir("/proc/self/fd")))) / float64(n)
	}
	conns, readers := make([]*tls.Conn, n), make([]*bufio.Reader, n)
	together := func(do func(i int) error) time.Duration {
		var group errgroup.Group
		start := time.Now()
		for i := range n {
			group.Go(func() error { return do(i) })
		}
		require.NoError(b, group.Wait())
		return time.Since(start)
	}
	get := func(i, size int) error {
		fmt.Fprintf(conns[i], "GET /?size=%d HTTP/1.1\r\nHost: server\r\n\r\n", size)
		reply, err := http.ReadResponse(readers[i], nil)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		_, err = io.CopyN(io.Discard, reply.Body, int64(size))
		return err
	}

	goroutines := runtime.NumGoroutine()
	t.connect = together(func(i int) (err error) {
		conns[i], err = tls.Dial("tcp", address.String(), settings)
		readers[i] = bufio.NewReader(conns[i])
		return err
	})
	var latencies []time.Duration
	for i := range max(n, 200) {
		start := time.Now()
		require.NoError(b, get(i%n, 100))
		latencies = append(latencies, time.Since(start))
	}
	slices.Sort(latencies)
	t.latency = latencies[len(latencies)/2]
	t.memory, t.descriptors = held()
	t.transfer = together(func(i int) error { return get(i, mebibyte) })
	together(func(i int) error { return conns[i].Close() })
	// The balancer's own checks come and go.
	require.Eventually(b, func() bool { return runtime.NumGoroutine() <= goroutines+8 }, time.Minute, 10*time.Millisecond)
	return t
}
