//go:build linux

package scale_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const mebibyte = 1 << 20

// cost is what one run took.
type cost struct {
	time, cpu, servers time.Duration
	peak               uint64
}

// series runs cases at growing sizes, and compares each with its last size.
type series struct {
	b       *testing.B
	size    int
	before  map[string]sample
	program string
	// servers is nil for cases that need none.
	servers *world
}

type sample struct {
	size int
	cost
}

// atSizes calls each once for every size.
func atSizes(b *testing.B, servers *world, sizes []int, each func(s *series)) {
	s := &series{b: b, servers: servers, before: map[string]sample{}}
	for _, s.size = range sizes {
		each(s)
	}
}

func (s *series) report(name string, once func(b *testing.B) cost) {
	s.b.Run(fmt.Sprintf("%s/%d", name, s.size), func(b *testing.B) {
		var sum cost
		for b.Loop() {
			c := once(b)
			sum = cost{sum.time + c.time, sum.cpu + c.cpu, sum.servers + c.servers, max(sum.peak, c.peak)}
		}
		runs := time.Duration(b.N)
		now := sample{s.size, cost{sum.time / runs, sum.cpu / runs, sum.servers / runs, sum.peak}}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(now.time.Seconds()*1000, "ms")
		b.ReportMetric(now.cpu.Seconds()*1000, "cpu-ms")
		b.ReportMetric(float64(now.peak)/mebibyte, "peak-MiB")
		if s.servers != nil {
			b.ReportMetric(now.servers.Seconds()*1000, "servers-cpu-ms")
		}
		if last, ok := s.before[name]; ok && last.size != now.size {
			b.ReportMetric(float64(now.size)/float64(last.size), "x-input")
			b.ReportMetric(float64(now.time)/float64(last.time), "x-time")
			b.ReportMetric(float64(now.cpu)/float64(last.cpu), "x-cpu")
		}
		s.before[name] = now
	})
}

// library times do, but not what prepares for it.
func (s *series) library(name string, do func(b *testing.B), prepare ...func(b *testing.B)) {
	s.report(name, func(b *testing.B) cost {
		for _, step := range prepare {
			step(b)
		}
		runtime.GC()
		heap := func() uint64 { return readMetric("/memory/classes/heap/objects:bytes") }
		base, servers, cpu, start := heap(), s.servers.cpu(), ownCPU(), time.Now()
		peak := peakOf(heap, func() { do(b) })
		return cost{time.Since(start), ownCPU() - cpu, s.servers.cpu() - servers, max(peak, base) - base}
	})
}

// installer times the installer as a program. Its output must hold want.
func (s *series) installer(name, want string, args func(b *testing.B) []string) {
	s.report("installer-"+name, func(b *testing.B) cost {
		if s.program == "" {
			s.program = filepath.Join(s.b.TempDir(), "installer")
			output, err := exec.CommandContext(b.Context(), "go", "build", "-o", s.program, "../../examples/installer").CombinedOutput()
			require.NoError(b, err, "%s", output)
		}
		var output bytes.Buffer
		command := exec.CommandContext(b.Context(), s.program, args(b)...)
		command.Stdout, command.Stderr = &output, &output
		servers, start := s.servers.cpu(), time.Now()
		require.NoError(b, command.Start())
		var err error
		peak := peakOf(func() uint64 { return resident(command.Process.Pid) }, func() { err = command.Wait() })
		took := time.Since(start)
		require.True(b, err == nil && strings.Contains(output.String(), want), "%v: %.2000s", err, &output)
		return cost{took, command.ProcessState.UserTime() + command.ProcessState.SystemTime(), s.servers.cpu() - servers, peak}
	})
}

func fixed(args ...string) func(*testing.B) []string {
	return func(*testing.B) []string { return args }
}

// peakOf returns the most that read gives while do runs.
func peakOf(read func() uint64, do func()) uint64 {
	done, result := make(chan struct{}), make(chan uint64)
	go func() {
		var peak uint64
		for tick := time.Tick(5 * time.Millisecond); ; {
			select {
			case <-tick:
				peak = max(peak, read())
			case <-done:
				result <- max(peak, read())
				return
			}
		}
	}()
	func() {
		defer close(done)
		do()
	}()
	return <-result
}

func readMetric(name string) uint64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// resident returns a process's peak memory. A child's rusage would count its parent's.
func resident(pid int) (size uint64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &size) // it has ended
	return size << 10
}

// must stops a benchmark whose input cannot be made, or whose call fails.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// lines joins what format makes of each number below n.
func lines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", i)
	}
	return text.String()
}
