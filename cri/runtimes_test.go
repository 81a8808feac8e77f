package cri_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

// CRI-O and cri-dockerd are not run here. They are tested against servers that
// answer as their source does.

// stubborn has the pods of busyServer, with containers that ignore SIGTERM.
type stubborn struct {
	*server
	running map[string]string // the sandbox of each container
	graces  []int64
}

func newStubborn() *stubborn {
	return &stubborn{server: busyServer(), running: map[string]string{"app": "web", "sidecar": "web", "member": "etcd"}}
}

func (s *stubborn) left() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.running))
}

func (s *stubborn) ListContainers(_ context.Context, r *api.ListContainersRequest) (*api.ListContainersResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := &api.ListContainersResponse{}
	for id, sandbox := range s.running {
		if only := r.GetFilter().GetPodSandboxId(); only == "" || only == sandbox {
			reply.Containers = append(reply.Containers, &api.Container{Id: id, PodSandboxId: sandbox, State: api.ContainerState_CONTAINER_RUNNING})
		}
	}
	return reply, nil
}

func (s *stubborn) StopContainer(_ context.Context, r *api.StopContainerRequest) (*api.StopContainerResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.graces = append(s.graces, r.Timeout)
	delete(s.running, r.ContainerId)
	return &api.StopContainerResponse{}, nil
}

// crio gives a container until the call's deadline to end, so the caller times out.
type crio struct{ *stubborn }

func (s crio) await(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for container, sandbox := range s.running {
		if id == container || id == sandbox {
			return status.Error(codes.DeadlineExceeded, "context deadline exceeded")
		}
	}
	return nil
}

func (s crio) StopPodSandbox(_ context.Context, r *api.StopPodSandboxRequest) (*api.StopPodSandboxResponse, error) {
	return &api.StopPodSandboxResponse{}, s.await(r.PodSandboxId)
}

func (s crio) RemovePodSandbox(_ context.Context, r *api.RemovePodSandboxRequest) (*api.RemovePodSandboxResponse, error) {
	return &api.RemovePodSandboxResponse{}, s.await(r.PodSandboxId)
}

func (s crio) RemoveContainer(_ context.Context, r *api.RemoveContainerRequest) (*api.RemoveContainerResponse, error) {
	return &api.RemoveContainerResponse{}, s.await(r.ContainerId)
}

func TestCRIOIsNotLeftToWaitForAStubbornContainer(t *testing.T) {
	for name, c := range map[string]struct {
		call func(context.Context, cri.Runtime) error
		left []string
	}{
		"stopping a pod":       {func(ctx context.Context, r cri.Runtime) error { return r.StopPod(ctx, "web") }, []string{"member"}},
		"removing a pod":       {func(ctx context.Context, r cri.Runtime) error { return r.RemovePod(ctx, "web") }, []string{"member"}},
		"removing a container": {func(ctx context.Context, r cri.Runtime) error { return r.RemoveContainer(ctx, "app") }, []string{"member", "sidecar"}},
		"removing every pod":   {func(ctx context.Context, r cri.Runtime) error { _, err := cri.RemoveAll(ctx, r); return err }, nil},
		"stopping no pod":      {func(ctx context.Context, r cri.Runtime) error { return r.StopPod(ctx, "") }, []string{"app", "member", "sidecar"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := crio{newStubborn()}
			require.NoError(t, c.call(t.Context(), connect(t, s)))
			assert.Equal(t, c.left, s.left())
			for _, grace := range s.graces {
				assert.Zero(t, grace, "any grace would slow a reset down")
			}
		})
	}
}

// dockerd gives Docker's errors no code, and stops only a sandbox's own container.
type dockerd struct {
	*stubborn
	failure error
}

func noSuchContainer(id string) error {
	return errors.New("Error response from daemon: No such container: " + id)
}

func (s dockerd) ContainerStatus(_ context.Context, r *api.ContainerStatusRequest) (*api.ContainerStatusResponse, error) {
	if s.failure != nil {
		return nil, s.failure
	}
	if r.ContainerId != "member" {
		return nil, noSuchContainer(r.ContainerId)
	}
	return &api.ContainerStatusResponse{
		Status: &api.ContainerStatus{State: api.ContainerState_CONTAINER_RUNNING, FinishedAt: time.Time{}.UnixNano()},
		Info:   map[string]string{"info": `{"sandboxID":"etcd","pid":7}`},
	}, nil
}

func (s dockerd) StopPodSandbox(context.Context, *api.StopPodSandboxRequest) (*api.StopPodSandboxResponse, error) {
	return &api.StopPodSandboxResponse{}, nil
}

func (s dockerd) RemoveContainer(_ context.Context, r *api.RemoveContainerRequest) (*api.RemoveContainerResponse, error) {
	return nil, fmt.Errorf("failed to get container %q log path: %w", r.ContainerId, noSuchContainer(r.ContainerId))
}

func TestAContainerThatDockerHasRemovedIsNoError(t *testing.T) {
	client := connect(t, dockerd{stubborn: newStubborn()})
	pods, err := client.Pods(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, []cri.Container{{ID: "member", State: cri.Running}}, pods[0].Containers)
	assert.Equal(t, cri.Unknown, pods[1].Containers[0].State)
	assert.NoError(t, client.RemoveContainer(t.Context(), "app"))
}

func TestDockersOtherErrorsAreReported(t *testing.T) {
	for message, unavailable := range map[string]bool{
		"Error response from daemon: No such container: another":                        false,
		"Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is it up?": true,
		"failed to connect to the docker API at unix:///var/run/docker.sock":            true,
	} {
		_, err := connect(t, dockerd{newStubborn(), errors.New(message)}).Pods(t.Context(), "")
		assert.ErrorContains(t, err, message)
		assert.Equal(t, unavailable, errors.Is(err, cri.ErrUnavailable), message)
	}
}

func TestStoppingAPodOnDockerEndsItsContainers(t *testing.T) {
	s := dockerd{stubborn: newStubborn()}
	require.NoError(t, connect(t, s).StopPod(t.Context(), "web"))
	assert.Equal(t, []string{"member"}, s.left())
}
