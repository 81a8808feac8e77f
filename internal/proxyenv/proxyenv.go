// Package proxyenv says which proxy an environment chooses for an API server.
package proxyenv

import (
	"cmp"
	"net/url"

	"golang.org/x/net/http/httpproxy"

	"github.com/kubeboot/kubeboot/endpoint"
)

// For returns the proxy that a Kubernetes program with the given environment
// reaches target through, or nil. Print only its Host: the rest may hold a password.
func For(getenv func(string) string, target endpoint.Endpoint) *url.URL {
	if target.IsZero() {
		return nil
	}
	config := httpproxy.Config{
		HTTPSProxy: cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy")),
		NoProxy:    cmp.Or(getenv("NO_PROXY"), getenv("no_proxy")),
	}
	proxy, _ := config.ProxyFunc()(&url.URL{Scheme: "https", Host: target.String()})
	return proxy
}
