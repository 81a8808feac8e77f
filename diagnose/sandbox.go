package diagnose

import (
	"context"
	"regexp"
	"slices"

	"github.com/kubeboot/kubeboot/cri"
)

var (
	// sandboxFailure is the kubelet's line for a sandbox that failed over an image.
	// A sandbox needs only one, so the runtime's own wording does not matter.
	sandboxFailure = regexp.MustCompile(`"(?:Failed to create sandbox for pod|CreatePodSandbox for pod failed)".*? image \\"([^"\\\s]+)\\"`)
	// loggedPod is the pod that a line is about, in klog's text and in JSON.
	loggedPod = regexp.MustCompile(` pod="[^"/]+/([^"]+)"|"pod":\{"name":"([^"]+)"`)
)

// sandboxImage returns the runtime's pause image. containerd 2 does not report
// it, so there it is the one that the kubelet is failing to get, or "".
func (l *look) sandboxImage(ctx context.Context) string {
	if l.status.SandboxImage != "" {
		return l.status.SandboxImage
	}
	image, failed := "", map[string]bool{}
	for _, line := range slices.Backward(l.kubeletLog()) {
		failure := sandboxFailure.FindStringSubmatch(line)
		if failure == nil {
			continue
		}
		if image != "" && image != failure[1] {
			break
		}
		image = failure[1]
		if pod := loggedPod.FindStringSubmatch(line); pod != nil {
			failed[pod[1]+pod[2]] = true
		}
	}
	if image == "" {
		return ""
	}
	// If one of those pods has started since, the runtime was given another image.
	pods, _ := l.Runtime.Pods(ctx, "")
	if slices.ContainsFunc(pods, func(pod cri.Pod) bool { return pod.Ready && failed[pod.Name] }) {
		return ""
	}
	return image
}
