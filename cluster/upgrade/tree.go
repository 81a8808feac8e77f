package upgrade

import (
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubeboot/kubeboot/staticpod"
)

// tree is a document taken apart into the settings that can change on their
// own: fields, the entries of lists that have names, a component's flags, and an
// image's repository and tag. Nil is a setting that is absent.
type tree struct {
	shape shape
	// value is a leaf's.
	value    any
	keys     []string
	children map[string]*tree
}

type shape int

const (
	leaf shape = iota
	object
	list
	// flags has a leaf, of a flag's values, under each "--name".
	flags
)

const (
	repositoryKey = "image repository"
	tagKey        = "image tag"
)

func branch(s shape) *tree { return &tree{shape: s, children: map[string]*tree{}} }

func (t *tree) isBranch() bool { return t != nil && t.shape != leaf }

func (t *tree) child(key string) *tree {
	if t == nil {
		return nil
	}
	return t.children[key]
}

func (t *tree) set(key string, child *tree) {
	if child == nil {
		return
	}
	if t.children[key] == nil {
		t.keys = append(t.keys, key)
	}
	t.children[key] = child
}

// without returns a copy that lacks the setting at a path.
func (t *tree) without(path ...string) *tree {
	if len(path) == 0 {
		return nil
	}
	if !t.isBranch() {
		return t
	}
	rest := branch(t.shape)
	for _, key := range t.keys {
		child := t.children[key]
		if key == path[0] {
			child = child.without(path[1:]...)
		}
		rest.set(key, child)
	}
	return rest
}

// keysOf returns the keys of all the trees, in the order of the first to have each.
func keysOf(trees ...*tree) (keys []string) {
	for _, t := range slices.DeleteFunc(trees, func(t *tree) bool { return t == nil }) {
		for _, key := range t.keys {
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// equal disregards the order of keys.
func equal(a, b *tree) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.shape == b.shape && reflect.DeepEqual(a.value, b.value) && maps.EqualFunc(a.children, b.children, equal)
}

// treeOf takes apart a JSON value that lies under a key.
func treeOf(key string, value any) *tree {
	switch value := value.(type) {
	case nil:
		return nil
	case map[string]any:
		t := branch(object)
		for _, key := range slices.Sorted(maps.Keys(value)) {
			t.set(key, treeOf(key, value[key]))
		}
		return t
	case []any:
		nameKey := map[string]string{"containers": "name", "volumes": "name", "env": "name", "volumeMounts": "mountPath"}[key]
		t := branch(list)
		for _, entry := range value {
			fields, _ := entry.(map[string]any)
			name, named := fields[nameKey].(string)
			if !named || t.children[name] != nil {
				return &tree{value: value}
			}
			if key == "containers" {
				t.set(name, containerTree(name, fields))
			} else {
				t.set(name, treeOf(name, fields))
			}
		}
		if len(value) > 0 {
			return t
		}
	}
	return &tree{value: value}
}

func containerTree(name string, fields map[string]any) *tree {
	fields = maps.Clone(fields)
	if image, has := fields["image"].(string); has {
		delete(fields, "image")
		fields[repositoryKey], fields[tagKey] = splitImage(image)
	}
	var container corev1.Container
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &container) // one that is no container has no command
	if !slices.Contains(staticpod.Components(), staticpod.Component(name)) || !runsPlainly(container) {
		return treeOf(name, fields)
	}
	delete(fields, "args")
	fields["command"] = container.Command[0]
	t, args := treeOf(name, fields), branch(flags)
	all := staticpod.ArgsOf(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}})
	for _, arg := range all {
		args.set("--"+strings.ReplaceAll(arg.Name, "_", "-"), &tree{value: all.All(arg.Name)})
	}
	t.set("flags", args)
	return t
}

// runsPlainly reports whether a container runs the program of its name, with no wrapper.
func runsPlainly(container corev1.Container) bool {
	return len(container.Command) > 0 && path.Base(container.Command[0]) == container.Name
}

// splitImage cuts a reference before its tag. The rest is ":tag", "@digest", both or nothing.
func splitImage(image string) (repository, rest string) {
	name, _, _ := strings.Cut(image, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		name = name[:colon]
	}
	return name, image[len(name):]
}

func tagOf(image string) string {
	_, rest := splitImage(image)
	tag, _, _ := strings.Cut(strings.TrimPrefix(rest, ":"), "@")
	return tag
}

func withTag(image, tag string) string {
	repository, _ := splitImage(image)
	return repository + ":" + tag
}

// json is the reverse of treeOf.
func (t *tree) json() any {
	switch t.shape {
	case leaf:
		return t.value
	case list:
		var entries []any
		for _, key := range t.keys {
			entries = append(entries, t.children[key].json())
		}
		return entries
	case flags:
		var words []any
		for _, key := range t.keys {
			for _, value := range t.children[key].value.([]string) {
				words = append(words, key+"="+value)
			}
		}
		return words
	}
	fields := map[string]any{}
	for key, child := range t.children {
		fields[key] = child.json()
	}
	if repository, has := fields[repositoryKey].(string); has {
		tag, _ := fields[tagKey].(string)
		fields["image"] = repository + tag
		delete(fields, repositoryKey)
		delete(fields, tagKey)
	}
	if args := t.children["flags"]; args != nil && args.shape == flags {
		fields["command"] = append([]any{fields["command"]}, fields["flags"].([]any)...)
		delete(fields, "flags")
	}
	return fields
}

// treeOfObject takes apart an API type, given by pointer.
func treeOfObject(object any) *tree {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object) // API types always convert
	return treeOf("", fields)
}

func objectOf[T any](t *tree) (*T, error) {
	object := new(T)
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(t.json().(map[string]any), object)
}
