package rotate_test

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart/restarttest"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

var errKilled = errors.New("killed")

// rootWorld is a real control plane whose processes a stand-in kubelet restarts.
type rootWorld struct {
	t        *testing.T
	cluster  *clustertest.Cluster
	first    *rootNode
	mu       sync.Mutex
	programs map[string]*clustertest.Process
}

// rootNode is a node in a folder. The first one's /etc/kubernetes is the real control plane's.
type rootNode struct {
	store.Store
	cluster.Disk
	*restarttest.Kubelet

	world    *rootWorld
	restarts []string
	// writesLeft counts down to a kill, if it is positive.
	writesLeft int
}

// mounted is a node's root folder, with one folder at both of its paths.
type mounted struct {
	store.Dir
	real, at string
}

func (m mounted) path(name string) string {
	name = path.Join("/", name)
	for _, prefix := range []string{m.at, kubeconfig.DefaultDir} {
		if rest, within := strings.CutPrefix(name+"/", prefix+"/"); within {
			return path.Join(m.real, rest)
		}
	}
	return path.Join(string(m.Dir), name)
}

func (m mounted) Read(ctx context.Context, name string) ([]byte, error) {
	return store.Dir("/").Read(ctx, m.path(name))
}

func (m mounted) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return store.Dir("/").Write(ctx, m.path(name), data, mode)
}

func (m mounted) Remove(ctx context.Context, name string) error {
	return store.Dir("/").Remove(ctx, m.path(name))
}

func (m mounted) List(ctx context.Context, dir string) ([]string, error) {
	return store.Dir("/").List(ctx, m.path(dir))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRootWorld(t *testing.T, top staticpod.Component) *rootWorld {
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{top}})
	w := &rootWorld{t: t, cluster: c, programs: map[string]*clustertest.Process{}}
	w.first = w.newNode("node", c.Dir, true)
	for _, pod := range c.Pods {
		w.programs[pod.Name] = c.Process(staticpod.Component(pod.Name))
	}
	w.first.Start = w.start
	return w
}

func (w *rootWorld) start(pod *corev1.Pod) error {
	w.stop(pod.Name)
	process, err := clustertest.Run(w.t.Context(), w.cluster.Programs, pod, clustertest.RunOptions{})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.programs[pod.Name] = process
	return err
}

func (w *rootWorld) stop(program string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if process := w.programs[program]; process != nil {
		process.Stop()
	}
}

// join adds a worker, or a control plane with copies of the first one's files and no processes.
func (w *rootWorld) join(name string, controlPlane bool) *rootNode {
	ctx, dir := w.t.Context(), store.Dir(w.t.TempDir())
	files := []string{"pki/ca.crt"}
	if controlPlane {
		files = append(files, "pki/ca.key", "pki/sa.key", "pki/sa.pub", kubeconfig.SuperAdminFile, "manifests/kube-apiserver.yaml")
	}
	for _, file := range files {
		require.NoError(w.t, dir.Write(ctx, file, must(store.Dir(w.cluster.Dir).Read(ctx, file)), store.Private))
	}
	return w.newNode(name, string(dir), controlPlane)
}

func (w *rootWorld) newNode(name, dir string, controlPlane bool) *rootNode {
	ctx := w.t.Context()
	n := &rootNode{Store: mounted{store.Dir(w.t.TempDir()), dir, w.cluster.Dir}, world: w}
	n.Kubelet = &restarttest.Kubelet{Files: n.Store}
	ca := must(pki.LoadCA(ctx, w.cluster.PKI, pki.ClusterCA))
	n.put(kubelet.KubeconfigPath, must(must(kubeconfig.ForClient(w.cluster.Endpoint, ca, kubeconfig.Kubelet(name), kubeconfig.Options{KeyType: pki.ECDSAP256})).Marshal()))
	n.put(kubelet.ConfigPath, []byte("{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, healthzPort: 0, rotateCertificates: true, serverTLSBootstrap: true}"))
	n.put("/proc/7/cmdline", []byte("kubelet\x00--kubeconfig="+kubelet.KubeconfigPath+"\x00--config="+kubelet.ConfigPath+"\x00"))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if controlPlane {
		node.Labels = map[string]string{kubelet.ControlPlaneLabel: ""}
	}
	must(w.admin().CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}))
	must(n.Pods(ctx, ""))
	n.Events()
	return n
}

// admin is a client with the first node's credentials as they are now.
func (w *rootWorld) admin() kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(must(must(kubeconfig.LoadFile(w.t.Context(), path.Join(w.cluster.Dir, kubeconfig.SuperAdminFile))).REST()))
}

func (w *rootWorld) state(root rotation.Root) rotation.State {
	return must(rotation.Read(w.t.Context(), w.admin(), root))
}

// eventually waits for what a controller or a cache takes a moment over.
func (w *rootWorld) eventually(condition wait.Condition) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), 2*time.Minute)
	defer cancel()
	require.NoError(w.t, wait.For(ctx, condition))
}

func (n *rootNode) client(file string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(must(must(kubeconfig.Load(n.world.t.Context(), n.Store, kubeconfig.DefaultDir+"/"+file)).REST()))
}

func (n *rootNode) put(file string, data []byte) {
	require.NoError(n.world.t, n.Store.Write(n.world.t.Context(), file, data, store.Private))
}

func (n *rootNode) get(file string) string {
	data, _ := n.Read(n.world.t.Context(), path.Join(kubeconfig.DefaultDir, file)) // absent is empty
	return string(data)
}

func (n *rootNode) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if n.writesLeft == 1 {
		return errKilled
	}
	n.writesLeft = max(n.writesLeft-1, 0)
	return n.Store.Write(ctx, name, data, mode)
}

func (*rootNode) Lock(context.Context, func()) (func(), error) { return func() {}, nil }

type rootServices struct {
	kubelet.ServiceManager
	node *rootNode
}

func (rootServices) Active(context.Context, string) (bool, error) { return true, nil }

func (s rootServices) Restart(_ context.Context, name string) error {
	s.node.restarts = append(s.node.restarts, name)
	return nil
}

func (n *rootNode) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	err := n.Kubelet.StopContainer(ctx, id, grace)
	for _, event := range n.Events() {
		if program, stopped := strings.CutPrefix(event, "stop "); stopped {
			if n.restarts = append(n.restarts, program); n == n.world.first {
				n.world.stop(program)
			}
		}
	}
	return err
}

// restarted returns, and forgets, the programs that were restarted.
func (n *rootNode) restarted() (programs []string) {
	programs, n.restarts = n.restarts, nil
	return programs
}

func (n *rootNode) plan(root rotation.Root, opts rotate.RootOptions) cluster.Plan {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Proxy = n, n, rootServices{node: n}, nil
	host.Run = func(context.Context, string, ...string) ([]byte, error) { return nil, errors.ErrUnsupported }
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return n, nil }
	return rotate.Root(host, root, opts)
}

func (n *rootNode) run(root rotation.Root, opts rotate.RootOptions) error {
	_, err := n.plan(root, opts).Run(n.world.t.Context())
	return err
}

// waitsFor runs the plan, which must end by waiting for just these.
func (n *rootNode) waitsFor(t *testing.T, root rotation.Root, opts rotate.RootOptions, names ...string) *cluster.WaitingError {
	t.Helper()
	var waiting *cluster.WaitingError
	require.ErrorAs(t, n.run(root, opts), &waiting)
	require.ElementsMatch(t, names, waiting.Nodes, waiting.Error())
	return waiting
}
