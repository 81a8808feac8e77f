package clustertest_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/clustertest"
)

// shellPod returns a pod whose program is a shell that runs body.
func shellPod(t *testing.T, body string) (clustertest.Programs, *corev1.Pod) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("/bin/sh", filepath.Join(dir, "sh")))
	programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Dir: dir, Names: []string{"sh"}})
	require.NoError(t, err)
	return programs, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: []string{"/usr/bin/sh", "-c"}, Args: []string{body}}}}}
}

func ended(t *testing.T, programs clustertest.Programs, pod *corev1.Pod) *clustertest.ExitError {
	process, err := clustertest.Run(t.Context(), programs, pod, clustertest.RunOptions{})
	require.NoError(t, err)
	<-process.Done()
	process.Stop()
	assert.LessOrEqual(t, len(process.Output()), 64<<10)
	var exit *clustertest.ExitError
	require.ErrorAs(t, process.Err(), &exit)
	return exit
}

func TestProcessGetsThePodsEnvironmentAlone(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.example.com")
	programs, pod := shellPod(t, `echo "$GREETING,$HTTPS_PROXY" >&2; exit 3`)
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "GREETING", Value: `two "words"`}}
	assert.Equal(t, &clustertest.ExitError{Program: "sh", Status: "exit status 3", LastWords: `two "words",`}, ended(t, programs, pod))
}

func TestLastWordsAreTheEndOfTheOutputBeforeAnyUsage(t *testing.T) {
	programs, pod := shellPod(t, `seq 50000; echo no such flag; echo Usage:; seq 100`)
	assert.Regexp(t, `^49992\n(\d+\n){8}no such flag$`, ended(t, programs, pod).LastWords)
}

func TestCancellingKillsTheProcessAndItsChildren(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	// The pipe reaches its end only when every process that holds it is gone.
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, exec.Command("mkfifo", fifo).Run())
	programs, pod := shellPod(t, `sleep 600 >"$0" & wait`)
	pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, fifo)
	ctx, cancel := context.WithCancel(t.Context())
	process, err := clustertest.Run(ctx, programs, pod, clustertest.RunOptions{})
	require.NoError(t, err)
	held, err := os.Open(fifo)
	require.NoError(t, err)
	defer held.Close()
	require.NoError(t, process.Err())

	cancel()
	<-process.Done()
	assert.ErrorContains(t, process.Err(), "signal: killed")
	assert.ErrorIs(t, process.Signal(syscall.SIGTERM), os.ErrProcessDone)
	_, err = io.ReadAll(held)
	require.NoError(t, err)
}

func TestPodsThatNeedAKubeletAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*corev1.PodSpec){
		"one container":             func(s *corev1.PodSpec) { s.Containers = append(s.Containers, corev1.Container{}) },
		"with a command":            func(s *corev1.PodSpec) { s.Containers[0].Command = nil },
		"ask FindPrograms for etcd": func(s *corev1.PodSpec) { s.Containers[0].Command[0] = "etcd" },
		"need a kubelet":            func(s *corev1.PodSpec) { s.Containers[0].Env = []corev1.EnvVar{{ValueFrom: &corev1.EnvVarSource{}}} },
	} {
		programs, pod := shellPod(t, "true")
		spoil(&pod.Spec)
		_, err := clustertest.Run(t.Context(), programs, pod, clustertest.RunOptions{})
		assert.ErrorContains(t, err, want)
	}
}

func TestTempDirOutlivesAGarbageCollection(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	dir, _, err := clustertest.TempDir()
	require.NoError(t, err)
	assert.Never(t, func() bool {
		runtime.GC()
		_, err := os.Stat(dir)
		return err != nil
	}, 300*time.Millisecond, 10*time.Millisecond)
}

const portsEach = 400

// TestMain lets the test binary stand in for another one that reserves ports.
func TestMain(m *testing.M) {
	if os.Getenv("CLUSTERTEST_RESERVE_PORTS") == "" {
		os.Exit(m.Run())
	}
	fmt.Println(clustertest.FreePorts(portsEach))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// By chance alone, the two sets would share ten ports.
func TestFreePortsAreNotSharedBetweenProcesses(t *testing.T) {
	other := exec.CommandContext(t.Context(), os.Args[0])
	other.Env = append(other.Environ(), "CLUSTERTEST_RESERVE_PORTS=1")
	stdin, err := other.StdinPipe()
	require.NoError(t, err)
	stdout, err := other.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, other.Start())
	defer other.Wait() //nolint:errcheck // its output is what is checked
	defer stdin.Close()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	theirs := strings.Fields(strings.Trim(line, "[]<nil> \n"))
	require.Len(t, theirs, portsEach, line)

	ours, err := clustertest.FreePorts(portsEach)
	require.NoError(t, err)
	require.Len(t, ours, portsEach)
	for _, port := range ours {
		number := strconv.Itoa(int(port))
		require.NotContains(t, theirs, number)
		theirs = append(theirs, number)
		listener, err := net.Listen("tcp", "127.0.0.1:"+number)
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}
