package dryrun

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kubeboot/kubeboot/internal/text"
)

type object = unstructured.Unstructured

// key names one object, or with no name a collection.
type key struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (k key) notFound() error { return apierrors.NewNotFound(k.resource.GroupResource(), k.name) }

// request is a call on an API resource.
type request struct {
	key
	method, subresource, contentType string
	query                            url.Values
	body                             []byte
}

// parsePath reads /api/VERSION/... and /apis/GROUP/VERSION/..., and reports
// false for a path that names no resource.
func parsePath(urlPath string) (k key, subresource string, ok bool) {
	parts := strings.Split(strings.Trim(path.Clean(urlPath), "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		k.resource.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		k.resource.Group, k.resource.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return key{}, "", false
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		k.namespace, parts = parts[1], parts[2:]
	}
	k.resource.Resource = parts[0]
	if len(parts) > 1 {
		k.name, subresource = parts[1], strings.Join(parts[2:], "/")
	}
	return k, subresource, true
}

func readRequest(from *http.Request, k key, subresource string) (r request, err error) {
	r = request{key: k, method: from.Method, subresource: subresource, contentType: from.Header.Get("Content-Type"), query: from.URL.Query()}
	if from.Body != nil {
		if r.body, err = text.ReadAll(from.Body); err != nil {
			return r, apierrors.NewRequestEntityTooLargeError(err.Error())
		}
	}
	return r, nil
}

// decode reads an object that is sent to the place that k names.
func (k key) decode(data []byte) (*object, error) {
	o := &object{}
	if err := json.Unmarshal(data, &o.Object); err != nil || o.GetKind() == "" {
		return nil, apierrors.NewBadRequest("the body is not a JSON object with a kind")
	}
	if k.name != "" && o.GetName() != k.name {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, but the request is for %q", o.GetName(), k.name))
	}
	if namespace := o.GetNamespace(); namespace != "" && k.namespace != "" && namespace != k.namespace {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is in namespace %q, but the request is for %q", namespace, k.namespace))
	}
	o.SetNamespace(k.namespace)
	normalize(o)
	return o, nil
}
