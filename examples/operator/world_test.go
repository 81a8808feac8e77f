package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const namespace = "tenants"

// logged holds the operator's log, and random counts reads of the system's
// randomness, which keys are made from.
var (
	logged logBuffer
	random = &countingReader{Reader: rand.Reader}
)

type logBuffer struct {
	sync.Mutex
	lines []string
}

func (l *logBuffer) add(_, line string) {
	l.Lock()
	defer l.Unlock()
	l.lines = append(l.lines, line)
}

func (l *logBuffer) last(n int) string {
	l.Lock()
	defer l.Unlock()
	return strings.Join(l.lines[max(0, len(l.lines)-n):], "\n")
}

// eventually waits for a condition, and fails with what it last said.
func eventually(t testing.TB, condition wait.Condition) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	require.NoError(t, wait.For(ctx, condition))
}

type countingReader struct {
	io.Reader
	reads atomic.Int64
}

func (r *countingReader) Read(data []byte) (int, error) {
	r.reads.Add(1)
	return r.Reader.Read(data)
}

func TestMain(m *testing.M) {
	rand.Reader = random
	ctrl.SetLogger(funcr.New(logged.add, funcr.Options{}))
	m.Run()
}

// world is a real API server that has deploy/ applied, and no nodes.
type world struct {
	*clustertest.Cluster
	admin client.Client
	// ahead is how far the operators' clock is ahead. requests counts those of [operator.reconcile].
	ahead, requests atomic.Int64
	running         map[string]process
	etcd            [3]uint16
}

type process struct {
	*clustertest.Process
	generation int64
}

func newWorld(t testing.TB, components ...staticpod.Component) *world {
	w := &world{running: map[string]process{}, Cluster: clustertest.New(t, clustertest.Options{
		Components: components,
		Args: map[staticpod.Component][]staticpod.Arg{staticpod.APIServer: {
			{Name: "service-node-port-range", Value: "15000-32767"},
			{Name: "enable-admission-plugins", Value: "OwnerReferencesPermissionEnforcement"},
		}},
	})}
	programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Names: []string{"kubectl"}})
	require.NoError(t, err)
	for _, args := range [][]string{{"apply", "-f", "deploy", "--warnings-as-errors"}, {"wait", "--for=condition=Established", "crd", "--all"}} {
		out, err := exec.CommandContext(t.Context(), programs.Path("kubectl"), append(args, "--kubeconfig", w.Kubeconfig, "--cache-dir", t.TempDir())...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	scheme, err := newScheme()
	require.NoError(t, err)
	w.admin, err = client.New(w.RESTConfig(), client.Options{Scheme: scheme})
	require.NoError(t, err)
	ports, err := clustertest.FreePorts(len(w.etcd))
	require.NoError(t, err)
	copy(w.etcd[:], ports)
	t.Cleanup(func() {
		for _, p := range w.running {
			p.Stop()
		}
		if t.Failed() {
			t.Log(logged.last(15))
		}
	})
	return w
}

func (w *world) now() time.Time { return time.Now().Add(time.Duration(w.ahead.Load())) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type operator struct {
	*reconciler
	elected <-chan struct{}
	stop    func()
}

// startOperator runs one replica, with the rights of its service account alone.
func (w *world) startOperator(t testing.TB) operator {
	issued, err := w.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), "operator", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	config := rest.AnonymousClientConfig(w.RESTConfig())
	config.BearerToken = issued.Status.Token
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Context().Value(counted{}) != nil {
				w.requests.Add(1)
			}
			response, err := next.RoundTrip(r)
			if err == nil && response.StatusCode == http.StatusForbidden {
				t.Errorf("the Role does not allow %s %s", r.Method, r.URL)
			}
			return response, err
		})
	})
	manager, r, err := setUp(config, namespace, w.now)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	ended := make(chan error)
	go func() { ended <- manager.Start(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ended)
	})
	t.Cleanup(stop)
	return operator{r, manager.Elected(), stop}
}

// counted marks the context of a reconcile that a test calls itself.
type counted struct{}

func (o operator) reconcile(ctx context.Context, t *Tenant) (ctrl.Result, error) {
	return o.Reconcile(context.WithValue(ctx, counted{}, true), ctrl.Request{NamespacedName: client.ObjectKeyFromObject(t)})
}

// create applies tenant.yaml, at a free port of loopback.
func (w *world) create(t testing.TB) *Tenant {
	data, err := os.ReadFile("tenant.yaml")
	require.NoError(t, err)
	var tenant Tenant
	require.NoError(t, yaml.UnmarshalStrict(data, &tenant))
	ports, err := clustertest.FreePorts(1)
	require.NoError(t, err)
	tenant.Spec.Version, tenant.Spec.Endpoint = "v1.34.3", fmt.Sprint("127.0.0.1:", ports[0])
	// kubeadm's rules allow no advertised address on loopback. Nothing dials this one.
	tenant.Spec.Kubeadm = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 192.0.2.1}}\n---\n" + tenant.Spec.Kubeadm
	require.NoError(t, w.admin.Create(t.Context(), &tenant))
	return &tenant
}

// await plays the nodes until the tenant's Ready condition has the reason, for its latest spec.
func (w *world) await(t testing.TB, tenant *Tenant, reason string) *metav1.Condition {
	t.Helper()
	var condition *metav1.Condition
	eventually(t, func(ctx context.Context) error {
		if err := errors.Join(w.runPods(t, tenant), w.admin.Get(ctx, client.ObjectKeyFromObject(tenant), tenant)); err != nil {
			return wait.Fatal(err)
		}
		if condition = meta.FindStatusCondition(tenant.Status.Conditions, ready); condition == nil || condition.Reason != reason || condition.ObservedGeneration != tenant.Generation {
			return fmt.Errorf("the conditions are %v", tenant.Status.Conditions)
		}
		return nil
	})
	return condition
}

// runPods runs the tenant's etcd and API server as processes on loopback, and
// replaces them when their Deployments change. The other two are only said to run.
func (w *world) runPods(t testing.TB, tenant *Tenant) error {
	etcd := func(i int) string { return fmt.Sprint("://127.0.0.1:", w.etcd[i]) }
	onLoopback := map[staticpod.Component]staticpod.Args{
		staticpod.Etcd: {
			{Name: "listen-client-urls", Value: "https" + etcd(0)}, {Name: "advertise-client-urls", Value: "https" + etcd(0)},
			{Name: "listen-peer-urls", Value: "https" + etcd(1)}, {Name: "listen-metrics-urls", Value: "http" + etcd(2)},
		},
		staticpod.APIServer: {{Name: "bind-address", Value: "127.0.0.1"}, {Name: "etcd-servers", Value: "https" + etcd(0)}},
	}
	for _, d := range w.deployments(t, tenant) {
		component := staticpod.Component(d.Labels[selfhosted.ComponentLabel])
		if args, old := onLoopback[component], w.running[d.Name]; args != nil && old.generation != d.Generation {
			if old.Process != nil {
				old.Stop()
			}
			started, err := w.RunDeployment(context.WithoutCancel(t.Context()), &d, args...)
			if err != nil {
				return err
			}
			w.running[d.Name] = process{started, d.Generation}
		}
		if p, runs := w.running[d.Name]; runs && p.Err() != nil {
			return p.Err()
		}
		if component == staticpod.APIServer && wait.APIServerReady(endpoint.MustParse(tenant.Spec.Endpoint), wait.Options{})(t.Context()) != nil {
			continue
		}
		if err := w.MarkRolledOut(t.Context(), &d); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) deployments(t testing.TB, tenant *Tenant) []appsv1.Deployment {
	var list appsv1.DeploymentList
	require.NoError(t, w.admin.List(t.Context(), &list, client.MatchingLabels{selfhosted.InstanceLabel: tenant.Name}))
	return list.Items
}

func (w *world) secret(t testing.TB, name string) *corev1.Secret {
	secret, err := w.Client.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return secret
}

// inside returns a client with the kubeconfig that the tenant's status names.
func (w *world) inside(t testing.TB, tenant *Tenant) kubernetes.Interface {
	admin, err := kubeconfig.Parse(w.secret(t, tenant.Status.KubeconfigSecret).Data["value"])
	require.NoError(t, err)
	config, err := admin.REST()
	require.NoError(t, err)
	return kubernetes.NewForConfigOrDie(config)
}
