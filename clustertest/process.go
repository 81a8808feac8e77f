package clustertest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	keptOutput = 64 << 10
	lastLines  = 10
	// pipeGrace bounds the wait for a program's children to close its output.
	pipeGrace = 500 * time.Millisecond
)

// RunOptions adjusts [Run].
type RunOptions struct {
	// Log receives the program's standard output and standard error.
	Log io.Writer
}

// Process is a running program.
type Process struct {
	pod    *corev1.Pod
	cmd    *exec.Cmd
	guard  *guard
	output tail
	done   chan struct{}
}

// ExitError reports that a program has ended.
type ExitError struct {
	Program string
	// Status reads like "exit status 1" or "signal: killed".
	Status string
	// LastWords is the end of its output.
	LastWords string
}

func (e *ExitError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s ended with %s\n%s", e.Program, e.Status, e.LastWords))
}

// Run starts the command of a one-container pod as a local process, with the
// container's environment and none of this process's. There is no image and no
// mount, so the paths in the command must be paths on this machine.
//
// The process is killed when ctx ends, by [Process.Stop], or when this process
// dies, however it dies.
func Run(ctx context.Context, programs Programs, pod *corev1.Pod, opts RunOptions) (*Process, error) {
	cmd, err := commandOf(programs, pod)
	if err != nil {
		return nil, err
	}
	process, err := startProcess(ctx, cmd, opts.Log)
	if err != nil {
		return nil, err
	}
	process.pod = pod.DeepCopy()
	return process, nil
}

func commandOf(programs Programs, pod *corev1.Pod) (*exec.Cmd, error) {
	if len(pod.Spec.Containers) != 1 || len(pod.Spec.InitContainers) != 0 || len(pod.Spec.Containers[0].Command) == 0 {
		return nil, fmt.Errorf("pod %s: only a pod of one container with a command can run as a process", pod.Name)
	}
	container := pod.Spec.Containers[0]
	name := path.Base(container.Command[0])
	if programs.Path(name) == "" {
		return nil, fmt.Errorf("pod %s: %w: ask FindPrograms for %s", pod.Name, ErrMissingProgram, name)
	}
	if len(container.EnvFrom) > 0 || slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil }) {
		return nil, fmt.Errorf("pod %s: valueFrom and envFrom need a kubelet: give each variable a value", pod.Name)
	}
	cmd := exec.Command(programs.Path(name), slices.Concat(container.Command[1:], container.Args)...)
	cmd.Env = []string{}
	for _, variable := range container.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	return cmd, nil
}

func startProcess(ctx context.Context, cmd *exec.Cmd, log io.Writer) (*Process, error) {
	if ctx.Err() != nil {
		return nil, retry.Ended(ctx)
	}
	// The guard comes first and leads the group, so that the program is never unguarded.
	guard, err := startGuard("kill -s KILL 0")
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, guard: guard, output: tail{copy: log}, done: make(chan struct{})}
	cmd.Stderr, cmd.WaitDelay = &p.output, pipeGrace
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if err = joinGroup(cmd, guard.shell.Process.Pid); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = guard.finish() // it kills itself
		return nil, err
	}
	release := context.AfterFunc(ctx, guard.trip)
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		release()
		_ = guard.finish()
	}()
	return p, nil
}

// Ready waits until the process passes its pod's probe. If it exits first, the
// error is an [*ExitError].
func (p *Process) Ready(ctx context.Context, opts wait.Options) error {
	return wait.Race(ctx,
		func(ctx context.Context) error { return wait.Component(ctx, p.pod, opts) },
		func(context.Context) error { return p.Err() })
}

// Stop kills the process and waits until it is gone. It is safe to call twice.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Signal sends a signal, such as SIGTERM for an orderly shutdown or SIGSTOP to
// stage a hang.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err returns nil while the process runs, and an [*ExitError] afterwards.
func (p *Process) Err() error {
	select {
	case <-p.done:
	default:
		return nil
	}
	lines := strings.Split(strings.TrimSpace(p.Output()), "\n")
	// etcd follows a complaint about its flags with pages of usage.
	if usage := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Usage:") }); usage > 0 {
		lines = lines[:usage]
	}
	return &ExitError{
		Program:   filepath.Base(p.cmd.Path),
		Status:    p.cmd.ProcessState.String(),
		LastWords: strings.Join(lines[max(0, len(lines)-lastLines):], "\n"),
	}
}

// Output returns the last 64 KiB that the process printed.
func (p *Process) Output() string { return p.output.String() }

// tail keeps the end of what is written to it.
type tail struct {
	copy io.Writer

	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(data []byte) (int, error) {
	if t.copy != nil {
		_, _ = t.copy.Write(data) // a broken log must not stall the program
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, data...)
	t.data = t.data[max(0, len(t.data)-keptOutput):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}
