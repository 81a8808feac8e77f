package staticpod

import corev1 "k8s.io/api/core/v1"

// Container returns a component's container as [Build] makes it, patches
// included, for a pod of your own. Its mounts name the static pod's volumes and
// its probes expect the node's network; package selfhosted has one that needs
// neither.
func Container(opts Options, c Component) (corev1.Container, error) {
	pods, err := Build(opts, c)
	if err != nil {
		return corev1.Container{}, err
	}
	return *mainContainer(pods[0]), nil
}

// Patched returns a component's pod with those of the patches that are for it.
// [Build] ends with this; call it yourself to change a pod before its patches.
func Patched(pod *corev1.Pod, patches []Patch) (*corev1.Pod, error) {
	if err := checkTargets(patches); err != nil {
		return nil, err
	}
	return patchPod(pod, patches)
}
