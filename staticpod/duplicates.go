package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/store"
)

// Duplicate is a pod that several files define, most often because a backup
// was left in the manifests folder. The kubelet runs one of them, and does not
// say which. It is also the error with which [Ensure] refuses.
type Duplicate struct {
	Namespace, Name string
	// Files are the sorted names in the folder.
	Files []string
	// Dir is the folder, as its store describes it.
	Dir string
}

func (d Duplicate) Error() string {
	return fmt.Sprintf("pod %s/%s is defined by %s in %s; the kubelet reads every file there that does not start with a dot, so keep one and move the rest out",
		d.Namespace, d.Name, strings.Join(d.Files, " and "), d.Dir)
}

// Duplicates returns the pods that more than one file in the folder defines.
func Duplicates(ctx context.Context, manifests store.Store) ([]Duplicate, error) {
	defined, err := definitions(ctx, manifests)
	var duplicates []Duplicate
	for key, files := range defined {
		if len(files) > 1 {
			duplicates = append(duplicates, newDuplicate(manifests, key, files))
		}
	}
	slices.SortFunc(duplicates, func(a, b Duplicate) int { return slices.Compare(a.Files, b.Files) })
	return duplicates, err
}

type podKey struct{ namespace, name string }

func namespaceOf(namespace string) string { return cmp.Or(namespace, metav1.NamespaceDefault) }

func newDuplicate(manifests store.Store, key podKey, files []string) Duplicate {
	dir := store.Locate(manifests, ".")
	if dir == "." {
		dir = "the manifests folder"
	}
	return Duplicate{key.namespace, key.name, files, dir}
}

// definitions returns the files that define each pod, as the kubelet sees them:
// whatever the extension, and with a reader that forgives doubled keys.
func definitions(ctx context.Context, manifests store.Store) (map[podKey][]string, error) {
	names, err := manifests.List(ctx, ".")
	if err != nil {
		return nil, fmt.Errorf("list manifests: %w", err)
	}
	defined := map[podKey][]string{}
	for _, name := range names {
		if strings.HasPrefix(name, ".") || strings.HasSuffix(name, "/") {
			continue
		}
		data, err := manifests.Read(ctx, name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, text.ErrTooLarge) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("look for pods that are defined twice: %w", err)
		}
		var pod metav1.PartialObjectMetadata
		if data, err := text.Decode(data); err == nil && yaml.Unmarshal(data, &pod) == nil && pod.Kind == "Pod" && pod.Name != "" {
			key := podKey{namespaceOf(pod.Namespace), pod.Name}
			defined[key] = append(defined[key], name)
		}
	}
	return defined, nil
}
