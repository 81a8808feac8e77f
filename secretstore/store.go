package secretstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/store"
)

// The kinds of failure, for [errors.Is].
var (
	// ErrConflict is a write that was not made, because a file has changed
	// since it was read. Reconcile again, with a new [Store].
	ErrConflict = errors.New("changed since it was read")
	// ErrDeleted is a Secret that is on its way out. While it is being deleted,
	// it can be read, but a store that has read it writes nothing. If its owner
	// was deleted, and another of that name has come, it cannot be read either.
	ErrDeleted = errors.New("on its way out")
	// ErrImmutable is a write to a Secret that is marked immutable.
	ErrImmutable = errors.New("immutable")
	// ErrTooLarge is a write that would take a Secret over 1 MiB.
	ErrTooLarge = errors.New("over the 1 MiB that a Secret holds")
	// ErrNoPlace is a file that the layout cannot hold.
	ErrNoPlace = errors.New("the layout has no place")
	// ErrInvalid is a malformed layout or option.
	ErrInvalid = errors.New("invalid")
)

// Options adjusts a [Store]. The zero value reads from the API server, and makes Secrets with no owner.
type Options struct {
	// Owners own the Secrets that the store makes, so that those are deleted
	// with them. See [metav1.NewControllerRef].
	Owners []metav1.OwnerReference
	// Cache returns a Secret of the store's namespace from an informer or a
	// controller's cache. The Secret is not modified. After an error, the API
	// server is asked. Only [Store.List] is content with "not found".
	Cache func(ctx context.Context, name string) (*corev1.Secret, error)
}

// Store keeps files in Secrets. It remembers what it has read, so it serves
// one reconcile. It is safe for concurrent use, and printing it shows no content.
//
// Files are kept byte for byte, except that a kubeconfig in Cluster API's place
// gets the [Store.ClusterName].
// File modes are not kept, and removing a Secret's last file leaves the Secret.
// An empty tls.crt or tls.key is an absent file: that is how a Secret of type
// kubernetes.io/tls, which must have both, holds a CA with no key.
type Store struct {
	namespace string
	layout    Layout
	// turn admits one caller at a time to the view.
	turn chan struct{}
	// A function hides the Secrets from fmt, which walks into unexported fields.
	view func() *view

	mu     sync.Mutex
	queued []func() *edit
}

var _ store.Store = (*Store)(nil)

// New returns a store on the Secrets of a namespace. It calls nothing yet.
func New(client kubernetes.Interface, namespace string, layout Layout, opts Options) (*Store, error) {
	if client == nil || namespace == "" {
		return nil, fmt.Errorf("%w: a store on Secrets needs a client and a namespace", ErrInvalid)
	}
	for _, owner := range opts.Owners {
		if owner.APIVersion == "" || owner.Kind == "" || owner.Name == "" || owner.UID == "" {
			return nil, fmt.Errorf("%w: owner %q needs an API version, a kind, a name and a UID: see metav1.NewControllerRef", ErrInvalid, owner.Name)
		}
	}
	if err := layout.check(); err != nil {
		return nil, err
	}
	v := &view{
		Options: opts, namespace: namespace, layout: layout,
		client:  client.CoreV1().Secrets(namespace),
		secrets: map[string]*known{}, told: map[Place]content{},
	}
	return &Store{namespace: namespace, layout: layout, turn: make(chan struct{}, 1), view: func() *view { return v }}, nil
}

// Layout returns the layout that the store was made with.
func (s *Store) Layout() Layout { return s.layout }

// Locate reads like "ca.crt (Secret tenants/blue-ca, key tls.crt)".
func (s *Store) Locate(name string) string {
	place, err := s.layout.Place(name)
	if err != nil {
		return fmt.Sprintf("%s (Secrets in %s)", name, s.namespace)
	}
	return fmt.Sprintf("%s (Secret %s/%s, key %s)", clean(name), s.namespace, place.Secret, place.Key)
}

// Format prints the Secrets' names.
func (s *Store) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "Secrets %s in %s", s.layout.Secrets(), s.namespace)
}

// with runs do when it is the caller's turn.
func (s *Store) with(ctx context.Context, do func(*view) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return do(s.view())
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Read implements [store.Store]. A file that the layout has no place for is absent.
func (s *Store) Read(ctx context.Context, name string) ([]byte, error) {
	var found content
	err := s.with(ctx, func(v *view) (err error) {
		if place, noPlace := s.layout.Place(name); noPlace == nil {
			found, err = v.read(ctx, place)
		}
		return err
	})
	if err == nil && !found.exists {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: s.Locate(name), Err: err}
	}
	return bytes.Clone(found.data), nil
}

// List implements [store.Store]. Unlike Read, it may lag as the cache does,
// and leaves out a Secret that the cache does not hold.
func (s *Store) List(ctx context.Context, dir string) ([]string, error) {
	prefix := strings.TrimPrefix(clean(dir)+"/", "./")
	var names []string
	err := s.with(ctx, func(v *view) error {
		for _, name := range s.layout.Secrets() {
			k, err := v.get(ctx, name)
			if err != nil {
				return err
			}
			if k.secret == nil {
				continue
			}
			for key := range k.secret.Data {
				below, ok := strings.CutPrefix(s.layout.fileAt(Place{name, key}), prefix)
				if ok && below != "" && contentOf(k.secret, key).exists {
					names = append(names, strings.SplitAfter(below, "/")[0])
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, &fs.PathError{Op: "list", Path: s.Locate(dir), Err: err}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Write implements [store.Store]. See [ErrConflict].
func (s *Store) Write(ctx context.Context, name string, data []byte, _ fs.FileMode) error {
	return s.submit(ctx, "write", name, &edit{want: s.layout.toStore(name, data)})
}

// Create implements [store.Store].
func (s *Store) Create(ctx context.Context, name string, data []byte, _ fs.FileMode) error {
	return s.submit(ctx, "create", name, &edit{want: s.layout.toStore(name, data), mustBeNew: true})
}

// Remove implements [store.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	if err := s.submit(ctx, "remove", name, &edit{}); !errors.Is(err, ErrNoPlace) {
		return err
	}
	return ctx.Err()
}

// submit queues an edit. Whoever has the turn sends all that is queued for
// its Secret in one request, so writers that run together share their calls.
func (s *Store) submit(ctx context.Context, op, name string, e *edit) (err error) {
	if e.place, err = s.layout.Place(name); err != nil {
		return err
	}
	e.ctx = ctx
	s.mu.Lock()
	s.queued = append(s.queued, func() *edit { return e })
	s.mu.Unlock()
	err = s.with(ctx, func(v *view) error {
		if e.done {
			return e.err
		}
		if err := v.commit(ctx, s.waiting(e)); err != nil {
			// The others in the batch try for themselves, under their own contexts.
			e.finish(err)
		}
		return e.err
	})
	if err != nil {
		return &fs.PathError{Op: op, Path: s.Locate(name), Err: err}
	}
	return nil
}

// waiting returns own, and one edit for each other key of its Secret that has any.
func (s *Store) waiting(own *edit) []*edit {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued = slices.DeleteFunc(s.queued, func(e func() *edit) bool { return e().done || e().ctx.Err() != nil })
	batch := []*edit{own}
	for _, queued := range s.queued {
		e := queued()
		if e.place.Secret == own.place.Secret && !slices.ContainsFunc(batch, func(other *edit) bool { return other.place == e.place }) {
			batch = append(batch, e)
		}
	}
	return batch
}
