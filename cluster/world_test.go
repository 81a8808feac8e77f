package cluster_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// balancer is the control-plane endpoint. Like every address of a fake node,
// it is only a name that the node's dialer leads to a server on loopback.
const balancer = "192.0.2.100:6443"

var (
	stopShared   = func() error { return nil }
	sharedServer = sync.OnceValues(func() (*clustertest.Cluster, error) {
		server, err := clustertest.Start(context.Background(), clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
		if err == nil {
			stopShared = server.Stop
		}
		return server, err
	})
)

func TestMain(m *testing.M) {
	check(flag.Set("test.parallel", "4")) // several tests only wait
	code := m.Run()
	check(stopShared())
	os.Exit(code)
}

// check and must are for fixtures, which examples use too.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// world is fake nodes that share one set of API objects and one etcd membership.
type world struct {
	dir     string
	backend *rest.Config
	// admin reaches the objects past all faults.
	admin  kubernetes.Interface
	faults faultytest.Faults
	// down makes every API server refuse connections.
	down atomic.Bool
	etcd fakeEtcd
	// outside is a control plane that is none of the nodes.
	outside *clustertest.Cluster
	healthy *httptest.Server
	// anonymous and privileged carry requests to the backend.
	anonymous, privileged http.RoundTripper
	inMemory              bool

	mu      sync.Mutex
	nodes   []*node
	writes  []string
	created map[string]int
}

func openWorld(backend *rest.Config) *world {
	w := &world{dir: must(os.MkdirTemp("", "nodes")), created: map[string]int{}, inMemory: backend == nil}
	if w.inMemory {
		backend = dryrun.NewCluster(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}).RESTConfig()
	}
	backend.Wrap(func(next http.RoundTripper) http.RoundTripper { return recorder{w, next} })
	w.backend, w.admin = backend, kubernetes.NewForConfigOrDie(backend)
	w.privileged = must(rest.TransportFor(backend))
	if w.anonymous = w.privileged; !w.inMemory {
		w.anonymous = must(rest.TransportFor(rest.AnonymousClientConfig(backend)))
	}
	w.healthy = httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return w
}

func (w *world) close() {
	for _, n := range w.all() {
		n.front.Close()
	}
	w.healthy.Close()
	check(os.RemoveAll(w.dir))
}

// memoryWorld keeps its objects in memory, so its test can run beside others.
func memoryWorld(tb testing.TB) *world {
	w := openWorld(nil)
	tb.Cleanup(w.close)
	return w
}

// realWorld borrows the real API server, and leaves it empty again.
func realWorld(t *testing.T) *world {
	server, err := sharedServer()
	require.NoError(t, err)
	w := openWorld(server.RESTConfig())
	ctx := context.WithoutCancel(t.Context())
	t.Cleanup(func() {
		w.close()
		for object := range w.creations() {
			err := server.Client.CoreV1().RESTClient().Delete().AbsPath(object).Param("gracePeriodSeconds", "0").Do(ctx).Error()
			if !apierrors.IsNotFound(err) {
				assert.NoError(t, err, object)
			}
		}
	})
	return w
}

func (w *world) all() []*node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.nodes)
}

// creations counts how often each object was created, by its URL path.
func (w *world) creations() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.created)
}

func (w *world) ca(ctx context.Context) (*pki.CA, error) {
	if w.outside != nil {
		return w.outside.CA, nil
	}
	return pki.LoadCA(ctx, w.all()[0].pki(), pki.ClusterCA)
}

// recorder notes the writes that the backend accepts.
type recorder struct {
	w    *world
	next http.RoundTripper
}

func (r recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		return r.next.RoundTrip(request)
	}
	// A write that its client gives up on must still be counted.
	request = request.Clone(context.WithoutCancel(request.Context()))
	object := objectOf(request)
	response, err := r.next.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		r.w.mu.Lock()
		defer r.w.mu.Unlock()
		if r.w.writes = append(r.w.writes, request.Method+" "+object); request.Method == http.MethodPost {
			r.w.created[object]++
		}
	}
	return response, err
}

// objectOf returns the URL path of the object that a request is about.
func objectOf(request *http.Request) string {
	if request.Method != http.MethodPost || request.Body == nil {
		return request.URL.Path
	}
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), body)
	if err != nil {
		return request.URL.Path
	}
	return path.Join(request.URL.Path, must(meta.Accessor(object)).GetName())
}

// serveAPI stands in for a node's API server. It shows the certificate that the
// flow made, takes only clients from the node's CA, and has the backend judge
// their rights.
func (n *node) serveAPI() *httptest.Server {
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if slices.Contains([]string{"/healthz", "/livez", "/readyz"}, request.URL.Path) {
			return
		}
		proxy := httputil.ReverseProxy{
			Transport: n.w.anonymous, ErrorLog: quiet,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(must(url.Parse(n.w.backend.Host)))
				r.Out.Close = len(request.TLS.PeerCertificates) == 0 // or it would look like the flow's leak
			},
			ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		}
		if certs := request.TLS.PeerCertificates; len(certs) > 0 {
			proxy.Transport = n.w.privileged
			request.Header.Set("Impersonate-User", certs[0].Subject.CommonName)
			request.Header["Impersonate-Group"] = certs[0].Subject.Organization
		} else if request.Header.Get("Authorization") == "" {
			proxy.Transport = n.w.faults.Transport(proxy.Transport) // discovery makes its own client
		}
		proxy.ServeHTTP(reply, request)
	}))
	server.Config.ErrorLog = quiet
	server.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		pair, err := tls.LoadX509KeyPair(store.Locate(n.pki(), "apiserver.crt"), store.Locate(n.pki(), "apiserver.key"))
		if err != nil {
			return nil, err
		}
		ca, err := pki.LoadCA(hello.Context(), n.pki(), pki.ClusterCA)
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: ca.Pool()}, nil
	}}
	server.StartTLS()
	return server
}
