package staticpod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/store"
)

// JSON holds these characters as they are, but YAML refuses or folds them.
var needsEscape = regexp.MustCompile(`[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]`)

// Marshal returns a pod's manifest. Equal pods give equal bytes, whichever
// version of the Kubernetes libraries is linked.
func Marshal(pod *corev1.Pod) ([]byte, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return nil, err
	}
	fields["apiVersion"], fields["kind"] = "v1", "Pod"
	unstructured.RemoveNestedField(fields, "metadata", "creationTimestamp")
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(needsEscape.ReplaceAllFunc(data, func(char []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, []rune(string(char))[0])
	}))
}

// Read returns the pod in a component's manifest. If there is no manifest, the
// error matches [fs.ErrNotExist]. Like the kubelet, Read passes over fields that
// it does not know.
func Read(ctx context.Context, manifests store.Store, c Component) (*corev1.Pod, error) {
	data, err := manifests.Read(ctx, c.FileName())
	if err != nil {
		return nil, err
	}
	pod, _, err := unmarshal(data)
	if err != nil {
		return nil, invalid("manifest "+store.Locate(manifests, c.FileName()), "%w", err)
	}
	return pod, nil
}

func unmarshal(data []byte) (pod *corev1.Pod, unknown []error, err error) {
	document, err := yamldoc.One(data)
	if err != nil {
		return nil, nil, err
	}
	pod = &corev1.Pod{}
	if unknown, err = yamldoc.DecodeKnown(document, pod); err != nil {
		return nil, nil, err
	}
	if pod.Kind != "Pod" || len(pod.Spec.Containers) == 0 {
		return nil, nil, errors.New("it holds no Pod with a container")
	}
	return pod, unknown, nil
}

// Ensure writes each pod to NAME.yaml in the manifests folder, whole or not at
// all. A file that already holds the same pod is left as it is, however it is
// laid out.
//
// If another file in the folder defines one of the pods, the kubelet might run
// that instead. Ensure then writes nothing, and returns a [Duplicate].
func Ensure(ctx context.Context, manifests store.Store, pods ...*corev1.Pod) (store.Changes, error) {
	defined, err := definitions(ctx, manifests)
	if err != nil {
		return nil, err
	}
	var problems []error
	for i, pod := range pods {
		sameName := func(other *corev1.Pod) bool { return other.Name == pod.Name }
		if len(validation.IsDNS1123Subdomain(pod.Name)) > 0 || slices.ContainsFunc(pods[:i], sameName) {
			return nil, invalid(fmt.Sprintf("pod %.80q", pod.Name), "each pod needs a valid name of its own")
		}
		key := podKey{namespaceOf(pod.Namespace), pod.Name}
		files := append(defined[key], Component(pod.Name).FileName())
		slices.Sort(files)
		if files = slices.Compact(files); len(files) > 1 {
			problems = append(problems, newDuplicate(manifests, key, files))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	var changes store.Changes
	for _, pod := range pods {
		change, err := ensure(ctx, manifests, pod)
		if err != nil {
			return changes, fmt.Errorf("write the manifest of %s: %w", pod.Name, err)
		}
		changes = append(changes, change)
	}
	return changes, nil
}

func ensure(ctx context.Context, manifests store.Store, pod *corev1.Pod) (store.Change, error) {
	data, err := Marshal(pod)
	if err != nil {
		return store.Change{}, err
	}
	change := store.Change{Name: Component(pod.Name).FileName(), Action: store.Created}
	if old, err := manifests.Read(ctx, change.Name); err == nil {
		if change.Reason = difference(old, pod); change.Reason == "" {
			change.Action = store.Unchanged
			return change, nil
		}
		change.Action = store.Updated
	} else if !errors.Is(err, fs.ErrNotExist) {
		return store.Change{}, err
	}
	return change, manifests.Write(ctx, change.Name, data, store.Private)
}

// difference says how a manifest differs from a pod, quoting no flag's value,
// or returns "" if it holds that pod.
func difference(manifest []byte, want *corev1.Pod) string {
	have, unknown, err := unmarshal(manifest)
	switch {
	case err != nil:
		return "the file held no readable pod"
	case len(unknown) > 0:
		return "it had the " + unknown[0].Error()
	case have.APIVersion == "v1" && equality.Semantic.DeepEqual(&have.ObjectMeta, &want.ObjectMeta) &&
		equality.Semantic.DeepEqual(&have.Spec, &want.Spec):
		return ""
	}
	var parts []string
	if wanted := mainContainer(want); wanted != nil && mainContainer(have).Image != wanted.Image {
		parts = append(parts, "the image")
	}
	haveArgs, wantArgs := ArgsOf(have), ArgsOf(want)
	for _, arg := range slices.Concat(wantArgs, haveArgs) {
		if flag := "--" + arg.Name; !slices.Contains(parts, flag) && !slices.Equal(haveArgs.All(arg.Name), wantArgs.All(arg.Name)) {
			parts = append(parts, flag)
		}
	}
	if len(parts) == 0 {
		return "the pod differed"
	}
	return strings.Join(parts, ", ") + " differed"
}
