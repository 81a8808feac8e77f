package cri

import (
	"context"
	"math"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StopPod implements [Runtime].
func (c *Client) StopPod(ctx context.Context, id string) error {
	change, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	c.killContainers(change, id)
	_, err := c.runtime.StopPodSandbox(change, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	return c.explain(ctx, "stop sandbox "+id, unlessGone(err, id))
}

// RemovePod implements [Runtime].
func (c *Client) RemovePod(ctx context.Context, id string) error {
	change, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	c.killContainers(change, id)
	_, err := c.runtime.RemovePodSandbox(change, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return c.explain(ctx, "remove sandbox "+id, unlessGone(err, id))
}

// StopContainer implements [Runtime].
func (c *Client) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	change, cancel := context.WithTimeout(ctx, changeTimeout+grace)
	defer cancel()
	_, err := c.runtime.StopContainer(change, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(math.Ceil(grace.Seconds()))})
	return c.explain(ctx, "stop container "+id, unlessGone(err, id))
}

// RemoveContainer implements [Runtime].
func (c *Client) RemoveContainer(ctx context.Context, id string) error {
	change, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	c.kill(change, id)
	_, err := c.runtime.RemoveContainer(change, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return c.explain(ctx, "remove container "+id, unlessGone(err, id))
}

// kill ends a container with no grace, ahead of a call that should do so itself.
// Only containerd does: CRI-O takes that call's deadline as the grace period, and
// cri-dockerd stops a sandbox and leaves its containers running. A failure is
// left for that call to report.
func (c *Client) kill(ctx context.Context, id string) {
	_, _ = c.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id})
}

// killContainers kills whatever has not exited in a sandbox.
func (c *Client) killContainers(ctx context.Context, sandbox string) {
	listed, _ := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: sandbox}})
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, item := range listed.GetContainers() {
		// An empty ID filters nothing out.
		if item.GetPodSandboxId() == sandbox && item.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
			group.Go(func() error { c.kill(ctx, item.GetId()); return nil })
		}
	}
	_ = group.Wait()
}

// unlessGone drops an error that says only that id does not exist. cri-dockerd
// passes on Docker's words for that with no code.
func unlessGone(err error, id string) error {
	reply := status.Convert(err)
	if reply.Code() == codes.NotFound || reply.Code() == codes.Unknown && strings.HasSuffix(reply.Message(), "No such container: "+id) {
		return nil
	}
	return err
}
