package diagnose_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/preflight"
)

// cri-dockerd is not run here. Its logs are laid out as its source lays them out.
func TestTheCauseIsReadFromDockersLog(t *testing.T) {
	n := healthy(t)
	n.status.Name = "docker"
	run := n.start("kube-scheduler", "a")
	n.exit(run, 1, "")
	dir := t.TempDir()
	run.Command, run.LogPath = nil, filepath.Join(dir, "1.log")
	edge := n.edge()
	edge.Machine.Tail = preflight.Local().Tail

	t.Run("with a log driver that leaves no file", func(t *testing.T) {
		n.dockerLogs = map[string]string{run.ID: saidUnknownFlag}
		causes, report := examine(t, edge)
		assert.Equal(t, "UnknownFlag", causes, report)
	})
	t.Run("through the link to its JSON", func(t *testing.T) {
		n.dockerLogs = nil
		const entry = `{"log":%q,"stream":"stderr","time":"2027-01-02T10:00:00.1Z"}` + "\n"
		log := `cut by the tail"}` + "\n" + fmt.Sprintf(entry+entry+entry, saidPortTaken[:50], saidPortTaken[50:]+"\n", "bye\n")
		require.NoError(t, os.WriteFile(filepath.Join(dir, "id-json.log"), []byte(log), 0o600))
		require.NoError(t, os.Symlink(filepath.Join(dir, "id-json.log"), run.LogPath))
		causes, report := examine(t, edge)
		assert.Equal(t, "PortTaken", causes)
		assert.Contains(t, report, saidPortTaken+"\n")
	})
}

// pauseFails makes the runtime containerd 2, which does not report the pause image that it lacks.
// Earlier releases put a lead before the error, and 2.3 puts none.
func pauseFails(form, lead, why string) func(*node) {
	return func(n *node) {
		n.status.SandboxImage, n.absent = "", []string{"example.com/pause:3.10"}
		n.journal = fmt.Sprintf(form, `rpc error: code = Unknown desc = `+lead+`failed to pull image "example.com/pause:3.10": `+why)
	}
}

const (
	saidNoSandbox     = `E0102 10:00:00.1 7 kuberuntime_sandbox.go:74] "Failed to create sandbox for pod" err=%q pod="kube-system/etcd-node1"`
	saidNoSandboxJSON = `{"ts":1.1,"msg":"CreatePodSandbox for pod failed","pod":{"name":"etcd-node1","namespace":"kube-system"},"err":%q}`
)

func TestAPauseImageThatTheRuntimeDoesNotReportIsNamed(t *testing.T) {
	for _, c := range []struct{ form, lead string }{
		{saidNoSandbox, ""},
		{saidNoSandboxJSON, ""},
		{saidNoSandbox, `failed to start sandbox "0a1b": failed to get sandbox image "example.com/pause:3.10": `},
	} {
		n := healthy(t)
		pods := n.pods
		n.pods = nil
		pauseFails(c.form, c.lead, "no such host")(n)
		causes, report := examine(t, n.edge())
		assert.Equal(t, "ImageMissing", causes)
		assert.Contains(t, report, "ImageMissing: example.com/pause:3.10\n")
		assert.Contains(t, report, "no such host")

		n.pods = pods
		causes, _ = examine(t, n.edge())
		assert.Empty(t, causes, "the pod has since started with another image")
	}
}
