package cri

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// DryRun is a [Runtime] that reads from another and changes nothing in it.
// Its reads see its own earlier changes.
type DryRun struct {
	base Runtime

	mu                       sync.Mutex
	pulled, stopped, removed map[string]bool
	removedContainers        map[string]bool
}

var _ Runtime = (*DryRun)(nil)

// NewDryRun wraps a runtime.
func NewDryRun(base Runtime) *DryRun {
	return &DryRun{base: base, pulled: map[string]bool{}, stopped: map[string]bool{}, removed: map[string]bool{},
		removedContainers: map[string]bool{}}
}

// Pulled returns the sorted images that would have been pulled.
func (d *DryRun) Pulled() []string { return d.list(d.pulled) }

// Removed returns the sorted IDs of the pods that would have been removed.
func (d *DryRun) Removed() []string { return d.list(d.removed) }

// Status implements [Runtime].
func (d *DryRun) Status(ctx context.Context) (Status, error) { return d.base.Status(ctx) }

// HasImage implements [Runtime].
func (d *DryRun) HasImage(ctx context.Context, image string) (bool, error) {
	if d.has(d.pulled, image) {
		return true, ctx.Err()
	}
	return d.base.HasImage(ctx, image)
}

// PullImage implements [Runtime].
func (d *DryRun) PullImage(ctx context.Context, image string) error {
	return d.add(ctx, d.pulled, image)
}

// StopPod implements [Runtime].
func (d *DryRun) StopPod(ctx context.Context, id string) error { return d.add(ctx, d.stopped, id) }

// RemovePod implements [Runtime].
func (d *DryRun) RemovePod(ctx context.Context, id string) error { return d.add(ctx, d.removed, id) }

// StopContainer implements [Runtime].
func (d *DryRun) StopContainer(ctx context.Context, id string, _ time.Duration) error {
	return d.add(ctx, d.stopped, id)
}

// RemoveContainer implements [Runtime].
func (d *DryRun) RemoveContainer(ctx context.Context, id string) error {
	return d.add(ctx, d.removedContainers, id)
}

// Pods implements [Runtime].
func (d *DryRun) Pods(ctx context.Context, namespace string) ([]Pod, error) {
	all, err := d.base.Pods(ctx, namespace)
	var pods []Pod
	for _, pod := range all {
		stopped := d.has(d.stopped, pod.ID)
		pod.Ready = pod.Ready && !stopped
		pod.Containers = slices.DeleteFunc(slices.Clone(pod.Containers), func(c Container) bool { return d.has(d.removedContainers, c.ID) })
		for i, container := range pod.Containers {
			if stopped || d.has(d.stopped, container.ID) {
				pod.Containers[i].State = Exited
			}
		}
		if !d.has(d.removed, pod.ID) {
			pods = append(pods, pod)
		}
	}
	return pods, err
}

func (d *DryRun) add(ctx context.Context, set map[string]bool, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	set[key] = true
	return nil
}

func (d *DryRun) has(set map[string]bool, key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return set[key]
}

func (d *DryRun) list(set map[string]bool) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(set))
}
