package dryrun

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/aymanbagabas/go-udiff/lcs"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/store"
)

// diff returns the hunks between two contents that differ, with secrets hidden.
func diff(before, after []byte, redact func(*redactor, []byte) string) string {
	r := &redactor{}
	old := redact(r, before)
	r.markChanges = len(before) > 0
	unified, _ := udiff.ToUnified("", "", old, lineEdits(old, redact(r, after)), udiff.DefaultContextLines) // the edits are in order
	if _, hunks, found := strings.Cut(unified, "@@"); found {
		return "@@" + hunks
	}
	if bytes.Equal(before, after) {
		return ""
	}
	return "(only hidden values or the spelling differ)\n"
}

// lineEdits compares whole lines, by giving each distinct one a number. udiff
// compares characters, and so takes neighbours that are the same into a change.
func lineEdits(before, after string) (edits []udiff.Edit) {
	numbers := map[string]rune{}
	number := func(text string) (lines []rune, offsets []int) {
		offsets = []int{0}
		for line := range strings.Lines(text) {
			if _, seen := numbers[line]; !seen {
				numbers[line] = rune(len(numbers))
			}
			lines, offsets = append(lines, numbers[line]), append(offsets, offsets[len(lines)]+len(line))
		}
		return lines, offsets
	}
	old, oldAt := number(before)
	now, nowAt := number(after)
	for _, d := range lcs.DiffRunes(old, now) {
		edits = append(edits, udiff.Edit{Start: oldAt[d.Start], End: oldAt[d.End], New: after[nowAt[d.ReplStart]:nowAt[d.ReplEnd]]})
	}
	return edits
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
