package kubelet_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/kubelet"
)

// exiting returns a manager whose systemctl prints output and fails.
func exiting(output string) kubelet.ServiceManager {
	return kubelet.Systemd{Run: func(context.Context, string, ...string) ([]byte, error) {
		return []byte(output + "\n"), errors.New("exit status 1")
	}}
}

func TestSystemdCalls(t *testing.T) {
	var calls []string
	services := kubelet.Systemd{Run: func(_ context.Context, program string, args ...string) ([]byte, error) {
		calls = append(calls, program+" "+strings.Join(args, " "))
		return nil, nil
	}}
	for _, do := range []func(context.Context, string) error{services.Start, services.Restart, services.Stop, services.Enable} {
		require.NoError(t, do(t.Context(), kubelet.Service))
	}
	for _, ask := range []func(context.Context, string) (bool, error){services.Active, services.Enabled} {
		yes, err := ask(t.Context(), kubelet.Service)
		require.NoError(t, err)
		assert.True(t, yes)
	}
	for _, name := range []string{"", "--all", "a b", "a;b", "kube*"} {
		assert.ErrorContains(t, services.Stop(t.Context(), name), "not the name of a service")
	}
	assert.Equal(t, []string{
		"systemctl daemon-reload", "systemctl start kubelet", "systemctl daemon-reload", "systemctl restart kubelet",
		"systemctl stop kubelet", "systemctl enable --no-reload kubelet", "systemctl is-active kubelet", "systemctl is-enabled kubelet",
	}, calls)
}

func TestANoIsToldFromAFailureToAnswer(t *testing.T) {
	for _, state := range []string{"inactive", "failed", "activating", "Warning: the unit file changed on disk.\ninactive"} {
		active, err := exiting(state).Active(t.Context(), kubelet.Service)
		assert.NoError(t, err)
		assert.False(t, active)
	}
	enabled, err := exiting("disabled").Enabled(t.Context(), kubelet.Service)
	assert.NoError(t, err)
	assert.False(t, enabled)

	noBus := exiting("Failed to connect to bus: No such file or directory")
	_, err = noBus.Active(t.Context(), kubelet.Service)
	assert.ErrorContains(t, err, "systemctl is-active kubelet: exit status 1: Failed to connect to bus")
	assert.Error(t, noBus.Stop(t.Context(), kubelet.Service))
}

func TestAServiceThatIsNotInstalled(t *testing.T) {
	for _, output := range []string{
		"not-found", "Failed to get unit file state for kubelet.service: No such file or directory",
		"Failed to stop kubelet.service: Unit kubelet.service not loaded.", "Unit kubelet.service could not be found.",
	} {
		_, err := exiting(output).Enabled(t.Context(), kubelet.Service)
		assert.ErrorIs(t, err, kubelet.ErrNoService)
		assert.NoError(t, exiting(output).Stop(t.Context(), kubelet.Service))
	}
}

func TestTheZeroSystemdRunsTheProgramOnThePath(t *testing.T) {
	sleep, err := exec.LookPath("sleep")
	require.NoError(t, err)
	dir := t.TempDir()
	t.Setenv("PATH", dir) // this machine's own systemctl is out of reach
	_, err = kubelet.Systemd{}.Active(t.Context(), kubelet.Service)
	assert.ErrorIs(t, err, exec.ErrNotFound)

	script := "#!/bin/sh\n[ $1 = stop ] && exec " + sleep + " 600\necho inactive\nexit 3\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "systemctl"), []byte(script), 0o700))
	active, err := kubelet.Systemd{}.Active(t.Context(), kubelet.Service)
	require.NoError(t, err)
	assert.False(t, active)

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, kubelet.Systemd{}.Stop(ctx, kubelet.Service), context.DeadlineExceeded)
}
