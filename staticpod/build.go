package staticpod

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/endpoint"
)

// Build returns the pods of the given components, in that order. With none
// given it returns all that the node runs: four, or three with external etcd.
func Build(opts Options, components ...Component) ([]*corev1.Pod, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if len(components) == 0 {
		components = slices.DeleteFunc(Components(), func(c Component) bool { return c == Etcd && opts.Etcd.External != nil })
	}
	if err := checkTargets(opts.Patches); err != nil {
		return nil, err
	}
	pods := make([]*corev1.Pod, len(components))
	var problems []error
	for i, c := range components {
		if pods[i], err = opts.build(c); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", c, err))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return pods, nil
}

func (o Options) build(c Component) (*corev1.Pod, error) {
	args, err := o.flags(c)
	if err != nil {
		return nil, err
	}
	listener, listenerErr := o.listenerOf(c, args)
	annotations, annotationsErr := o.annotations(c, args, listener)
	volumes, volumesErr := o.volumes(c, args)
	env := mergeEnv(o.of(c).Env)
	if c != Etcd {
		env = mergeEnv(slices.Concat(o.ProxyEnv, env))
	}
	if err := errors.Join(listenerErr, annotationsErr, volumesErr, checkEnv(env)); err != nil {
		return nil, err
	}

	container := corev1.Container{
		Name:            string(c),
		Image:           o.Image(c),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         append([]string{string(c)}, args.Strings()...),
		Env:             env,
		Resources:       corev1.ResourceRequirements{Requests: requests(c)},
	}
	o.addProbes(&container, c, listener)
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        string(c),
			Namespace:   metav1.NamespaceSystem,
			Labels:      map[string]string{ComponentLabel: string(c), TierLabel: Tier},
			Annotations: annotations,
		},
		Spec: corev1.PodSpec{
			HostNetwork:       true,
			PriorityClassName: "system-node-critical",
			// No admission controller looks the class up for a static pod.
			Priority:        new(int32(2000001000)),
			SecurityContext: &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		},
	}
	for _, v := range volumes {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: v.Name, MountPath: v.mountPath(), ReadOnly: v.ReadOnly})
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: v.HostPath, Type: new(v.Type)}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: v.Name, VolumeSource: source})
	}
	slices.SortFunc(pod.Spec.Volumes, func(a, b corev1.Volume) int { return cmp.Compare(a.Name, b.Name) })
	pod.Spec.Containers = []corev1.Container{container}

	if pod, err = patchPod(pod, o.Patches); err != nil {
		return nil, err
	}
	return pod, checkPod(pod, c)
}

func requests(c Component) corev1.ResourceList {
	cpu := cmp.Or(map[Component]string{APIServer: "250m", ControllerManager: "200m"}[c], "100m")
	list := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
	if c == Etcd {
		list[corev1.ResourceMemory] = resource.MustParse("100Mi")
	}
	return list
}

func (o Options) annotations(c Component, args Args, l listener) (map[string]string, error) {
	switch c {
	case Etcd:
		urls, _ := args.Get("advertise-client-urls")
		return map[string]string{EtcdClientURLsAnnotation: urls}, nil
	case APIServer:
		addr, err := addressFlag(args, "advertise-address")
		return map[string]string{APIServerEndpointAnnotation: endpoint.FromAddr(cmp.Or(addr, o.Address), l.port).String()}, err
	}
	return nil, nil
}

// mergeEnv sorts copies of the variables by name, and keeps the last of each.
func mergeEnv(env []corev1.EnvVar) []corev1.EnvVar {
	last := map[string]*corev1.EnvVar{}
	for i := range env {
		last[env[i].Name] = &env[i]
	}
	var merged []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(last)) {
		variable := last[name].DeepCopy()
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			from.FieldRef.APIVersion = cmp.Or(from.FieldRef.APIVersion, "v1") // kubeadm writes the default out
		}
		merged = append(merged, *variable)
	}
	return merged
}

func checkEnv(env []corev1.EnvVar) error {
	var problems []error
	for _, v := range env {
		name, _, _ := strings.Cut(v.Name, "=")
		what := fmt.Sprintf("environment variable %.80q", name)
		switch {
		case len(validation.IsRelaxedEnvVarName(v.Name)) > 0:
			problems = append(problems, invalid(what, `a name is printable ASCII with no "="`))
		case !isText(v.Value):
			problems = append(problems, invalid(what, "its value holds a NUL byte or is not UTF-8"))
		case v.ValueFrom != nil && (v.ValueFrom.SecretKeyRef != nil || v.ValueFrom.ConfigMapKeyRef != nil):
			problems = append(problems, invalid(what, "a static pod cannot read a Secret or a ConfigMap; give the value itself"))
		}
	}
	return errors.Join(problems...)
}

func patchPod(pod *corev1.Pod, patches []Patch) (*corev1.Pod, error) {
	target := Target(pod.Name)
	if !slices.ContainsFunc(patches, func(p Patch) bool { return p.Target == target }) {
		return pod, nil
	}
	document, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	if document, err = ApplyPatches(patches, target, document, pod); err != nil {
		return nil, err
	}
	patched := &corev1.Pod{}
	return patched, json.Unmarshal(document, patched)
}

// checkPod finds the slips for which the kubelet would drop the manifest with
// no more than a line in its log.
func checkPod(pod *corev1.Pod, c Component) error {
	if pod.APIVersion != "v1" || pod.Kind != "Pod" || pod.Name != string(c) || pod.Namespace != metav1.NamespaceSystem {
		return invalid("patch", "it may not change the pod's apiVersion, kind, name or namespace")
	}
	if !slices.ContainsFunc(pod.Spec.Containers, func(container corev1.Container) bool { return container.Name == string(c) }) {
		return invalid("patch", "it leaves no container called %s", c)
	}
	var problems []error
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		what := fmt.Sprintf("container %.80q", container.Name)
		if container.Image == "" {
			problems = append(problems, invalid(what, "it has no image; to change the component, a patch must name the container %s", c))
		} else if strings.ContainsFunc(container.Image, unicode.IsSpace) || strings.Contains(container.Image, "://") {
			problems = append(problems, invalid(what, "its image must be a reference such as example.com/name:tag, with no scheme or spaces"))
		}
		for _, mount := range container.VolumeMounts {
			if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
				problems = append(problems, invalid(what, "it mounts volume %.80q, which the pod lacks", mount.Name))
			}
		}
		problems = append(problems, checkEnv(container.Env))
	}
	return errors.Join(problems...)
}
