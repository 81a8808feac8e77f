package dryrun

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// upstream is the real server, behind a transport that can only read.
type upstream struct {
	objects dynamic.Interface
	client  *http.Client
	base    *url.URL
}

func newUpstream(config *rest.Config) (*upstream, error) {
	config = dynamic.ConfigFor(config)
	config.QPS, config.RateLimiter = -1, nil
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnly{next} })
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	objects, err := dynamic.NewForConfigAndClient(config, client)
	return &upstream{objects, client, base}, err
}

func (u *upstream) resource(k key) dynamic.ResourceInterface {
	return u.objects.Resource(k.resource).Namespace(k.namespace)
}

// pass fetches what no write can have changed, such as /version or a pod's log.
func (u *upstream) pass(ctx context.Context, from *url.URL) (*http.Response, error) {
	to := u.base.JoinPath(from.Path)
	to.RawQuery = from.RawQuery
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, to.String(), nil)
	if err != nil {
		return nil, err
	}
	return u.client.Do(request)
}

// readOnly is the last guard: whatever goes wrong above it, no write gets out.
type readOnly struct{ next http.RoundTripper }

func (r readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet || request.Header.Get("Upgrade") != "" {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, fmt.Errorf("a dry run does not send %s %s", request.Method, request.URL.Path)
	}
	return r.next.RoundTrip(request)
}
