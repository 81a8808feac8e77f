package dryrun

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// server answers API requests in memory. It stands where a clientset's network
// transport would, so every client and every verb passes through it.
type server struct {
	upstream *upstream // nil if wholly fake
	kinds    map[schema.GroupVersionResource]schema.GroupVersionKind

	mu      sync.Mutex
	records map[key]record
	version uint64
	// pageEnds holds the place at which the page before a page ended.
	pageEnds map[pageStart]string
}

// record is an object before the dry run and now; nil is absent. Stored objects
// are never edited, only replaced.
type record struct{ before, now *object }

func newServer(live *upstream) *server {
	s := &server{upstream: live, kinds: map[schema.GroupVersionResource]schema.GroupVersionKind{}, records: map[key]record{}, pageEnds: map[pageStart]string{}}
	for kind := range scheme.Scheme.AllKnownTypes() {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		s.kinds[resource] = kind
	}
	return s
}

func (s *server) RoundTrip(from *http.Request) (*http.Response, error) {
	if from.Body != nil {
		defer from.Body.Close()
	}
	ctx := from.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	k, subresource, isResource := parsePath(from.URL.Path)
	if !isResource || subresource == "log" {
		switch {
		case from.Method != http.MethodGet:
			return reply(nil, refuse(from.Method+" "+from.URL.Path))
		case s.upstream != nil:
			return s.upstream.pass(ctx, from.URL)
		case slices.Contains([]string{"/healthz", "/livez", "/readyz"}, from.URL.Path):
			return respond(http.StatusOK, "text/plain", []byte("ok")), nil
		}
		return reply(nil, refuse(from.URL.Path+" with no real server"))
	}
	r, err := readRequest(from, k, subresource)
	if err != nil {
		return reply(nil, err)
	}
	return reply(s.serve(ctx, r))
}

func (s *server) serve(ctx context.Context, r request) (any, error) {
	switch watch := r.query.Get("watch"); {
	case watch == "true" || watch == "1" || r.resource.Resource == "watch":
		return nil, refuse("a watch, because no controller acts on its writes")
	case r.resource.Group == "authorization.k8s.io" || r.resource.Group == "authentication.k8s.io":
		return nil, refuse(r.resource.Resource + ", because the real server has not seen its writes")
	case r.subresource != "":
		return s.serveSubresource(ctx, r)
	case r.method == http.MethodGet && r.name == "":
		return s.list(ctx, r)
	case r.method == http.MethodGet:
		return s.get(ctx, r.key)
	case r.method == http.MethodPost && r.name == "":
		return s.create(ctx, r)
	case r.method == http.MethodPut || r.method == http.MethodPatch:
		return s.update(ctx, r, allButStatus)
	case r.method == http.MethodDelete:
		return s.delete(ctx, r)
	}
	return nil, refuse(r.method + " on " + r.resource.Resource)
}

func refuse(what string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed,
		Message: "a dry run cannot answer " + what,
	}}
}

func success() *metav1.Status {
	return &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess}
}

// reply turns an API error into a response. Any other error is the network's,
// and stays an error so that callers see its type.
func reply(value any, err error) (*http.Response, error) {
	code := http.StatusOK
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := failure.Status()
		status.TypeMeta = success().TypeMeta
		value, code = &status, int(status.Code)
	} else if err != nil {
		return nil, err
	}
	body, encoded := value.(json.RawMessage)
	if !encoded {
		if body, err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	return respond(code, runtime.ContentTypeJSON, body), nil
}

func respond(code int, contentType string, body []byte) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(body))}
}
