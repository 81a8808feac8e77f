package staticpod

import (
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/store"
)

// SetFlags gives flags of a component's manifest new values, whoever wrote it,
// and keeps the rest of the pod. A flag that is given several times gets all of
// its values, in order. If anything changes, the kubelet restarts the component.
func SetFlags(ctx context.Context, manifests store.Store, c Component, flags ...Arg) (store.Changes, error) {
	if err := Args(flags).Validate(); err != nil {
		return nil, err
	}
	data, err := manifests.Read(ctx, c.FileName())
	if err != nil {
		return nil, err
	}
	what := "manifest " + store.Locate(manifests, c.FileName())
	pod, unknown, err := unmarshal(data)
	if err != nil {
		return nil, invalid(what, "%w", err)
	}
	have := ArgsOf(pod)
	if !slices.ContainsFunc(flags, func(a Arg) bool { return !slices.Equal(have.All(a.Name), Args(flags).All(a.Name)) }) {
		return store.Changes{{Name: c.FileName(), Action: store.Unchanged}}, nil
	}
	if len(unknown) > 0 {
		return nil, invalid(what, "writing it would lose the %w: edit it by hand", unknown[0])
	}
	container := mainContainer(pod)
	container.Command, container.Args = withoutFlags(container.Command, flags), withoutFlags(container.Args, flags)
	words := &container.Args
	if len(container.Args) == 0 && len(container.Command) > 0 {
		words = &container.Command
	}
	*words = append(*words, Args(flags).Strings()...)
	return Ensure(ctx, manifests, pod)
}

func withoutFlags(words []string, flags Args) (kept []string) {
	dropValue := false
	for _, word := range words {
		drop := dropValue
		if dropValue = false; strings.HasPrefix(word, "-") {
			name, _, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
			_, drop = flags.Get(name)
			dropValue = drop && !hasValue
		}
		if !drop {
			kept = append(kept, word)
		}
	}
	return kept
}

// PathOnNode returns where the node keeps a path in a pod, or "" if no volume
// of the node holds it.
func PathOnNode(pod *corev1.Pod, inside string) (found string) {
	if inside == "" {
		return ""
	}
	hostPaths := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			hostPaths[volume.Name] = volume.HostPath.Path
		}
	}
	longest := -1
	for _, container := range pod.Spec.Containers {
		for _, mount := range container.VolumeMounts {
			rest, within := strings.CutPrefix(path.Clean(inside)+"/", path.Clean(mount.MountPath)+"/")
			if host := hostPaths[mount.Name]; within && host != "" && len(mount.MountPath) > longest {
				found, longest = path.Join(host, mount.SubPath, rest), len(mount.MountPath)
			}
		}
	}
	return found
}
