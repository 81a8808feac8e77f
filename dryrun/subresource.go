package dryrun

import (
	"context"
	"net/http"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
)

func (s *server) serveSubresource(ctx context.Context, r request) (any, error) {
	switch r.method + " " + r.subresource {
	case "GET status", "GET approval":
		return s.get(ctx, r.key)
	case "PUT status", "PATCH status":
		return s.update(ctx, r, only([]string{"status"}, []string{"metadata", "labels"}, []string{"metadata", "annotations"}))
	case "PUT approval", "PATCH approval":
		return s.update(ctx, r, only([]string{"status", "conditions"}))
	case "PUT finalize":
		return s.update(ctx, r, only([]string{"spec", "finalizers"}))
	case "GET scale", "PUT scale", "PATCH scale":
		return s.scale(ctx, r)
	case "POST eviction":
		var eviction policyv1.Eviction
		if err := json.Unmarshal(r.body, &eviction); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return success(), s.remove(ctx, r.key, ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{}))
	}
	return nil, refuse(r.method + " on " + r.resource.Resource + "/" + r.subresource)
}

// only takes the given fields from the sent object, and keeps the rest.
func only(paths ...[]string) func(now, sent *object) *object {
	return func(now, sent *object) *object {
		next := now.DeepCopy()
		for _, path := range paths {
			copyField(next, sent, path...)
		}
		return next
	}
}

func (s *server) scale(ctx context.Context, r request) (*object, error) {
	o, err := s.get(ctx, r.key)
	if err == nil && r.method != http.MethodGet {
		o, err = s.change(r.key, o, r.query.Has("dryRun"), func(now *object) (*object, error) {
			if now == nil {
				return nil, r.notFound()
			}
			sent, err := r.result(scaleOf(now))
			if err != nil {
				return nil, err
			}
			replicas, _, _ := unstructured.NestedInt64(sent.Object, "spec", "replicas")
			next := now.DeepCopy()
			if err := unstructured.SetNestedField(next.Object, replicas, "spec", "replicas"); err != nil {
				return nil, apierrors.NewBadRequest(err.Error())
			}
			return next, r.checkIdentity(now, sent)
		})
	}
	if err != nil {
		return nil, err
	}
	return scaleOf(o), nil
}

func scaleOf(o *object) *object {
	scale := &object{Object: map[string]any{"apiVersion": "autoscaling/v1", "kind": "Scale"}}
	for _, name := range []string{"name", "namespace", "uid", "resourceVersion"} {
		copyField(scale, o, "metadata", name)
	}
	copyField(scale, o, "spec", "replicas")
	copyField(scale, o, "status", "replicas")
	return scale
}
