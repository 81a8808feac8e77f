package dryrun

import (
	"context"
	"encoding/base64"
	"errors"
	"reflect"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A generated name is at most 63 characters, of which 5 are random.
const longestNamePrefix, nameSuffix = 58, 5

// change replaces one object, atomically, by what edit makes of it; nil is
// absent. seen is what [server.lookup] returned. With pretend, as for a request
// that itself asks for a dry run, nothing is kept.
func (s *server) change(k key, seen *object, pretend bool, edit func(now *object) (*object, error)) (*object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, ok := s.records[k]
	if !ok {
		known = record{seen, seen}
	}
	next, err := edit(known.now)
	if err != nil || pretend || reflect.DeepEqual(known.now, next) {
		return next, err
	}
	if next != nil {
		previous, _ := strconv.ParseUint(next.GetResourceVersion(), 10, 64)
		s.version = max(s.version, previous) + 1
		next.SetResourceVersion(strconv.FormatUint(s.version, 10))
	}
	s.records[k] = record{known.before, next}
	return next, nil
}

func (s *server) create(ctx context.Context, r request) (*object, error) {
	o, err := r.decode(r.body)
	if err != nil {
		return nil, err
	}
	if prefix := o.GetGenerateName(); o.GetName() == "" && prefix != "" {
		o.SetName(prefix[:min(len(prefix), longestNamePrefix)] + rand.String(nameSuffix))
	}
	if r.name = o.GetName(); r.name == "" {
		return nil, apierrors.NewInvalid(o.GroupVersionKind().GroupKind(), "",
			field.ErrorList{field.Required(field.NewPath("metadata", "name"), "set name or generateName")})
	}
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("a new object cannot have a resourceVersion")
	}
	// The right to create does not need the right to read.
	seen, err := s.lookup(ctx, r.key)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	return s.change(r.key, seen, r.query.Has("dryRun"), func(now *object) (*object, error) {
		if now != nil {
			return nil, apierrors.NewAlreadyExists(r.resource.GroupResource(), r.name)
		}
		return asCreated(o), nil
	})
}

func asCreated(o *object) *object {
	o.SetUID("")
	o.SetCreationTimestamp(metav1.Time{})
	fillIdentity(o)
	// Only a Node is registered with its status.
	if o.GetKind() != "Node" {
		delete(o.Object, "status")
	}
	return o
}

// update serves PUT and PATCH. take picks the parts of the sent object that count.
func (s *server) update(ctx context.Context, r request, take func(now, sent *object) *object) (*object, error) {
	seen, err := s.lookup(ctx, r.key)
	if err != nil {
		return nil, err
	}
	return s.change(r.key, seen, r.query.Has("dryRun"), func(now *object) (*object, error) {
		if now == nil && (!r.isApply() || r.subresource != "") {
			return nil, r.notFound()
		}
		sent, err := r.result(now)
		if err != nil {
			return nil, err
		}
		if now == nil {
			return asCreated(sent), nil
		}
		if err := r.checkIdentity(now, sent); err != nil {
			return nil, err
		}
		return take(now, sent), nil
	})
}

func allButStatus(now, sent *object) *object {
	for _, name := range []string{"uid", "creationTimestamp", "resourceVersion", "generation", "managedFields"} {
		copyField(sent, now, "metadata", name)
	}
	copyField(sent, now, "status")
	return sent
}

// checkIdentity refuses a write that was meant for another object, or another
// version of it.
func (k key) checkIdentity(now, sent *object) error {
	if sent.GetUID() != "" && sent.GetUID() != now.GetUID() ||
		sent.GetResourceVersion() != "" && sent.GetResourceVersion() != now.GetResourceVersion() {
		return apierrors.NewConflict(k.resource.GroupResource(), k.name, errors.New("it has changed since it was read"))
	}
	return nil
}

func (s *server) delete(ctx context.Context, r request) (*metav1.Status, error) {
	var opts metav1.DeleteOptions
	if len(r.body) > 0 {
		if err := json.Unmarshal(r.body, &opts); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	opts.DryRun = append(opts.DryRun, r.query["dryRun"]...)
	if r.name != "" {
		return success(), s.remove(ctx, r.key, opts)
	}
	page, err := s.list(ctx, r)
	if err != nil {
		return nil, err
	}
	listed, _, err := r.keysOf(page)
	if err != nil {
		return nil, err
	}
	for _, k := range listed {
		if err := s.remove(ctx, k, opts); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return success(), nil
}

func (s *server) remove(ctx context.Context, k key, opts metav1.DeleteOptions) error {
	seen, err := s.lookup(ctx, k)
	if err != nil {
		return err
	}
	meant := &object{}
	if p := opts.Preconditions; p != nil && p.UID != nil {
		meant.SetUID(*p.UID)
	}
	if p := opts.Preconditions; p != nil && p.ResourceVersion != nil {
		meant.SetResourceVersion(*p.ResourceVersion)
	}
	_, err = s.change(k, seen, len(opts.DryRun) > 0, func(now *object) (*object, error) {
		if now == nil {
			return nil, k.notFound()
		}
		return nil, k.checkIdentity(now, meant)
	})
	return err
}

func fillIdentity(o *object) {
	if o.GetUID() == "" {
		o.SetUID(uuid.NewUUID())
	}
	if o.GetCreationTimestamp().Time.IsZero() {
		o.SetCreationTimestamp(metav1.Now())
	}
}

// normalize gives a Secret the form that it reads back in.
func normalize(o *object) {
	if o.GetAPIVersion() != "v1" || o.GetKind() != "Secret" {
		return
	}
	plain, _, _ := unstructured.NestedStringMap(o.Object, "stringData")
	for name, value := range plain {
		_ = unstructured.SetNestedField(o.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", name)
	}
	delete(o.Object, "stringData")
	if o.Object["type"] == nil {
		o.Object["type"] = "Opaque"
	}
}

// copyField makes a field of to equal that of from, absence included.
func copyField(to, from *object, path ...string) {
	unstructured.RemoveNestedField(to.Object, path...)
	if value, found, _ := unstructured.NestedFieldNoCopy(from.Object, path...); found {
		_ = unstructured.SetNestedField(to.Object, value, path...) // fails only below a field that is no object
	}
}
