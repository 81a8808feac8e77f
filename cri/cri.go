// Package cri talks to a node's container runtime, such as containerd,
// CRI-O or cri-dockerd, over the Container Runtime Interface.
//
// [Runtime] is the little of that interface that an installer needs: whether
// the runtime is ready and how it is set up, its images, and its pods with the
// fate of each container. [Connect] gives the real one, [Detect] finds its
// socket, and [NewDryRun] wraps one so that nothing on the node changes.
package cri

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// The cgroup drivers, spelled as the kubelet spells them.
const (
	CgroupSystemd = "systemd"
	CgroupFS      = "cgroupfs"
)

// ErrUnavailable is matched by errors that mean that the runtime did not answer.
var ErrUnavailable = errors.New("the container runtime does not answer")

// Runtime is a container runtime. Implementations must be safe for concurrent use.
type Runtime interface {
	// Status says whether the runtime is ready and how it is set up.
	Status(ctx context.Context) (Status, error)
	// HasImage reports whether an image is on the node.
	HasImage(ctx context.Context, image string) (bool, error)
	// PullImage fetches an image, even one that is on the node.
	PullImage(ctx context.Context, image string) error
	// Pods lists the pods of a namespace, or of all if it is empty, oldest first.
	Pods(ctx context.Context, namespace string) ([]Pod, error)
	// StopPod stops a pod, and kills its containers with no grace. An absent
	// pod is no error.
	StopPod(ctx context.Context, id string) error
	// RemovePod deletes a pod and its containers. An absent pod is no error.
	RemovePod(ctx context.Context, id string) error
	// StopContainer asks a container to end, and kills it after grace, which
	// is rounded up to seconds. An absent container is no error.
	StopContainer(ctx context.Context, id string, grace time.Duration) error
	// RemoveContainer deletes a container. An absent one is no error.
	RemoveContainer(ctx context.Context, id string) error
}

// Status describes a runtime. What the runtime does not reveal is empty.
type Status struct {
	Name    string
	Version string
	// Ready is whether it can run containers, and Reason is why not. The pod
	// network has no bearing on it: that comes later, with a network add-on.
	Ready  bool
	Reason string
	// CgroupDriver is [CgroupSystemd] or [CgroupFS].
	CgroupDriver string
	// TellsKubelet is whether the runtime has the RuntimeConfig call. The
	// kubelet then uses the runtime's cgroup driver and disregards its own.
	TellsKubelet bool
	// SandboxImage is the pause image that the runtime starts each pod with.
	// containerd 2 does not reveal it.
	SandboxImage string
}

// Conflicts reports whether a kubelet set to the given cgroup driver would
// disagree with the runtime. An unknown driver on either side does not.
func (s Status) Conflicts(kubeletDriver string) bool {
	return !s.TellsKubelet && s.CgroupDriver != "" && kubeletDriver != "" && s.CgroupDriver != kubeletDriver
}

// Pod is one sandbox. A pod whose sandbox was made again shows once for each,
// with the same UID and a higher Attempt.
type Pod struct {
	ID        string
	Name      string
	Namespace string
	UID       string
	Attempt   int
	Ready     bool
	Created   time.Time
	// Annotations are those of the pod when the sandbox was made.
	Annotations map[string]string
	// Containers are oldest first, and include exited ones that the kubelet keeps.
	Containers []Container
}

// State is where a container is in its life.
type State string

// The states of a container.
const (
	Created State = "created"
	Running State = "running"
	Exited  State = "exited"
	Unknown State = "unknown"
)

// Container is one run of a pod's container.
type Container struct {
	ID    string
	Name  string
	State State
	// Attempt counts the runs before this one.
	Attempt int
	// Command is the program and its arguments, or nil if the runtime does not say.
	Command  []string
	Created  time.Time
	Finished time.Time
	ExitCode int
	// Reason and Message are the runtime's account of an exit, such as "OOMKilled".
	Reason  string
	Message string
	// LogPath is the file on the node that holds the container's output. With
	// cri-dockerd it is a link to Docker's JSON log, if Docker keeps one.
	LogPath string
}

// parallelCalls bounds the calls that one operation has in flight.
const parallelCalls = 8

// RemoveAll stops and removes every pod, several at a time. It goes on after a
// failure, and returns how many it removed with all the errors. Stop the
// kubelet first, or it starts them again.
func RemoveAll(ctx context.Context, runtime Runtime) (int, error) {
	pods, err := runtime.Pods(ctx, "")
	if err != nil {
		return 0, err
	}
	errs := make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for i, pod := range pods {
		group.Go(func() error {
			// Removal kills what stopping could not, so it is tried either way.
			stopErr := runtime.StopPod(ctx, pod.ID)
			if err := runtime.RemovePod(ctx, pod.ID); err != nil {
				errs[i] = fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, errors.Join(stopErr, err))
			}
			return nil
		})
	}
	_ = group.Wait()
	removed := 0
	for _, err := range errs {
		if err == nil {
			removed++
		}
	}
	return removed, errors.Join(errs...)
}
