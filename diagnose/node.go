package diagnose

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// probeTimeout bounds each connection that is tried, so that one dead address
// does not keep the other findings waiting.
const probeTimeout = 8 * time.Second

// Node is the node to look at. Only Machine must be set.
type Node struct {
	// Machine is how the node is reached: [preflight.Local] for this one.
	Machine preflight.Machine
	// Runtime is its container runtime. Nil connects to the kubelet's.
	Runtime cri.Runtime
	// KubernetesDir holds the kubeconfigs. The default is /etc/kubernetes.
	KubernetesDir string
	// Now is the node's clock. The default is [time.Now].
	Now func() time.Time
}

func (n Node) withDefaults() Node {
	n.KubernetesDir = cmp.Or(n.KubernetesDir, kubeconfig.DefaultDir)
	if n.Now == nil {
		n.Now = time.Now
	}
	return n
}

// look is what is known of a node at one moment: all that is cheap to learn.
type look struct {
	Node
	// process is the kubelet's, if running.
	process  preflight.Process
	running  bool
	settings kubelet.Settings
	// settingsErr is why settings holds only defaults and the process's flags.
	settingsErr error
	// kubeletLog is the log of the running kubelet, or else of the last one.
	kubeletLog func() []string

	manifests map[staticpod.Component]*corev1.Pod
	invalid   Findings

	status     cri.Status
	pods       []cri.Pod
	runtimeErr error
}

// look gathers the evidence. Call done when finished with it.
func (n Node) look(ctx context.Context) (l *look, done func()) {
	l = &look{Node: n}
	l.kubeletLog = sync.OnceValue(func() []string {
		if l.running {
			return n.runningKubeletLog(ctx, l.process.PID)
		}
		lines, _ := n.lastKubeletLog(ctx)
		return lines
	})
	l.readKubelet(ctx)
	l.readManifests(ctx)
	done = func() {}
	if l.Runtime == nil {
		client, err := cri.Connect(l.settings.CRISocket, n.Machine.Dial)
		if err != nil {
			l.runtimeErr = err
			return l, done
		}
		l.Runtime, done = client, func() { client.Close() }
	}
	if l.status, l.runtimeErr = l.Runtime.Status(ctx); l.runtimeErr == nil {
		l.pods, l.runtimeErr = l.Runtime.Pods(ctx, metav1.NamespaceSystem)
	}
	return l, done
}

// readKubelet learns the kubelet's settings. A running kubelet's real command
// line outranks its files, as it does for the kubelet itself.
func (l *look) readKubelet(ctx context.Context) {
	l.process, l.running = l.Machine.Find(ctx, "kubelet")
	flag := l.process.Flag
	l.settings, l.settingsErr = kubelet.ReadSettings(ctx, configAt{l.Machine.Files, flag("config")})
	s := &l.settings
	if l.settingsErr != nil {
		s.Health = endpoint.FromAddr(endpoint.Loopback(netip.IPv4Unspecified()), endpoint.KubeletHealthPort)
	}
	if l.withoutConfig() {
		s.CgroupDriver = cri.CgroupFS
	}
	s.CgroupDriver = cmp.Or(flag("cgroup-driver"), s.CgroupDriver)
	s.StaticPodPath = cmp.Or(flag("pod-manifest-path"), s.StaticPodPath, path.Join(l.KubernetesDir, "manifests"))
	if s.CRISocket = cmp.Or(flag("container-runtime-endpoint"), s.CRISocket); s.CRISocket == "" && l.Runtime == nil {
		s.CRISocket, _ = cri.Detect(ctx, l.Machine.Dial)
	}
	if port, err := strconv.ParseUint(flag("healthz-port"), 10, 16); err == nil && port == 0 {
		s.Health = endpoint.Endpoint{}
	} else if err == nil {
		s.Health = endpoint.New(s.Health.Host(), uint16(port))
	}
}

// withoutConfig reports whether a kubelet runs on its flags alone.
func (l *look) withoutConfig() bool {
	return l.running && l.process.Flag("config") == "" && l.process.Flag("config-dir") == ""
}

// configAt is a node's files, with the kubelet's configuration taken from where it really is.
type configAt struct {
	store.Store
	file string
}

func (c configAt) Read(ctx context.Context, name string) ([]byte, error) {
	if name == kubelet.ConfigPath {
		name = cmp.Or(c.file, name)
	}
	return c.Store.Read(ctx, name)
}

func (l *look) manifestStore() store.Store {
	return store.Sub(l.Machine.Files, l.settings.StaticPodPath)
}

func (l *look) manifestFile(c staticpod.Component) string {
	return path.Join(l.settings.StaticPodPath, c.FileName())
}

func (l *look) readManifests(ctx context.Context) {
	l.manifests = map[staticpod.Component]*corev1.Pod{}
	for _, c := range staticpod.Components() {
		pod, err := staticpod.Read(ctx, l.manifestStore(), c)
		if err == nil && len(pod.Spec.Containers) == 0 {
			err = errors.New("the pod has no container")
		}
		if err == nil {
			l.manifests[c] = pod
		} else if !errors.Is(err, fs.ErrNotExist) {
			l.invalid = append(l.invalid, fileInvalid(l.manifestFile(c), err))
		}
	}
}

func fileInvalid(file string, err error) Finding {
	return newFinding(FileInvalid, file, "correct the file, or restore it from a backup", err.Error())
}

// flag returns the value of a flag in a component's manifest, or "".
func (l *look) flag(c staticpod.Component, name string) string {
	pod, ok := l.manifests[c]
	if !ok {
		return ""
	}
	return preflight.Process{Args: commandOf(mainContainer(pod))}.Flag(name)
}

// mainContainer is the container named for the pod. A patch may put a sidecar before it.
func mainContainer(pod *corev1.Pod) corev1.Container {
	return pod.Spec.Containers[max(0, slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == pod.Name }))]
}

func commandOf(c corev1.Container) []string { return slices.Concat(c.Command, c.Args) }
