//go:build lab

package versus

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

const (
	kubeadmName   = "kubeadm"
	installerName = "installer"
)

var (
	only    = flag.String("only", "", `time one program, "installer" or "kubeadm"`)
	logsDir = flag.String("logs", "", "keep each trial's stamped output and its nodes' logs in this folder")
)

// program is one of the two that take the same command lines.
type program struct{ name, path string }

// inTurn calls each program once a round, and swaps which goes first.
func inTurn(b *testing.B, do func(program)) {
	programs := []program{{kubeadmName, "kubeadm"}, {installerName, lab.Build(b, "examples/installer")}}
	programs = slices.DeleteFunc(programs, func(p program) bool { return *only != "" && p.name != *only })
	require.NotEmpty(b, programs, "-only names no program")
	for b.Loop() {
		for _, p := range programs {
			do(p)
		}
		slices.Reverse(programs)
	}
	b.ReportMetric(0, "ns/op") // mostly the booting of nodes
}

// trial is one program's turn on nodes that are booted, empty, and have their images.
type trial struct {
	*testing.B
	program
	ctx   context.Context
	nodes []*lab.Node

	mu     sync.Mutex
	output strings.Builder
}

func onFreshNodes(b *testing.B, version string, count int, do func(*trial)) {
	l := lab.New(b, version)
	inTurn(b, func(p program) {
		ctx, cancel := context.WithTimeout(b.Context(), 10*time.Minute)
		defer cancel()
		t := &trial{B: b, program: p, ctx: ctx, nodes: l.Up([]int{1, 2, 3, 4}[:count]...)}
		if p.name == kubeadmName {
			for _, node := range t.nodes {
				node.InstallKubeadm()
			}
		}
		syscall.Sync() // or etcd's first writes wait behind the unpacked images
		func() {
			defer t.keepLogs()
			do(t)
		}()
		cancel()
		for _, node := range t.nodes {
			node.Destroy()
		}
	})
}

func (t *trial) record(name string, took time.Duration) {
	results.add(name, "s", t.program, took.Seconds())
}

// outcome is how one command went.
type outcome struct {
	took time.Duration
	// ownMiB is the part of peakMiB that is not mapped from the program's file.
	peakMiB, ownMiB float64
	output          string
	err             error
}

// try runs the trial's program on a node.
func (t *trial) try(node *lab.Node, args ...string) (o outcome) {
	cmd := node.Command(t.ctx, append([]string{t.path}, args...)...)
	pipe, err := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	start := time.Now()
	t.stamp(node, strings.Join(args, " "))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return outcome{err: err}
	}
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		o.output += lines.Text() + "\n"
		o.peakMiB = max(o.peakMiB, memoryOfChild(cmd.Process.Pid, "VmHWM"))
		o.ownMiB = max(o.ownMiB, memoryOfChild(cmd.Process.Pid, "RssAnon"))
		t.stamp(node, lines.Text())
	}
	if err := cmd.Wait(); err != nil {
		o.err = fmt.Errorf("%s %s on %s: %w\n%s", t.name, args[0], node.Name, err, o.output)
	}
	o.took = time.Since(start)
	return o
}

func (t *trial) run(node *lab.Node, args ...string) outcome {
	t.Helper()
	o := t.try(node, args...)
	require.NoError(t, o.err)
	return o
}

// memoryOfChild returns a figure, in MiB, of the program behind the lab's
// wrapper, or 0 once it has ended. What wait4 gives would include the programs
// that it starts, such as "kubelet --version".
func memoryOfChild(pid int, figure string) float64 {
	child, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	status, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(child)) + "/status")
	_, rest, _ := strings.Cut(string(status), figure+":")
	var kiB float64
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB / 1024
}

// watchNodes returns a function that waits until all the trial's nodes are Ready.
func (t *trial) watchNodes() (await func()) {
	cmd := t.nodes[0].Command(t.ctx, lab.Kubectl("get", "nodes", "--watch", "-o",
		`jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}`)...)
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	ready, done := map[string]bool{}, make(chan struct{})
	go func() {
		for lines := bufio.NewScanner(pipe); len(ready) < len(t.nodes) && lines.Scan(); {
			t.stamp(t.nodes[0], "Ready: "+lines.Text())
			if name, status, _ := strings.Cut(lines.Text(), " "); status == "True" {
				ready[name] = true
			} else {
				delete(ready, name)
			}
		}
		close(done)
		_ = cmd.Wait() // it ends with the trial
	}()
	return func() {
		<-done
		require.Len(t, ready, len(t.nodes), "the watch ended before all nodes were Ready")
	}
}

func (t *trial) stamp(node *lab.Node, line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(&t.output, time.Now().Format("15:04:05.000"), node.Name, line)
}

func (t *trial) keepLogs() {
	if *logsDir == "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	dir := filepath.Join(*logsDir, fmt.Sprint(time.Now().Format("150405-"), strings.TrimPrefix(t.Name(), "Benchmark"), "-", t.name))
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "output"), []byte(t.output.String()), 0o600))
	for _, node := range t.nodes {
		require.NoError(t, exec.CommandContext(t.Context(), "cp", "-r", node.Disk("/var/log"), filepath.Join(dir, node.Name)).Run())
	}
}
