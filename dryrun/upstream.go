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
	api    rest.Interface
	client *http.Client
	base   *url.URL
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
	api, err := rest.UnversionedRESTClientForConfigAndClient(config, client)
	return &upstream{api, client, base}, err
}

func (u *upstream) resource(k key) dynamic.ResourceInterface {
	return dynamic.New(u.api).Resource(k.resource).Namespace(k.namespace)
}

// list returns one page as JSON.
func (u *upstream) list(ctx context.Context, start pageStart, limit string) ([]byte, error) {
	root := "/apis"
	if start.resource.Group == "" {
		root = "/api"
	}
	request := u.api.Get().AbsPath(root, start.resource.GroupVersion().String()).
		NamespaceIfScoped(start.namespace, start.namespace != "").Resource(start.resource.Resource)
	for name, value := range map[string]string{"labelSelector": start.labels, "fieldSelector": start.fields, "continue": start.token, "limit": limit} {
		if value != "" {
			request.Param(name, value)
		}
	}
	result := request.Do(ctx)
	page, _ := result.Raw()
	return page, result.Error() // which, unlike Raw's, is the server's own status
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
