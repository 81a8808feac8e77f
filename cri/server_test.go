package cri_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeboot/kubeboot/cri"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// server is a runtime that speaks real gRPC from memory.
type server struct {
	api.UnimplementedRuntimeServiceServer
	api.UnimplementedImageServiceServer

	config   string
	linux    *api.LinuxRuntimeConfiguration
	notReady string
	pull     func(context.Context) error
	stuck    string // the sandbox that cannot be removed
	grace    atomic.Int64

	mu         sync.Mutex
	images     []string
	sandboxes  []*api.PodSandbox
	containers []*api.Container
	statuses   map[string]*api.ContainerStatusResponse
}

type services interface {
	api.RuntimeServiceServer
	api.ImageServiceServer
}

func connect(t testing.TB, s services) *cri.Client {
	listener := bufconn.Listen(1 << 16)
	service := grpc.NewServer()
	if s != nil {
		api.RegisterRuntimeServiceServer(service, s)
		api.RegisterImageServiceServer(service, s)
	}
	go func() { _ = service.Serve(listener) }()
	t.Cleanup(service.Stop)
	client, err := cri.Connect("", func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func (s *server) Version(context.Context, *api.VersionRequest) (*api.VersionResponse, error) {
	return &api.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "1.7.0"}, nil
}

func (s *server) Status(_ context.Context, r *api.StatusRequest) (*api.StatusResponse, error) {
	reply := &api.StatusResponse{Status: &api.RuntimeStatus{Conditions: []*api.RuntimeCondition{
		{Type: api.RuntimeReady, Status: s.notReady == "", Message: s.notReady},
		{Type: api.NetworkReady, Message: "cni plugin not initialized"},
	}}}
	if r.Verbose {
		reply.Info = map[string]string{"config": s.config}
	}
	return reply, nil
}

func (s *server) RuntimeConfig(context.Context, *api.RuntimeConfigRequest) (*api.RuntimeConfigResponse, error) {
	if s.linux == nil {
		return nil, status.Error(codes.Unimplemented, "unknown method")
	}
	return &api.RuntimeConfigResponse{Linux: s.linux}, nil
}

func (s *server) ImageStatus(_ context.Context, r *api.ImageStatusRequest) (*api.ImageStatusResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.images, r.Image.Image) {
		return &api.ImageStatusResponse{Image: &api.Image{Id: "sha256:1"}}, nil
	}
	return &api.ImageStatusResponse{}, nil
}

func (s *server) PullImage(ctx context.Context, r *api.PullImageRequest) (*api.PullImageResponse, error) {
	if s.pull != nil {
		return nil, s.pull(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images = append(s.images, r.Image.Image)
	return &api.PullImageResponse{}, nil
}

func (s *server) ListPodSandbox(context.Context, *api.ListPodSandboxRequest) (*api.ListPodSandboxResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &api.ListPodSandboxResponse{Items: slices.Clone(s.sandboxes)}, nil
}

func (s *server) ListContainers(context.Context, *api.ListContainersRequest) (*api.ListContainersResponse, error) {
	return &api.ListContainersResponse{Containers: s.containers}, nil
}

func (s *server) ContainerStatus(_ context.Context, r *api.ContainerStatusRequest) (*api.ContainerStatusResponse, error) {
	if reply, ok := s.statuses[r.ContainerId]; ok {
		return reply, nil
	}
	return nil, status.Error(codes.NotFound, "no such container")
}

func (s *server) StopPodSandbox(context.Context, *api.StopPodSandboxRequest) (*api.StopPodSandboxResponse, error) {
	return nil, status.Error(codes.NotFound, "no such sandbox")
}

func (s *server) StopContainer(_ context.Context, r *api.StopContainerRequest) (*api.StopContainerResponse, error) {
	s.grace.Store(r.Timeout)
	return nil, status.Error(codes.NotFound, "no such container")
}

func (s *server) RemoveContainer(context.Context, *api.RemoveContainerRequest) (*api.RemoveContainerResponse, error) {
	return nil, status.Error(codes.NotFound, "no such container")
}

func (s *server) RemovePodSandbox(_ context.Context, r *api.RemovePodSandboxRequest) (*api.RemovePodSandboxResponse, error) {
	if r.PodSandboxId == s.stuck {
		return nil, status.Error(codes.Unknown, "device is busy")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes = slices.DeleteFunc(s.sandboxes, func(p *api.PodSandbox) bool { return p.Id == r.PodSandboxId })
	return &api.RemovePodSandboxResponse{}, nil
}

func busyServer() *server {
	sandbox := func(id, namespace string, created int64) *api.PodSandbox {
		return &api.PodSandbox{Id: id, CreatedAt: created, Metadata: &api.PodSandboxMetadata{Name: id + "-node1", Namespace: namespace, Uid: "uid-" + id}}
	}
	container := func(id string, attempt uint32) *api.Container {
		return &api.Container{Id: id, PodSandboxId: "etcd", CreatedAt: int64(10 + attempt), Metadata: &api.ContainerMetadata{Name: "etcd", Attempt: attempt}}
	}
	return &server{
		sandboxes:  []*api.PodSandbox{sandbox("dns", "kube-system", 3), sandbox("web", "default", 2), sandbox("etcd", "kube-system", 1)},
		containers: []*api.Container{container("second", 1), container("collected", 0)},
		statuses: map[string]*api.ContainerStatusResponse{"second": {
			Status: &api.ContainerStatus{State: api.ContainerState_CONTAINER_EXITED, ExitCode: 2, FinishedAt: 20, Reason: "Error", LogPath: "/var/log/pods/1.log"},
			Info:   map[string]string{"info": `{"runtimeSpec":{"process":{"args":["etcd","--bad"]}}}`},
		}},
	}
}
