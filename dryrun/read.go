package dryrun

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
