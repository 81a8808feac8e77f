package cluster

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

// dryEdges stand between a run and its host. They are all that there is to a
// dry run: no step knows that it is in one.
type dryEdges struct {
	plan  dryrun.Plan
	files *store.Overlay

	mu       sync.Mutex
	clusters []*dryrun.Cluster
	runtimes []*cri.DryRun
}

func swapEdges(n *Node) *dryEdges {
	host := n.Host
	d := &dryEdges{files: store.NewOverlay(host.Files)}
	n.Host.Files = d.files
	n.Host.Services = dryServices{host.Services, &d.plan}
	n.Host.Disk = &dryDisk{Disk: host.Disk, plan: &d.plan}
	n.Host.ConnectAPI = func(ctx context.Context, config *rest.Config) (kubernetes.Interface, error) {
		client, err := host.ConnectAPI(ctx, config)
		if err != nil {
			return nil, err
		}
		n.closeLater(client)
		if n.plan.flow.name == initFlow && !n.finished && !answers(ctx, client) {
			return d.track(dryrun.NewCluster()), nil // the server that init would start is empty
		}
		cluster, err := dryrun.ReadThrough(config)
		if err != nil {
			return nil, err
		}
		return d.track(cluster), nil
	}
	n.Host.ConnectRuntime = func(socket string, dial endpoint.Dialer) (cri.Runtime, error) {
		runtime, err := host.ConnectRuntime(socket, dial)
		if err != nil {
			return nil, err
		}
		n.closeLater(runtime)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.runtimes = append(d.runtimes, cri.NewDryRun(runtime))
		return d.runtimes[len(d.runtimes)-1], nil
	}
	n.Host.ConnectEtcd = func(ctx context.Context, pki store.Store, opts etcd.Options) (Etcd, error) {
		client, err := host.ConnectEtcd(ctx, pki, opts)
		if err != nil {
			return nil, err
		}
		n.closeLater(client)
		return &dryEtcd{Etcd: client, plan: &d.plan}, nil
	}
	n.await = func(*Node, context.Context, func(context.Context) error) error { return nil }
	n.perform = func(_ context.Context, what string, _ func(context.Context) error) error {
		if what != "" {
			d.plan.AddAction("%s", what)
		}
		return nil
	}
	n.nodeClient = func(n *Node, ctx context.Context) (kubernetes.Interface, error) {
		name := n.Config.Registration().Name
		if client, err := n.Client(ctx); err == nil {
			if _, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err == nil {
				return client, nil
			}
		}
		return d.track(dryrun.NewCluster(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})), nil
	}
	return d
}

// answers reports whether an API server is up, after one look.
func answers(ctx context.Context, client kubernetes.Interface) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return systemNamespace(ctx, client) == nil
}

func (d *dryEdges) track(cluster *dryrun.Cluster) kubernetes.Interface {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clusters = append(d.clusters, cluster)
	return cluster
}

func (d *dryEdges) collect(ctx context.Context) (*dryrun.Plan, error) {
	for _, cluster := range d.clusters {
		d.plan.AddObjects(cluster)
	}
	for _, runtime := range d.runtimes {
		for _, image := range runtime.Pulled() {
			d.plan.AddAction("pull %s", image)
		}
		if removed := runtime.Removed(); len(removed) > 0 {
			d.plan.AddAction("remove %d pods", len(removed))
		}
	}
	return &d.plan, d.plan.AddFiles(ctx, d.files)
}

type dryServices struct {
	kubelet.ServiceManager
	plan *dryrun.Plan
}

func (s dryServices) Start(_ context.Context, name string) error   { return s.would("start", name) }
func (s dryServices) Stop(_ context.Context, name string) error    { return s.would("stop", name) }
func (s dryServices) Restart(_ context.Context, name string) error { return s.would("restart", name) }

func (s dryServices) would(verb, name string) error {
	s.plan.AddAction("%s %s", verb, name)
	return nil
}

type dryDisk struct {
	Disk
	plan *dryrun.Plan

	mu        sync.Mutex
	unmounted []string
}

func (*dryDisk) Lock(context.Context, func()) (func(), error) { return func() {}, nil }
func (*dryDisk) MakePrivateDir(context.Context, string) error { return nil }

func (d *dryDisk) RemoveAll(_ context.Context, dir string) error {
	d.plan.AddAction("delete the folder %s", dir)
	return nil
}

func (d *dryDisk) Rename(_ context.Context, from, to string) error {
	d.plan.AddAction("move %s to %s", from, to)
	return nil
}

func (d *dryDisk) WriteFrom(_ context.Context, file string, _ func(io.Writer) error) error {
	d.plan.AddAction("write %s", file)
	return nil
}

func (d *dryDisk) Unmount(_ context.Context, dir string, _ []string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unmounted = append(d.unmounted, dir)
	d.plan.AddAction("unmount %s", dir)
	return nil
}

func (d *dryDisk) Mounts(ctx context.Context) ([]string, error) {
	mounts, err := d.Disk.Mounts(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(mounts, func(mount string) bool { return slices.Contains(d.unmounted, mount) }), err
}
