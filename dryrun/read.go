package dryrun

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// lookup returns an object as the dry run sees it, or nil if it is absent.
func (s *server) lookup(ctx context.Context, k key) (*object, error) {
	s.mu.Lock()
	known, ok := s.records[k]
	s.mu.Unlock()
	if ok || s.upstream == nil {
		return known.now, nil
	}
	o, err := s.upstream.resource(k).Get(ctx, k.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return o, err
}

func (s *server) get(ctx context.Context, k key) (*object, error) {
	o, err := s.lookup(ctx, k)
	if o == nil && err == nil {
		return nil, k.notFound()
	}
	return o, err
}

// list ignores limit, as a server may, and returns everything that matches.
func (s *server) list(ctx context.Context, r request) (*unstructured.UnstructuredList, error) {
	opts := metav1.ListOptions{LabelSelector: r.query.Get("labelSelector"), FieldSelector: r.query.Get("fieldSelector")}
	matches, err := matcher(opts)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(r.resource.GroupVersion().WithKind(s.kinds[r.resource].Kind + "List"))
	if s.upstream != nil {
		if list, err = s.upstream.resource(r.key).List(ctx, opts); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	list.Items = slices.DeleteFunc(list.Items, func(o object) bool {
		_, written := s.records[key{r.resource, o.GetNamespace(), o.GetName()}]
		return written
	})
	for k, known := range s.records {
		if k.resource == r.resource && (r.namespace == "" || r.namespace == k.namespace) && known.now != nil && matches(known.now) {
			list.Items = append(list.Items, *known.now)
		}
	}
	slices.SortFunc(list.Items, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return list, nil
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
