package dryrun

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

func TestPathsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	for range 500 {
		want := key{schema.GroupVersionResource{Group: pick("", "apps"), Version: "v1", Resource: pick("pods", "nodes")}, pick("", "default", "status"), pick("", "a", "namespaces", "status")}
		parts, wantSubresource := []string{"/api", "v1"}, ""
		if want.resource.Group != "" {
			parts = []string{"/apis", want.resource.Group, "v1"}
		}
		if want.namespace != "" {
			parts = append(parts, "namespaces", want.namespace)
		}
		if want.name != "" {
			wantSubresource = pick("", "status", "proxy/log")
		}
		got, subresource, ok := parsePath(path.Join(append(parts, want.resource.Resource, want.name, wantSubresource)...))
		require.True(t, ok)
		require.Equal(t, want, got)
		require.Equal(t, wantSubresource, subresource)
	}
}

func FuzzParsePath(f *testing.F) {
	f.Add("/api/v1/namespaces/default/finalize")
	f.Add("/apis/apps/v1/namespaces/default/deployments/a/scale")
	f.Fuzz(func(t *testing.T, urlPath string) {
		k, _, ok := parsePath(urlPath)
		assert.Equal(t, ok, k.resource.Resource != "")
	})
}

func TestTransportStopsAWriteThatSlipsThrough(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s %s was sent", r.Method, r.URL) }))
	defer server.Close()
	live, err := newUpstream(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	nodes := live.resource(key{resource: schema.GroupVersionResource{Version: "v1", Resource: "nodes"}})

	assert.ErrorContains(t, nodes.Delete(t.Context(), "a", metav1.DeleteOptions{}), "a dry run does not send DELETE")
	_, err = nodes.Patch(t.Context(), "a", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	assert.ErrorContains(t, err, "a dry run does not send PATCH")
	_, err = nodes.Create(t.Context(), &object{}, metav1.CreateOptions{})
	assert.ErrorContains(t, err, "a dry run does not send POST")
}
