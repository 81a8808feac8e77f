package dryrun

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/store"
)

// diff returns the hunks between two contents that differ, with secrets hidden.
func diff(before, after []byte, redact func(*redactor, []byte) string) string {
	r := &redactor{}
	old := redact(r, before)
	r.markChanges = len(before) > 0
	if _, hunks, found := strings.Cut(udiff.Unified("", "", old, redact(r, after)), "@@"); found {
		return "@@" + hunks
	}
	if bytes.Equal(before, after) {
		return ""
	}
	return "(only hidden values or the spelling differ)\n"
}

func (s *server) changes() []ObjectChange {
	s.mu.Lock()
	records := slices.Collect(maps.Values(s.records))
	s.mu.Unlock()
	var changes []ObjectChange
	for _, r := range records {
		before, after := manifest(r.before), manifest(r.now)
		o, action := r.now, store.Updated
		switch {
		case bytes.Equal(before, after):
			continue
		case r.before == nil:
			action = store.Created
		case r.now == nil:
			o, action = r.before, store.Deleted
		}
		changes = append(changes, ObjectChange{o.GetAPIVersion(), o.GetKind(), o.GetNamespace(), o.GetName(), action, diff(before, after, (*redactor).manifest)})
	}
	return changes
}

// manifest returns an object's YAML without the server's bookkeeping.
func manifest(o *object) []byte {
	if o == nil {
		return nil
	}
	o = o.DeepCopy()
	for _, name := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"} {
		unstructured.RemoveNestedField(o.Object, "metadata", name)
	}
	dropNulls(o.Object)
	if status, _ := o.Object["status"].(map[string]any); len(status) == 0 {
		delete(o.Object, "status")
	}
	data, _ := yaml.Marshal(o.Object) // it came from JSON
	return data
}

// dropNulls removes what one version of the API types writes as null and
// another leaves out.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, child any) bool {
			dropNulls(child)
			return child == nil
		})
	case []any:
		for _, child := range value {
			dropNulls(child)
		}
	}
}
