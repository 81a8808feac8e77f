//go:build unix

package main

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
)

const (
	asProgram = "CONTROLPLANE_TEST_RUN_MAIN"
	nobody    = 65534
	anySecret = `PRIVATE KEY|[a-z0-9]{6}\.[a-z0-9]{16}\b|LS0tLS1CRUdJTi`
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	main()
}

// example returns the program's command, and the folder that it takes for /tmp.
func example(t *testing.T, args ...string) (*exec.Cmd, string) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd, temp := exec.CommandContext(t.Context(), self, args...), t.TempDir()
	cmd.Env = append(cmd.Environ(), asProgram+"=1", "TMPDIR="+temp)
	return cmd, temp
}

func findPrograms(t *testing.T) clustertest.Programs {
	programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{})
	require.NoError(t, err)
	return programs
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

// pidsIn returns the components' process ids.
func pidsIn(t *testing.T, out string) (pids []string) {
	for _, match := range regexp.MustCompile(`as process (\d+)`).FindAllStringSubmatch(out, -1) {
		pids = append(pids, match[1])
	}
	require.Len(t, pids, 4, out)
	return pids
}

// areGone counts a zombie as gone: in a container, nothing may reap it.
func areGone(pids []string) bool {
	for _, pid := range pids {
		number, _ := strconv.Atoi(pid)
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		if syscall.Kill(number, 0) == nil && !bytes.Contains(stat, []byte(") Z ")) {
			return false
		}
	}
	return true
}

func assertJoined(t *testing.T, out, host string) {
	var steps []string
	for _, match := range regexp.MustCompile(`(?m)^ *\d+\.\d\ds  (\S+(?: \S+)?)(?:  |$)`).FindAllStringSubmatch(out, -1) {
		steps = append(steps, match[1])
	}
	assert.Equal(t, []string{
		"programs", "certificates", "kubeconfigs", "static pods", "etcd", "kube-apiserver", "kube-controller-manager",
		"kube-scheduler", "token", "cluster-info", "discovery", "client certificate", "node", "in all",
	}, steps, out)
	assert.Contains(t, out, "https://"+host+":")
	assert.NotRegexp(t, anySecret, out)
}

// keep starts cmd, and returns its output up to the point where it stays up.
func keep(t *testing.T, cmd *exec.Cmd) string {
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	var out strings.Builder
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if out.WriteString(lines.Text() + "\n"); strings.Contains(lines.Text(), "Ctrl-C") {
			return out.String()
		}
	}
	require.FailNow(t, "it did not stay up", "%v\n%s", cmd.Wait(), &out)
	return ""
}

// asNobody makes cmd run as an ordinary user, who needs copies of the programs
// since root's folders are private.
func asNobody(t *testing.T, cmd *exec.Cmd) (temp string) {
	home, remove, err := clustertest.TempDir()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, remove()) })
	share := func(file string) string {
		shared := filepath.Join(home, filepath.Base(file))
		if os.Link(file, shared) != nil {
			require.NoError(t, exec.Command("cp", file, shared).Run())
		}
		return shared
	}
	programs := findPrograms(t)
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"} {
		share(programs.Path(name))
	}
	temp = filepath.Join(home, "tmp")
	require.NoError(t, os.Mkdir(temp, 0o700))
	require.NoError(t, os.Chown(temp, nobody, nobody))
	require.NoError(t, os.Chmod(home, 0o755))
	cmd.Path, cmd.Dir, cmd.Args = share(cmd.Path), home, append(cmd.Args, "--programs", home)
	cmd.Env = append(cmd.Env, "TMPDIR="+temp, "HOME="+home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return temp
}

func TestWithNoArgumentsItJoinsANodeAndLeavesNothing(t *testing.T) {
	cmd, temp := example(t)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	assertJoined(t, string(out), "127.0.0.1")
	assert.True(t, areGone(pidsIn(t, string(out))))
	assert.True(t, isEmpty(temp))
}

func TestKeepOnIPv6ServesKubectlUntilInterrupted(t *testing.T) {
	cmd, temp := example(t, "--keep", "--ipv6")
	out := keep(t, cmd)
	assertJoined(t, out, "[::1]")

	path := regexp.MustCompile(`kubeconfig: (.*)`).FindStringSubmatch(out)[1]
	kubectl := exec.Command(findPrograms(t).Path("kubectl"), "--kubeconfig", path, "--cache-dir", t.TempDir(), "get", "nodes,csr", "-o", "yaml")
	objects, err := kubectl.CombinedOutput()
	require.NoError(t, err, string(objects))
	assert.Contains(t, string(objects), "name: "+nodeName+"\n")
	assert.Contains(t, string(objects), "- "+extraGroup+"\n", "the groups of the CSR's requester")

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
	assert.True(t, areGone(pidsIn(t, out)))
	assert.True(t, isEmpty(temp))
}

func TestWithoutRootItWorksAndSIGKILLLeavesNothing(t *testing.T) {
	cmd, temp := example(t, "--keep")
	if os.Getuid() == 0 {
		temp = asNobody(t, cmd)
	}
	out := keep(t, cmd)
	assertJoined(t, out, "127.0.0.1")
	pids := pidsIn(t, out)
	require.False(t, areGone(pids))

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	assert.Eventually(t, func() bool { return areGone(pids) && isEmpty(temp) }, time.Minute, 20*time.Millisecond)
}

func TestDryRunNeedsNoProgramsAndWritesNothing(t *testing.T) {
	cmd, temp := example(t, "--dry-run", "--ipv6")
	cmd.Dir, cmd.Env = temp, []string{asProgram + "=1", "PATH=" + temp, "HOME=" + temp, "TMPDIR=" + temp}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	for _, want := range []string{
		"create file pki/ca.key (0600)", "create file manifests/etcd.yaml", "--advertise-address=::1", "client-key-data: (hidden)",
		"create Secret kube-system/bootstrap-token-", "token-secret: (hidden)", "create ConfigMap kube-public/cluster-info", "start kube-apiserver",
	} {
		assert.Contains(t, string(out), want)
	}
	assert.NotRegexp(t, anySecret, string(out))
	assert.True(t, isEmpty(temp))
}

func TestMistakesAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"has no executable etcd": {"--programs", t.TempDir()},
		"nothing for --keep":     {"--dry-run", "--keep"},
		`argument "keep"`:        {"keep"},
	} {
		cmd, temp := example(t, args...)
		out, err := cmd.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), want)
		assert.True(t, isEmpty(temp))
	}
}
