package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	recordPath = kubelet.Dir + "/kubeboot.json"
	etcdData   = "/var/lib/etcd/member/snap/db"
	caPath     = pki.DefaultDir + "/ca.crt"
)

// node is a machine that exists only as a folder. It is its own service
// manager, disk and container runtime, and plays the kubelet.
type node struct {
	w       *world
	name    string
	address netip.Addr
	files   store.Dir
	front   *httptest.Server
	lock    chan struct{}
	// beforeWrite, if set, can fail each change that a flow makes to a file.
	beforeWrite func() error

	mu      sync.Mutex
	running bool
	// actions are all effects other than on files, such as "restart kubelet".
	actions        []string
	images, mounts []string
	pods           []cri.Pod
	// busy is a mount that cannot be taken away.
	busy string
}

func (w *world) node(name string) *node {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := &node{w: w, name: name, lock: make(chan struct{}, 1), address: netip.AddrFrom4([4]byte{192, 0, 2, byte(len(w.nodes) + 1)})}
	n.files = store.Dir(filepath.Join(must(filepath.EvalSymlinks(w.dir)), n.address.String()))
	n.put("/proc/stat", "cpu 1\ncpu0 1\ncpu1 1\n")
	n.put("/proc/meminfo", "MemTotal: 4000000 kB\n")
	n.put("/proc/swaps", "Filename Type Size Used Priority\n")
	n.put("/proc/sys/net/ipv4/ip_forward", "1\n")
	n.put("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory hugetlb pids\n")
	n.front = n.serveAPI()
	w.nodes = append(w.nodes, n)
	return n
}

func (n *node) host() cluster.Host {
	return cluster.Host{
		Machine: preflight.Machine{
			Files:    failingDir{n.files, &n.beforeWrite, n.notice},
			Tail:     func(ctx context.Context, file string, _ int64) ([]byte, error) { return n.files.Read(ctx, file) },
			EUID:     func() int { return 0 },
			Hostname: func() (string, error) { return n.name, nil },
			Getenv:   func(string) string { return "" },
			LookPath: func(program string) (string, error) { return "/bin/" + program, nil },
			Run:      runProgram,
			Listen:   func(context.Context, string, string) (net.Listener, error) { return freePort{}, nil },
			Resolve:  func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{n.address}, nil },
			Dial:     n.dial,
		},
		Services: n,
		Disk:     n,
		Address:  func(netip.Addr) (netip.Addr, error) { return n.address, nil },
		ConnectAPI: func(_ context.Context, config *rest.Config) (kubernetes.Interface, error) {
			if config = n.w.faults.Wrap(config); !n.w.inMemory {
				return cluster.ConnectAPI(config)
			}
			config.ContentType = runtime.ContentTypeJSON
			return kubernetes.NewForConfig(config)
		},
		ConnectRuntime: func(string, endpoint.Dialer) (cri.Runtime, error) { return n, nil },
		ConnectEtcd: func(context.Context, store.Store, etcd.Options) (cluster.Etcd, error) {
			return etcdClient{&n.w.etcd, n}, nil
		},
	}
}

func runProgram(_ context.Context, program string, args ...string) ([]byte, error) {
	switch filepath.Base(program) + " " + args[0] {
	case "kubelet --version":
		return []byte("Kubernetes v1.34.3\n"), nil
	case "systemctl is-enabled":
		return []byte("enabled\n"), nil
	}
	return nil, errors.New("exit status 1")
}

type freePort struct{ net.Listener }

func (freePort) Close() error { return nil }

// dial reaches the test's own servers, and refuses every other address.
func (n *node) dial(ctx context.Context, network, address string) (net.Conn, error) {
	target := ""
	switch _, port, _ := net.SplitHostPort(address); {
	case n.w.outside != nil && address == n.w.outside.Endpoint.String():
		target = address
	case port == "10248" && n.runs(""), port == "2381" && n.runs(staticpod.Etcd) && n.has(etcdData):
		target = n.w.healthy.Listener.Addr().String()
	case port == "10257" && n.runs(staticpod.ControllerManager), port == "10259" && n.runs(staticpod.Scheduler):
		target = n.front.Listener.Addr().String()
	case port == "6443" && !n.w.down.Load():
		for _, other := range slices.Backward(n.w.all()) {
			if (address == balancer || address == other.address.String()+":6443") && other.runs(staticpod.APIServer) {
				target = other.front.Listener.Addr().String()
			}
		}
	}
	if target == "" {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	return new(net.Dialer).DialContext(ctx, "tcp", target)
}

// runs reports whether the kubelet runs and, if one is named, has the component.
func (n *node) runs(component staticpod.Component) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.running && (component == "" || n.has(manifestPath(component)))
}

func manifestPath(component staticpod.Component) string {
	return staticpod.DefaultManifestsDir + "/" + component.FileName()
}

func (n *node) pki() store.Store { return store.Sub(n.files, pki.DefaultDir) }

func (n *node) put(name, content string) {
	check(os.MkdirAll(filepath.Dir(n.files.Locate(name)), 0o700))
	check(os.WriteFile(n.files.Locate(name), []byte(content), 0o600))
}

func (n *node) has(name string) bool {
	_, err := os.Stat(n.files.Locate(name))
	return err == nil
}

func (n *node) read(name string) string { return string(must(os.ReadFile(n.files.Locate(name)))) }

func (n *node) remove(name string) { check(os.RemoveAll(n.files.Locate(name))) }

// disk returns the content of every file but the kernel's.
func (n *node) disk() map[string]string {
	files := map[string]string{}
	check(fs.WalkDir(os.DirFS(string(n.files)), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "proc" || name == "sys" {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() {
			data, _ := os.ReadFile(n.files.Locate(name)) // a link to a folder has no content
			files["/"+name] = string(data)
		}
		return err
	}))
	return files
}

// act notes an effect and has it, unless ctx has ended.
func (n *node) act(ctx context.Context, action string, effect func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.actions = append(n.actions, action)
	effect()
	return nil
}

func (n *node) Start(ctx context.Context, name string) error { return n.Restart(ctx, name) }

func (n *node) Stop(ctx context.Context, name string) error {
	return n.act(ctx, "stop "+name, func() { n.running = false })
}

func (n *node) Restart(ctx context.Context, name string) error {
	if err := n.act(ctx, "restart "+name, func() { n.running = true }); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx) // a kubelet outlives the run that started it
	return errors.Join(n.bootstrap(ctx), n.register(ctx), n.startEtcd(ctx))
}

func (n *node) Active(_ context.Context, name string) (bool, error) {
	return name == kubelet.Service && n.runs(""), nil
}

func (*node) Enabled(context.Context, string) (bool, error) { return true, nil }

func (n *node) nodeName(ctx context.Context) string {
	settings, _ := kubelet.ReadSettings(ctx, n.files)
	return cmp.Or(settings.NodeName, strings.ToLower(n.name))
}

// bootstrap leaves what a kubelet leaves once its certificate is signed.
func (n *node) bootstrap(ctx context.Context) error {
	if n.has(kubelet.KubeconfigPath) || !n.has(kubelet.BootstrapKubeconfigPath) {
		return nil
	}
	ca, name := must(n.w.ca(ctx)), n.nodeName(ctx)
	server := must(must(kubeconfig.Load(ctx, n.files, kubelet.BootstrapKubeconfigPath)).Server())
	must(kubeconfig.Ensure(ctx, store.Sub(n.files, kubeconfig.DefaultDir), ca, kubeconfig.Options{KeyType: pki.ECDSAP256},
		kubeconfig.File{Name: kubeconfig.KubeletFile, Server: server, User: kubeconfig.Kubelet(name)}))
	must(kubelet.SeedCertificate(ctx, n.files, ca, name, kubelet.SeedOptions{}))
	_, err := kubelet.UseRotatingCertificate(ctx, n.files, "")
	return err
}

func (n *node) register(ctx context.Context) error {
	name := n.nodeName(ctx)
	n.mu.Lock()
	n.pods = []cri.Pod{{ID: "web", Name: "web", Namespace: "default", Ready: true}}
	n.mu.Unlock()
	_, err := n.w.admin.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	return unlessExists(err)
}

func (n *node) notice(ctx context.Context, file string) error {
	if path.Base(file) != staticpod.Etcd.FileName() || n.w.etcd.stillborn {
		return nil
	}
	return n.startEtcd(ctx)
}

// startEtcd runs the etcd manifest, if there is one.
func (n *node) startEtcd(ctx context.Context) error {
	if !n.runs(staticpod.Etcd) {
		return nil
	}
	pod := must(staticpod.Read(ctx, store.Sub(n.files, staticpod.DefaultManifestsDir), staticpod.Etcd))
	n.put(etcdData, "the data")
	n.w.etcd.started(n)
	pod.Name, pod.Annotations[corev1.MirrorPodAnnotationKey] = "etcd-"+n.nodeName(ctx), "hash"
	pod.Spec = corev1.PodSpec{NodeName: n.nodeName(ctx), Containers: []corev1.Container{{Name: "etcd", Image: "etcd"}}}
	_, err := n.w.admin.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return unlessExists(err)
}

func unlessExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
