package cri_test

import (
	"context"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeboot/kubeboot/cri"
)

func containerdConfig(shim, options string) string {
	return `{"sandboxImage":"pause:3.8","containerd":{"defaultRuntimeName":"main","runtimes":{` +
		`"other":{"options":{"SystemdCgroup":true}},"main":{"runtimeType":"` + shim + `","options":` + options + `}}}}`
}

func TestStatusFindsTheCgroupDriver(t *testing.T) {
	const runc = "io.containerd.runc.v2"
	for name, c := range map[string]struct {
		server          *server
		driver, pause   string
		systemdConflict bool
	}{
		"containerd with no options": {&server{config: containerdConfig(runc, "null")}, cri.CgroupFS, "pause:3.8", true},
		"containerd set to systemd":  {&server{config: containerdConfig(runc, `{"SystemdCgroup":true}`)}, cri.CgroupSystemd, "pause:3.8", false},
		"a shim that is not known":   {&server{config: containerdConfig("io.containerd.kata.v2", "{}")}, "", "pause:3.8", false},
		"containerd 2, whose own answer counts": {&server{
			config: `{"containerd":{"defaultRuntimeName":"runc","runtimes":{"runc":{"runtimeType":"` + runc + `"}}}}`, linux: &api.LinuxRuntimeConfiguration{},
		}, cri.CgroupSystemd, "", false},
		"CRI-O and cri-dockerd":       {&server{config: `{"sandboxImage":"pause:3.9"}`, linux: &api.LinuxRuntimeConfiguration{}}, cri.CgroupSystemd, "pause:3.9", false},
		"no configuration":            {&server{}, "", "", false},
		"RuntimeConfig says systemd":  {&server{linux: &api.LinuxRuntimeConfiguration{}}, cri.CgroupSystemd, "", false},
		"RuntimeConfig says cgroupfs": {&server{linux: &api.LinuxRuntimeConfiguration{CgroupDriver: api.CgroupDriver_CGROUPFS}}, cri.CgroupFS, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := connect(t, c.server).Status(t.Context())
			require.NoError(t, err)
			assert.True(t, got.Ready, "a missing pod network is no fault of the runtime")
			assert.Equal(t, c.driver, got.CgroupDriver)
			assert.Equal(t, c.pause, got.SandboxImage)
			assert.Equal(t, c.systemdConflict, got.Conflicts(cri.CgroupSystemd))
			assert.False(t, got.Conflicts(""))
		})
	}
}

func TestStatusSaysWhyTheRuntimeIsNotReady(t *testing.T) {
	got, err := connect(t, &server{notReady: "no snapshotter"}).Status(t.Context())
	require.NoError(t, err)
	assert.False(t, got.Ready)
	assert.Equal(t, "no snapshotter", got.Reason)
}

func TestDisabledCRIPluginIsNamed(t *testing.T) {
	_, err := connect(t, nil).Status(t.Context())
	assert.ErrorIs(t, err, cri.ErrUnavailable)
	assert.ErrorContains(t, err, "disabled_plugins")
}

func TestAbsentSocketIsNamed(t *testing.T) {
	socket := t.TempDir() + "/gone.sock"
	client, err := cri.Connect(socket, nil)
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Status(t.Context())
	assert.ErrorIs(t, err, cri.ErrUnavailable)
	assert.ErrorContains(t, err, "unix://"+socket)
}

func TestSocketSpellings(t *testing.T) {
	for _, socket := range []string{"/run/a.sock", "unix:///run/a.sock", " UNIX:///run//a.sock\r\n"} {
		client, err := cri.Connect(socket, listening())
		require.NoError(t, err)
		_, err = client.HasImage(t.Context(), "pause")
		assert.ErrorContains(t, err, "at unix:///run/a.sock:")
		client.Close()
	}
	for _, socket := range []string{"tcp://127.0.0.1:1", "unix://run/a.sock", "a.sock"} {
		_, err := cri.Connect(socket, nil)
		assert.ErrorContains(t, err, "unix:///absolute/path")
	}
}

func listening(sockets ...string) func(context.Context, string, string) (net.Conn, error) {
	return func(_ context.Context, network, address string) (net.Conn, error) {
		if !slices.Contains(sockets, network+"://"+address) {
			return nil, os.ErrNotExist
		}
		conn, _ := net.Pipe()
		return conn, nil
	}
}

func TestDetect(t *testing.T) {
	socket, err := cri.Detect(t.Context(), listening())
	require.NoError(t, err)
	assert.Equal(t, cri.ContainerdSocket, socket)

	socket, err = cri.Detect(t.Context(), listening(cri.CRIOSocket))
	require.NoError(t, err)
	assert.Equal(t, cri.CRIOSocket, socket)

	_, err = cri.Detect(t.Context(), listening(cri.CRIOSocket, cri.ContainerdSocket))
	assert.ErrorIs(t, err, cri.ErrSeveral)
	assert.ErrorContains(t, err, "crio.sock")
}

func TestPulledImageIsPresent(t *testing.T) {
	client := connect(t, &server{})
	has, err := client.HasImage(t.Context(), "pause")
	require.NoError(t, err)
	assert.False(t, has)
	require.NoError(t, client.PullImage(t.Context(), "pause"))
	has, err = client.HasImage(t.Context(), "pause")
	require.NoError(t, err)
	assert.True(t, has)
}

func TestSlowRegistryIsNotBlamedOnTheRuntime(t *testing.T) {
	client := connect(t, &server{pull: func(context.Context) error { return status.Error(codes.DeadlineExceeded, "dial tcp: i/o timeout") }})
	err := client.PullImage(t.Context(), "pause")
	assert.EqualError(t, err, "pull pause: dial tcp: i/o timeout")
}

func TestCancellingEndsAPull(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client := connect(t, &server{pull: func(served context.Context) error {
		cancel()
		<-served.Done()
		return served.Err()
	}})
	assert.ErrorIs(t, client.PullImage(ctx, "pause"), context.Canceled)
}

func TestPodsTellEachContainersFate(t *testing.T) {
	pods, err := connect(t, busyServer()).Pods(t.Context(), "kube-system")
	require.NoError(t, err)
	require.Len(t, pods, 2)
	assert.Equal(t, cri.Pod{
		ID: "etcd", Name: "etcd-node1", Namespace: "kube-system", UID: "uid-etcd", Ready: true, Created: time.Unix(0, 1),
		Containers: []cri.Container{
			{ID: "collected", Name: "etcd", State: cri.Unknown, Created: time.Unix(0, 10)},
			{
				ID: "second", Name: "etcd", State: cri.Exited, Attempt: 1, Command: []string{"etcd", "--bad"},
				Created: time.Unix(0, 11), Finished: time.Unix(0, 20), ExitCode: 2, Reason: "Error", LogPath: "/var/log/pods/1.log",
			},
		},
	}, pods[0])
}

func TestRemoveAllGoesOnAfterAFailure(t *testing.T) {
	s := busyServer()
	s.stuck = "etcd"
	removed, err := cri.RemoveAll(t.Context(), connect(t, s))
	assert.Equal(t, 2, removed)
	assert.EqualError(t, err, "pod kube-system/etcd-node1: remove sandbox etcd: device is busy")
}

func TestAContainerGetsWholeSecondsAndMayBeGone(t *testing.T) {
	s := busyServer()
	client := connect(t, s)
	require.NoError(t, client.StopContainer(t.Context(), "gone", 1500*time.Millisecond))
	assert.EqualValues(t, 2, s.grace.Load())
	require.NoError(t, client.RemoveContainer(t.Context(), "gone"))
}

func TestDryRunSeesItsOwnChangesAndMakesNone(t *testing.T) {
	ctx, client := t.Context(), connect(t, busyServer())
	dry := cri.NewDryRun(client)

	require.NoError(t, dry.StopContainer(ctx, "collected", time.Second))
	require.NoError(t, dry.RemoveContainer(ctx, "second"))
	pods, err := dry.Pods(ctx, "")
	require.NoError(t, err)
	require.Len(t, pods[0].Containers, 1)
	assert.Equal(t, cri.Exited, pods[0].Containers[0].State)

	require.NoError(t, dry.StopPod(ctx, "etcd"))
	pods, err = dry.Pods(ctx, "")
	require.NoError(t, err)
	assert.False(t, pods[0].Ready)

	require.NoError(t, dry.PullImage(ctx, "pause"))
	_, err = cri.RemoveAll(ctx, dry)
	require.NoError(t, err)
	assert.Equal(t, []string{"pause"}, dry.Pulled())
	assert.Equal(t, []string{"dns", "etcd", "web"}, dry.Removed())

	for runtime, changed := range map[cri.Runtime]bool{dry: true, client: false} {
		has, err := runtime.HasImage(ctx, "pause")
		require.NoError(t, err)
		pods, err := runtime.Pods(ctx, "")
		require.NoError(t, err)
		assert.Equal(t, changed, has)
		assert.Equal(t, changed, len(pods) == 0)
	}
}

func BenchmarkPods(b *testing.B) {
	client := connect(b, busyServer())
	for b.Loop() {
		_, err := client.Pods(b.Context(), "kube-system")
		require.NoError(b, err)
	}
}
