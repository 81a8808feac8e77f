package restart_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/cluster/internal/restart/restarttest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// node is a control plane in memory.
type node struct {
	store.Memory
	cluster.Disk
	kubelet.ServiceManager

	t       *testing.T
	runtime restarttest.Kubelet
	probes  string
	// members has a letter for each of etcd's, this node's first: v works, d is down.
	members   string
	etcdErr   error
	unready   atomic.Bool
	client    kubernetes.Interface
	stopped   bool
	events    []string
	writes    int
	lastWrite int
}

var errKilled = errors.New("killed")

func newNode(t *testing.T) *node {
	t.Helper()
	t.Parallel()
	n := &node{t: t, members: "vvv"}
	n.runtime.Files, n.runtime.Start = &n.Memory, func(pod *corev1.Pod) error {
		if slices.Contains(pod.Spec.Containers[0].Command, "--broken") {
			return errors.New("unknown flag: --broken")
		}
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n.unready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	n.probes = server.Listener.Addr().String()

	pods, err := staticpod.Build(staticpod.Options{Version: release.MustParse("1.34.3"), NodeName: "node", Address: netip.MustParseAddr("192.0.2.1")}, staticpod.Components()...)
	require.NoError(t, err)
	for _, pod := range pods {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(1)}}}
		data, err := staticpod.Marshal(pod)
		require.NoError(t, err)
		n.put(path.Join(staticpod.DefaultManifestsDir, pod.Name+".yaml"), "# edited by hand\n"+string(data))
	}
	n.put("/proc/7/cmdline", "kubelet\x00--kubeconfig=/etc/kubernetes/kubelet.conf\x00--config="+kubelet.ConfigPath+"\x00")
	n.put(kubelet.ConfigPath, "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, healthzPort: 0}")
	n.happened()
	return n
}

func (n *node) put(name, content string) {
	require.NoError(n.t, n.Memory.Write(n.t.Context(), name, []byte(content), store.Private))
}

// Write fails from lastWrite on, which leaves the disk as a kill would.
func (n *node) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if n.writes++; n.lastWrite > 0 && n.writes > n.lastWrite {
		return errKilled
	}
	return n.Memory.Write(ctx, name, data, mode)
}

func (*node) Lock(context.Context, func()) (func(), error)   { return func() {}, nil }
func (n *node) Active(context.Context, string) (bool, error) { return !n.stopped, nil }

func (n *node) Restart(context.Context, string) error {
	n.stopped = false
	return n.note("restart kubelet")
}

type etcdClient struct {
	cluster.Etcd
	node *node
}

func (c etcdClient) HandOver(context.Context, string) error { return c.node.note("hand over") }

func (c etcdClient) Health(context.Context) (etcd.Health, error) {
	health := etcd.Health{Quorum: true}
	for i, kind := range c.node.members {
		member := etcd.MemberHealth{Member: etcd.Member{Name: fmt.Sprint("cp", i+1), PeerURLs: []string{fmt.Sprintf("https://192.0.2.%d:2380", i+1)}}}
		if kind == 'd' {
			member.Err = errors.New("connection refused")
		}
		health.Members = append(health.Members, member)
	}
	return health, c.node.etcdErr
}

func (n *node) note(event string) error {
	n.events = append(append(n.events, n.runtime.Events()...), event)
	return nil
}

// happened returns the events since it was last called.
func (n *node) happened() string {
	_, err := n.runtime.Pods(n.t.Context(), "")
	require.NoError(n.t, err)
	events := append(n.events, n.runtime.Events()...)
	n.events = nil
	return strings.ReplaceAll(strings.Join(events, ", "), "kube-", "")
}

func (n *node) plan(run func(context.Context, *cluster.Node) error) cluster.Plan {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Proxy = n, n, n, nil
	host.Hostname = func() (string, error) { return "node", nil }
	host.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", n.probes)
	}
	host.Run = func(context.Context, string, ...string) ([]byte, error) { return nil, errors.ErrUnsupported }
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return &n.runtime, nil }
	host.ConnectAPI = func(context.Context, *rest.Config) (kubernetes.Interface, error) { return n.client, nil }
	host.ConnectEtcd = func(context.Context, store.Store, etcd.Options) (cluster.Etcd, error) {
		return etcdClient{node: n}, nil
	}
	return cluster.NewPlan("test", host, cluster.Step{Name: "restart", Run: run})
}

func (n *node) run(run func(context.Context, *cluster.Node) error) error {
	_, err := n.plan(run).Run(n.t.Context())
	return err
}

func settling(programs ...staticpod.Component) func(context.Context, *cluster.Node) error {
	return func(ctx context.Context, n *cluster.Node) error {
		if err := restart.Owe(ctx, n, programs...); err != nil {
			return err
		}
		return restart.Settle(ctx, n)
	}
}

func replacing(pods ...*corev1.Pod) func(context.Context, *cluster.Node) error {
	return func(ctx context.Context, n *cluster.Node) error { return restart.Replace(ctx, n, pods...) }
}

// pod returns a component's present pod, with more flags.
func (n *node) pod(component staticpod.Component, flags ...string) *corev1.Pod {
	pod, err := staticpod.Read(n.t.Context(), store.Sub(n, staticpod.DefaultManifestsDir), component)
	require.NoError(n.t, err)
	pod.Spec.Containers[0].Command = append(pod.Spec.Containers[0].Command, flags...)
	return pod
}

// files returns the manifests and the debts.
func (n *node) files() map[string]string {
	files := map[string]string{}
	for _, dir := range []string{staticpod.DefaultManifestsDir, kubelet.Dir} {
		names, err := n.List(n.t.Context(), dir)
		require.NoError(n.t, err)
		for _, name := range names {
			data, err := n.Read(n.t.Context(), path.Join(dir, name))
			require.NoError(n.t, err)
			files[name] = string(data)
		}
	}
	return files
}

const etcdUnderItsServer = "hand over, stop apiserver, stop etcd, start etcd, start apiserver"

func TestSettleRestartsEachProgramOnceAndInOrder(t *testing.T) {
	n := newNode(t)
	before := n.files()
	require.NoError(t, n.run(settling(restart.Kubelet, staticpod.Scheduler, staticpod.APIServer, staticpod.ControllerManager, staticpod.Etcd)))
	assert.Equal(t, etcdUnderItsServer+", stop controller-manager, start controller-manager, stop scheduler, start scheduler, restart kubelet", n.happened())
	assert.Equal(t, before, n.files())
	require.NoError(t, n.run(settling()))
	assert.Empty(t, n.happened())
}

func TestAKubeletThatIsDownGoesFirst(t *testing.T) {
	n := newNode(t)
	n.stopped = true
	require.NoError(t, n.run(settling(staticpod.Scheduler, restart.Kubelet)))
	assert.Equal(t, "restart kubelet, stop scheduler, start scheduler", n.happened())
}

func TestReplaceStartsADrainedServerOnce(t *testing.T) {
	n := newNode(t)
	pods := []*corev1.Pod{n.pod(staticpod.APIServer, "--v=2"), n.pod(staticpod.Scheduler), n.pod(staticpod.Etcd, "--log-level=warn")}
	result, err := n.plan(replacing(pods...)).Run(t.Context())
	require.NoError(t, err)
	assert.Equal(t, etcdUnderItsServer, n.happened())
	assert.Len(t, result.Changes.Changed(), 4)
	assert.Equal(t, pods[0], n.pod(staticpod.APIServer))
	require.NoError(t, n.run(replacing(pods...)))
	assert.Empty(t, n.happened())
}

func TestADryRunListsTheRestartsAndDoesNone(t *testing.T) {
	n := newNode(t)
	before := n.files()
	result, err := n.plan(func(ctx context.Context, node *cluster.Node) error {
		return errors.Join(restart.Replace(ctx, node, n.pod(staticpod.Etcd, "--log-level=warn")), settling(restart.Kubelet)(ctx, node))
	}).DryRun().Run(t.Context())
	require.NoError(t, err)
	for _, want := range []string{"restart etcd", "restart kube-apiserver", "restart kubelet", "--log-level=warn"} {
		assert.Contains(t, result.DryRun.String(), want)
	}
	assert.NotContains(t, result.DryRun.String(), "kubeboot")
	assert.Empty(t, n.happened())
	assert.Equal(t, before, n.files())
}

func TestAPodThatDoesNotComeUpIsNamedAndCanBeRolledBack(t *testing.T) {
	n := newNode(t)
	before, old := n.files(), n.pod(staticpod.Etcd)
	err := n.run(replacing(n.pod(staticpod.Etcd, "--broken"), n.pod(staticpod.APIServer, "--v=2")))
	var failed *restart.Error
	require.ErrorAs(t, err, &failed)
	assert.Equal(t, staticpod.Etcd, failed.Program)
	var finding diagnose.Finding
	require.ErrorAs(t, err, &finding)
	assert.Equal(t, diagnose.UnknownFlag, finding.Cause)
	assert.Equal(t, before["kube-apiserver.yaml"], n.files()["kube-apiserver.yaml"])

	n.etcdErr = etcd.ErrUnreachable
	require.NoError(t, n.run(replacing(old)))
	assert.Equal(t, old, n.pod(staticpod.Etcd))
	assert.Len(t, n.files(), len(before), "nothing is owed")
}

func TestAKillLeavesEveryManifestAndARerunFinishes(t *testing.T) {
	t.Parallel()
	for last := 1; last <= 5; last++ {
		t.Run(fmt.Sprint("after write ", last), func(t *testing.T) {
			n := newNode(t)
			file := staticpod.DefaultManifestsDir + "/" + staticpod.APIServer.FileName()
			plain, err := n.Read(t.Context(), file)
			require.NoError(t, err)
			edited := "# audited\n" + strings.Replace(string(plain), "\nspec:\n", "\nspec:\n  fieldOfALaterRelease: true\n", 1)
			n.put(file, edited)
			before, server, pod := n.files(), n.pod(staticpod.APIServer), n.pod(staticpod.Etcd, "--log-level=warn")
			n.lastWrite = last
			require.ErrorIs(t, n.run(replacing(pod)), errKilled)
			assert.Equal(t, server.Spec, n.pod(staticpod.APIServer).Spec)
			n.lastWrite = 0
			require.NoError(t, n.run(replacing(pod)))
			require.NoError(t, n.run(settling()))
			assert.Equal(t, pod, n.pod(staticpod.Etcd))
			assert.Equal(t, server, n.pod(staticpod.APIServer))
			assert.Len(t, n.files(), len(before), "nothing is owed")
			kept, err := n.Read(t.Context(), file)
			require.NoError(t, err)
			assert.Equal(t, edited, string(kept))
		})
	}
}

func TestEtcdIsStoppedOnlyIfItCanBeSpared(t *testing.T) {
	t.Parallel()
	for _, members := range []string{"v", "vv", "ddv", "vvvvd"} {
		t.Run(members, func(t *testing.T) {
			n := newNode(t)
			n.members = members
			require.NoError(t, n.run(settling(staticpod.Etcd)))
			assert.Contains(t, n.happened(), "stop apiserver, stop etcd, start etcd, start apiserver")
		})
	}
	t.Run("another is down", func(t *testing.T) {
		n := newNode(t)
		n.members = "vvd"
		before := n.files()
		var waiting *cluster.WaitingError
		require.ErrorAs(t, n.run(replacing(n.pod(staticpod.Etcd, "--log-level=warn"))), &waiting)
		assert.Equal(t, []string{"cp3"}, waiting.Nodes)
		assert.Empty(t, n.happened())
		assert.Equal(t, before, n.files())
	})
	t.Run("it cannot be asked", func(t *testing.T) {
		n := newNode(t)
		n.etcdErr = etcd.ErrUntrusted
		require.ErrorIs(t, n.run(settling(staticpod.Etcd, staticpod.Scheduler)), etcd.ErrUntrusted)
		assert.Empty(t, n.happened())

		n.unready.Store(true)
		var waiting *cluster.WaitingError
		require.ErrorAs(t, n.run(func(ctx context.Context, n *cluster.Node) error { return restart.Settle(ctx, n, restart.IgnoreQuorum) }), &waiting)
		assert.Subset(t, strings.Split(n.happened(), ", "), []string{"start etcd", "start apiserver", "start scheduler"})
	})
}

func TestAnEtcdThatRunsAndNeverBecameReadyCanBeRolledBack(t *testing.T) {
	n := newNode(t)
	n.etcdErr = etcd.ErrUnreachable
	n.unready.Store(true)
	n.runtime.Start = func(*corev1.Pod) error { n.unready.Store(false); return nil }
	require.NoError(t, n.run(replacing(n.pod(staticpod.Etcd, "--log-level=warn"))))
}

func TestAClientThatGaveUpOnTheAPIServerIsStartedAgain(t *testing.T) {
	n := newNode(t)
	n.runtime.Start = func(*corev1.Pod) error { return errors.New("leaderelection lost") }
	require.NoError(t, n.run(func(ctx context.Context, n *cluster.Node) error {
		return restart.RemovePods(ctx, n, staticpod.Scheduler)
	}))
	n.happened()
	n.runtime.Start = nil
	require.NoError(t, n.run(settling(staticpod.APIServer)))
	assert.Equal(t, "stop apiserver, start apiserver, start scheduler", n.happened())
}

func TestWhatCannotBeRestartedIsRefused(t *testing.T) {
	n := newNode(t)
	require.ErrorContains(t, n.run(settling("kube-proxy")), `cannot restart "kube-proxy"`)
	require.ErrorContains(t, n.run(replacing(n.pod(staticpod.Scheduler, "--v=2"), n.pod(staticpod.Scheduler))), "at most once")
	n.put(kubelet.Dir+"/kubeboot-restart-v2-etcd", "")
	require.ErrorContains(t, n.run(settling()), "newer format")
	assert.Empty(t, n.happened())
}
