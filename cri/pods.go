package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pods implements [Runtime].
func (c *Client) Pods(ctx context.Context, namespace string) ([]Pod, error) {
	query, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	sandboxes, err := c.runtime.ListPodSandbox(query, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, c.explain(ctx, "list pods", err)
	}
	listed, err := c.runtime.ListContainers(query, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, c.explain(ctx, "list containers", err)
	}
	containers := map[string][]Container{}
	for _, item := range listed.GetContainers() {
		containers[item.GetPodSandboxId()] = append(containers[item.GetPodSandboxId()], Container{
			ID: item.GetId(), Name: item.GetMetadata().GetName(), Attempt: int(item.GetMetadata().GetAttempt()),
			State: Unknown, Created: timeOf(item.GetCreatedAt()),
		})
	}
	var pods []Pod
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, sandbox := range sandboxes.GetItems() {
		meta := sandbox.GetMetadata()
		if namespace != "" && meta.GetNamespace() != namespace {
			continue
		}
		own := containers[sandbox.GetId()]
		slices.SortStableFunc(own, func(a, b Container) int { return a.Created.Compare(b.Created) })
		for i := range own {
			group.Go(func() error { return c.describe(query, &own[i]) })
		}
		pods = append(pods, Pod{
			ID: sandbox.GetId(), Name: meta.GetName(), Namespace: meta.GetNamespace(), UID: meta.GetUid(), Attempt: int(meta.GetAttempt()),
			Ready: sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY, Created: timeOf(sandbox.GetCreatedAt()), Containers: own,
			Annotations: sandbox.GetAnnotations(),
		})
	}
	if err := group.Wait(); err != nil {
		return nil, c.explain(ctx, "read a container's status", err)
	}
	slices.SortStableFunc(pods, func(a, b Pod) int { return a.Created.Compare(b.Created) })
	return pods, nil
}

// describe adds what only a container's status holds. One that was removed
// since it was listed stays [Unknown].
func (c *Client) describe(ctx context.Context, container *Container) error {
	reply, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID, Verbose: true})
	if unlessGone(err, container.ID) != nil {
		// The verbose part fails for a container that is half made or half removed.
		reply, err = c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID})
	}
	if err != nil {
		return unlessGone(err, container.ID)
	}
	state := reply.GetStatus()
	container.State = cmp.Or(map[runtimeapi.ContainerState]State{
		runtimeapi.ContainerState_CONTAINER_CREATED: Created,
		runtimeapi.ContainerState_CONTAINER_RUNNING: Running,
		runtimeapi.ContainerState_CONTAINER_EXITED:  Exited,
	}[state.GetState()], Unknown)
	container.Finished, container.ExitCode = timeOf(state.GetFinishedAt()), int(state.GetExitCode())
	container.Reason, container.Message, container.LogPath = state.GetReason(), state.GetMessage(), state.GetLogPath()

	// containerd and CRI-O both put the OCI specification here. cri-dockerd does not.
	var info struct {
		RuntimeSpec struct{ Process struct{ Args []string } }
	}
	if json.Unmarshal([]byte(reply.GetInfo()["info"]), &info) == nil {
		container.Command = info.RuntimeSpec.Process.Args
	}
	return nil
}

func timeOf(nanoseconds int64) time.Time {
	if nanoseconds <= 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}
