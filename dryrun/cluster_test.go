package dryrun_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

func planOf(cluster *dryrun.Cluster) *dryrun.Plan {
	var plan dryrun.Plan
	plan.AddObjects(cluster)
	return &plan
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestWhollyFakeClusterBehavesLikeAServer(t *testing.T) {
	behavesLikeAServer(t, dryrun.NewCluster())
}

func TestAgainstARealServer(t *testing.T) {
	live := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer}})
	var methods sync.Map
	config := live.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			methods.Store(r.Method, r.URL.Path)
			return next.RoundTrip(r)
		})
	})

	t.Run("the server itself", func(t *testing.T) { behavesLikeAServer(t, live.Client) })
	t.Run("reading through", func(t *testing.T) { behavesLikeAServer(t, must(dryrun.ReadThrough(config))) })

	t.Run("writes lie over the real objects", func(t *testing.T) {
		ctx, dry := t.Context(), must(dryrun.ReadThrough(config))
		must(upsert.Objects(ctx, live.Client, configMap("default", "kept", "red"), configMap("default", "painted", "red"), configMap("default", "gone", "red")))
		must(upsert.Objects(ctx, dry, configMap("default", "kept", "red"), configMap("default", "painted", "blue"), configMap("default", "added", "red")))
		require.NoError(t, dry.CoreV1().ConfigMaps("default").Delete(ctx, "gone", remove))

		red := metav1.ListOptions{LabelSelector: "colour=red"}
		assert.Equal(t, []string{"added", "kept"}, listed(t, dry, "default", red))
		assert.Equal(t, []string{"gone", "kept", "painted"}, listed(t, live.Client, "default", red))
		_, err := dry.CoreV1().ConfigMaps("default").Create(ctx, configMap("", "kept", "red"), create)
		assert.True(t, apierrors.IsAlreadyExists(err), err)
		assert.Equal(t, "create ConfigMap default/added\ndelete ConfigMap default/gone\nupdate ConfigMap default/painted", planOf(dry).Summary())
		assert.Equal(t, clustertest.DefaultVersion, must(dry.Discovery().ServerVersion()).GitVersion)
	})

	t.Run("the plan is what the real run then does", func(t *testing.T) {
		ctx, dry := t.Context(), must(dryrun.ReadThrough(config))
		objects := append(token.RBAC(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
			Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
		})
		must(upsert.Objects(ctx, dry, objects...))
		assert.ElementsMatch(t, must(upsert.Objects(ctx, live.Client, objects...)), planOf(dry).Changes())

		again := must(dryrun.ReadThrough(config))
		must(upsert.Objects(ctx, again, objects...))
		services := again.CoreV1().Services("default")
		must(services.Update(ctx, must(services.Get(ctx, "web", get)), update))
		assert.True(t, planOf(again).IsEmpty(), planOf(again))
	})

	t.Run("pages show each write once", func(t *testing.T) { pagesShowEachWriteOnce(t, live) })

	t.Run("reads have the caller's rights", func(t *testing.T) {
		dry := must(dryrun.ReadThrough(rest.AnonymousClientConfig(config)))
		_, err := dry.CoreV1().Secrets("kube-system").List(t.Context(), metav1.ListOptions{})
		assert.True(t, apierrors.IsForbidden(err), err)
	})

	methods.Range(func(method, path any) bool { return assert.Equal(t, http.MethodGet, method, path) })
}

func TestWhatCannotBeAnsweredIsRefusedAndNotSent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s %s was sent", r.Method, r.URL) }))
	defer server.Close()
	ctx, dry := t.Context(), must(dryrun.ReadThrough(&rest.Config{Host: server.URL}))
	raw := dry.CoreV1().RESTClient()
	_, watchErr := dry.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{})
	_, reviewErr := dry.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{}, create)
	_, tokenErr := dry.CoreV1().ServiceAccounts("default").CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, create)
	for _, err := range []error{
		watchErr, reviewErr, tokenErr,
		raw.Get().Namespace("default").Resource("pods").Name("a").SubResource("exec").Do(ctx).Error(),
		raw.Get().Resource("nodes").Name("a").SubResource("proxy").Suffix("log").Do(ctx).Error(),
		raw.Put().AbsPath("/debug/flags/v").Body([]byte("9")).Do(ctx).Error(),
	} {
		assert.True(t, apierrors.IsMethodNotSupported(err), err)
		assert.ErrorContains(t, err, "a dry run cannot answer")
	}
}

func TestNetworkErrorsKeepTheirType(t *testing.T) {
	dry := must(dryrun.ReadThrough(&rest.Config{Host: "http://127.0.0.1", Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		return nil, syscall.ECONNREFUSED
	})}))
	_, err := dry.CoreV1().ConfigMaps("default").Create(t.Context(), configMap("", "a", "red"), create)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.True(t, planOf(dry).IsEmpty())
}

func TestCancelledWriteIsNotKept(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	dry := dryrun.NewCluster()
	_, err := dry.CoreV1().ConfigMaps("default").Create(ctx, configMap("", "a", "red"), create)
	require.ErrorIs(t, err, context.Canceled)
	assert.True(t, planOf(dry).IsEmpty())
}

func TestPlanShowsNetChanges(t *testing.T) {
	ctx, dry := t.Context(), dryrun.NewCluster(configMap("default", "restored", "red"), configMap("default", "replaced", "red"))
	maps := dry.CoreV1().ConfigMaps("default")
	must(upsert.Objects(ctx, dry, configMap("default", "restored", "blue"), configMap("default", "brief", "red"), configMap("default", "new", "red")))
	require.NoError(t, maps.Delete(ctx, "brief", remove))
	require.NoError(t, maps.Delete(ctx, "replaced", remove))
	must(upsert.Objects(ctx, dry, configMap("default", "restored", "red"), configMap("default", "replaced", "blue"), configMap("default", "new", "blue")))

	plan := planOf(dry)
	require.Equal(t, store.Changes{{Name: "ConfigMap default/new", Action: store.Created}, {Name: "ConfigMap default/replaced", Action: store.Updated}}, plan.Changes())
	assert.Contains(t, plan.Objects[1].Diff, "-  colour: red\n+  colour: blue\n")
}

func TestOtherClientsJoinTheSameDryRun(t *testing.T) {
	dry := dryrun.NewCluster()
	widgets := must(dynamic.NewForConfig(dry.RESTConfig())).Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"})
	must(widgets.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": "a"},
	}}, create))
	assert.Len(t, must(widgets.List(t.Context(), metav1.ListOptions{})).Items, 1)
	assert.Equal(t, "create Widget a", planOf(dry).Summary())
}

func BenchmarkPlan(b *testing.B) {
	for b.Loop() {
		dry := dryrun.NewCluster()
		must(upsert.Objects(b.Context(), dry, token.RBAC()...))
		_ = planOf(dry).String()
	}
}
