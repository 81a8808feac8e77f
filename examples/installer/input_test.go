package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipe returns a path such as a shell's <(...) gives, and the end to write to.
func pipe(t *testing.T) (string, *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = w.Close(), r.Close() })
	return fmt.Sprintf("/dev/fd/%d", r.Fd()), w
}

func TestTheConfigurationMayComeThroughAPipe(t *testing.T) {
	file, w := pipe(t)
	_, err := w.WriteString(clusterYAML + initYAML)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	out := t.TempDir()
	succeed(t, "render", "--out", out, "--config", file)
	admin, err := os.ReadFile(filepath.Join(out, "admin.conf"))
	require.NoError(t, err)
	assert.Contains(t, string(admin), "name: shop")
}

func TestASilentPipeCanBeInterrupted(t *testing.T) {
	file, _ := pipe(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var cmd cobra.Command
	cmd.SetContext(ctx)
	_, err := readConfig(&cmd, file)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAHugeFileIsRefusedAndNotCutShort(t *testing.T) {
	file := write(t, "kubeadm.yaml", clusterYAML+initYAML+strings.Repeat("#", maxInput))
	_, err := installer(t, "render", "--out", t.TempDir(), "--config", file)
	assert.ErrorContains(t, err, "4 MiB")
}
