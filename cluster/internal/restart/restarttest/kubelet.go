// Package restarttest stands in for a node's kubelet and container runtime, in
// tests of flows that restart static pods.
package restarttest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// inTheWay is how long a kubelet leaves a pod that found another of its name running.
const inTheWay = 10 * time.Second

// Kubelet is a [cri.Runtime] whose pods follow a node's manifests, whenever
// they are listed. It answers no probes: leave them out of the manifests, or
// answer them through the host's dialer.
type Kubelet struct {
	// Files is the node's root folder.
	Files store.Store
	// Start, if set, is called for each new container. An error is its last words.
	Start func(pod *corev1.Pod) error

	mu      sync.Mutex
	pods    []cri.Pod
	blocked map[string]time.Time
	runs    map[string]int
	made    int
	events  []string
}

var _ cri.Runtime = (*Kubelet)(nil)

// Events returns, and forgets, what has happened: "start etcd", "stop etcd".
func (k *Kubelet) Events() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	events := k.events
	k.events = nil
	return events
}

// Status implements [cri.Runtime].
func (*Kubelet) Status(context.Context) (cri.Status, error) { return cri.Status{Ready: true}, nil }

// HasImage implements [cri.Runtime]. Every image is there.
func (*Kubelet) HasImage(context.Context, string) (bool, error) { return true, nil }

// PullImage implements [cri.Runtime].
func (*Kubelet) PullImage(ctx context.Context, _ string) error { return ctx.Err() }

// Pods implements [cri.Runtime].
func (k *Kubelet) Pods(ctx context.Context, _ string) ([]cri.Pod, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, component := range staticpod.Components() {
		if pod, err := staticpod.Read(ctx, store.Sub(k.Files, staticpod.DefaultManifestsDir), component); err == nil {
			k.sync(pod)
		}
	}
	pods := slices.Clone(k.pods)
	for i := range pods {
		pods[i].Containers = slices.Clone(pods[i].Containers)
	}
	return pods, ctx.Err()
}

func (k *Kubelet) sync(pod *corev1.Pod) {
	if k.runs == nil {
		k.blocked, k.runs = map[string]time.Time{}, map[string]int{}
	}
	name, uid := pod.Name+"-node", fmt.Sprintf("%x", sha256.Sum256([]byte(pod.String())))
	for i, other := range k.pods {
		if other.Name == name && other.Ready && other.UID != uid {
			k.stopPod(&k.pods[i])
			k.blocked[uid] = time.Now().Add(inTheWay)
		}
	}
	if time.Now().Before(k.blocked[uid]) {
		return
	}
	i := slices.IndexFunc(k.pods, func(p cri.Pod) bool { return p.UID == uid && p.Ready })
	if i < 0 {
		i, k.pods = len(k.pods), append(k.pods, cri.Pod{
			ID: k.newID(), Name: name, Namespace: metav1.NamespaceSystem, UID: uid, Ready: true, Created: time.Now(), Annotations: pod.Annotations,
		})
	}
	// After an exit that is left to be seen, it backs off for good.
	if len(k.pods[i].Containers) > 0 {
		return
	}
	run := cri.Container{ID: k.newID(), Name: pod.Name, State: cri.Running, Created: time.Now(), Attempt: k.runs[uid]}
	k.runs[uid]++
	k.events = append(k.events, "start "+pod.Name)
	if k.Start != nil {
		if err := k.Start(pod); err != nil {
			run.State, run.ExitCode, run.Message, run.Finished = cri.Exited, 1, err.Error(), time.Now()
		}
	}
	k.pods[i].Containers = []cri.Container{run}
}

func (k *Kubelet) newID() string {
	k.made++
	return fmt.Sprint("id", k.made)
}

func (k *Kubelet) stopPod(pod *cri.Pod) {
	pod.Ready = false
	for i := range pod.Containers {
		k.stop(&pod.Containers[i])
	}
}

func (k *Kubelet) stop(run *cri.Container) {
	if run.State == cri.Running {
		run.State, run.Finished = cri.Exited, time.Now()
		k.events = append(k.events, "stop "+run.Name)
	}
}

func (k *Kubelet) eachPod(ctx context.Context, change func(*cri.Pod)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i := range k.pods {
		change(&k.pods[i])
	}
	return ctx.Err()
}

// StopPod implements [cri.Runtime].
func (k *Kubelet) StopPod(ctx context.Context, id string) error {
	return k.eachPod(ctx, func(pod *cri.Pod) {
		if pod.ID == id {
			k.stopPod(pod)
		}
	})
}

// RemovePod implements [cri.Runtime].
func (k *Kubelet) RemovePod(ctx context.Context, id string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods = slices.DeleteFunc(k.pods, func(pod cri.Pod) bool { return pod.ID == id })
	return ctx.Err()
}

// StopContainer implements [cri.Runtime].
func (k *Kubelet) StopContainer(ctx context.Context, id string, _ time.Duration) error {
	return k.eachPod(ctx, func(pod *cri.Pod) {
		if len(pod.Containers) > 0 && pod.Containers[0].ID == id {
			k.stop(&pod.Containers[0])
		}
	})
}

// RemoveContainer implements [cri.Runtime].
func (k *Kubelet) RemoveContainer(ctx context.Context, id string) error {
	return k.eachPod(ctx, func(pod *cri.Pod) {
		pod.Containers = slices.DeleteFunc(pod.Containers, func(run cri.Container) bool { return run.ID == id })
	})
}
