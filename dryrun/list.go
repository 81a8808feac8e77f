package dryrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// outline is all that is decoded of a page, whose objects may be many and large.
type outline struct {
	Metadata struct{ Continue string }
	Items    []struct {
		Metadata struct{ Namespace, Name string }
	}
}

// pageStart names a page of a list, other than its first.
type pageStart struct {
	key
	labels, fields, token string
}

// place gives the order in which a server lists.
func (k key) place() string { return path.Join(k.namespace, k.name) }

// list returns the real server's page, with the writes that belong on it laid
// over it. With no real server it ignores limit, as a server may.
func (s *server) list(ctx context.Context, r request) (json.RawMessage, error) {
	start := pageStart{r.key, r.query.Get("labelSelector"), r.query.Get("fieldSelector"), r.query.Get("continue")}
	matches, err := matcher(metav1.ListOptions{LabelSelector: start.labels, FieldSelector: start.fields})
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	page := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"items":[]}`, r.resource.GroupVersion(), s.kinds[r.resource].Kind+"List")
	if s.upstream != nil {
		if page, err = s.upstream.list(ctx, start, r.query.Get("limit")); err != nil {
			return nil, err
		}
	}
	listed, next, err := r.keysOf(page)
	if err != nil {
		return nil, err
	}
	written := s.writtenOn(start, listed, next)
	if len(written) == 0 {
		return page, nil
	}
	return layOver(page, listed, written, matches)
}

// keysOf returns the objects of a page, and the token for the next.
func (k key) keysOf(page []byte) (listed []key, next string, _ error) {
	var o outline
	err := json.Unmarshal(page, &o)
	for _, item := range o.Items {
		listed = append(listed, key{k.resource, item.Metadata.Namespace, item.Metadata.Name})
	}
	return listed, o.Metadata.Continue, err
}

// writtenOn returns the written objects that lie between the end of the page
// before and the end of this one, so that each is on exactly one page. One that
// is listed and is to be left out is nil.
func (s *server) writtenOn(start pageStart, listed []key, next string) map[key]*object {
	s.mu.Lock()
	defer s.mu.Unlock()
	written, from := map[key]*object{}, s.pageEnds[start]
	to := from
	for _, k := range listed {
		to = max(to, k.place())
		if _, ok := s.records[k]; ok {
			written[k] = nil
		}
	}
	if start.token = next; next != "" {
		s.pageEnds[start] = to
	}
	for k, known := range s.records {
		if k.resource != start.resource || start.namespace != "" && start.namespace != k.namespace {
			continue
		}
		if place := k.place(); place > from && (next == "" || place <= to) {
			written[k] = known.now
		}
	}
	return written
}

func layOver(page []byte, listed []key, written map[key]*object, matches func(*object) bool) (json.RawMessage, error) {
	var parts map[string]json.RawMessage
	var raw []json.RawMessage
	if err := errors.Join(json.Unmarshal(page, &parts), json.Unmarshal(parts["items"], &raw)); err != nil {
		return nil, err
	}
	byPlace := map[string]any{}
	for i, k := range listed {
		byPlace[k.place()] = raw[i]
	}
	for k, now := range written {
		if delete(byPlace, k.place()); now != nil && matches(now) {
			byPlace[k.place()] = now.Object
		}
	}
	items := make([]any, 0, len(byPlace))
	for _, place := range slices.Sorted(maps.Keys(byPlace)) {
		items = append(items, byPlace[place])
	}
	return json.Marshal(map[string]any{"apiVersion": parts["apiVersion"], "kind": parts["kind"], "metadata": parts["metadata"], "items": items})
}

func matcher(opts metav1.ListOptions) (func(*object) bool, error) {
	byLabel, err := labels.Parse(opts.LabelSelector)
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(opts.FieldSelector)
	if err != nil {
		return nil, err
	}
	return func(o *object) bool {
		for _, want := range byField.Requirements() {
			if fieldIs(o, want.Field, want.Value) == (want.Operator == selection.NotEquals) {
				return false
			}
		}
		return byLabel.Matches(labels.Set(o.GetLabels()))
	}, nil
}

func fieldIs(o *object, field, want string) bool {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(field, ".")...)
	if value == nil {
		// JSON leaves zero values out.
		return want == "" || want == "false" || want == "0"
	}
	return fmt.Sprint(value) == want
}
