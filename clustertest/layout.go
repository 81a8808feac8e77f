package clustertest

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

// NodeName is the name in the control plane's certificates, and that of its
// etcd member. No Node of that name is registered.
const NodeName = "control-plane"

// The folders below a control plane's own, which holds the kubeconfigs.
const (
	PKIDir       = "pki"
	ManifestsDir = "manifests"
)

// Layout describes a control plane that keeps to one folder and to loopback.
// [Start] writes and runs one; use it yourself to take those steps one by one.
type Layout struct {
	// Endpoint is the API server's address, and Etcd is where etcd serves clients.
	Endpoint, Etcd endpoint.Endpoint
	// Certificates belong in [PKIDir].
	Certificates pki.Set
	// Kubeconfigs belong in the folder itself.
	Kubeconfigs []kubeconfig.File
	// Pods belong in [ManifestsDir]. They are in the order in which they start.
	Pods []*corev1.Pod
}

// listeners are the addresses that a control plane listens on.
type listeners struct{ apiServer, controllerManager, scheduler, etcd, etcdPeer, etcdMetrics endpoint.Endpoint }

// NewLayout describes the control plane of opts in dir, an absolute path. It
// reserves ports, and writes nothing.
func NewLayout(dir string, opts Options) (Layout, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return Layout{}, err
	}
	on, err := opts.listeners()
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Endpoint: on.apiServer, Etcd: on.etcd}
	layout.Certificates, err = pki.ClusterSet(pki.ClusterOptions{
		Version: opts.Version, NodeName: NodeName, Address: opts.Address, Network: opts.Network,
		APIServerNames: append([]string{"localhost"}, opts.APIServerNames...), KeyType: opts.KeyType,
	})
	if err != nil {
		return Layout{}, err
	}
	layout.Kubeconfigs = []kubeconfig.File{
		{Name: kubeconfig.AdminFile, Server: on.apiServer, User: kubeconfig.Admin},
		{Name: kubeconfig.SuperAdminFile, Server: on.apiServer, User: kubeconfig.SuperAdmin},
		{Name: kubeconfig.ControllerManagerFile, Server: on.apiServer, User: kubeconfig.ControllerManager},
		{Name: kubeconfig.SchedulerFile, Server: on.apiServer, User: kubeconfig.Scheduler},
	}
	if layout.Pods, err = staticpod.Build(opts.podOptions(filepath.ToSlash(dir), on), opts.Components...); err != nil {
		return Layout{}, err
	}
	return layout, nil
}

func (o Options) withDefaults() (Options, error) {
	o.Version = versionOrDefault(o.Version)
	o.KeyType = cmp.Or(o.KeyType, pki.ECDSAP256)
	if o.Address = cmp.Or(o.Address.Unmap(), netip.MustParseAddr("127.0.0.1")); !o.Address.IsLoopback() {
		return o, fmt.Errorf("%w: %s is not a loopback address, such as 127.0.0.1 or ::1", endpoint.ErrInvalid, o.Address)
	}
	if o.Address.Is6() && o.Network.Services.IsZero() {
		o.Network.Services = endpoint.MustParseSubnets("fd00:96::/112")
	}
	all, asked := staticpod.Components(), o.Components
	for _, c := range asked {
		if !slices.Contains(all, c) {
			return o, fmt.Errorf("%w component %q: it must be one of %v", staticpod.ErrInvalid, c, all)
		}
	}
	o.Components = slices.DeleteFunc(all, func(c staticpod.Component) bool {
		needed := slices.ContainsFunc(asked, func(other staticpod.Component) bool { return other == c || stage(other) > stage(c) })
		return len(asked) > 0 && !needed
	})
	for c := range o.Args {
		if !slices.Contains(o.Components, c) {
			return o, fmt.Errorf("%w arguments for %q: only %v run", staticpod.ErrInvalid, c, o.Components)
		}
	}
	return o, nil
}

// stage orders the components: each needs those of all earlier stages.
func stage(c staticpod.Component) int {
	switch c {
	case staticpod.Etcd:
		return 0
	case staticpod.APIServer:
		return 1
	}
	return 2
}

func (o Options) listeners() (listeners, error) {
	ports := []uint16{
		endpoint.APIServerPort, endpoint.ControllerManagerPort, endpoint.SchedulerPort,
		endpoint.EtcdClientPort, endpoint.EtcdPeerPort, endpoint.EtcdMetricsPort,
	}
	if !o.StandardPorts {
		var err error
		if ports, err = FreePorts(len(ports)); err != nil {
			return listeners{}, err
		}
	}
	at := func(i int) endpoint.Endpoint { return endpoint.FromAddr(o.Address, ports[i]) }
	return listeners{at(0), at(1), at(2), at(3), at(4), at(5)}, nil
}

func (o Options) podOptions(dir string, on listeners) staticpod.Options {
	address := staticpod.Arg{Name: "bind-address", Value: o.Address.String()}
	port := func(e endpoint.Endpoint) staticpod.Arg {
		return staticpod.Arg{Name: "secure-port", Value: strconv.Itoa(int(e.Port()))}
	}
	// There is one of each, and a lease would only delay a restart or be lost under load.
	alone := staticpod.Arg{Name: "leader-elect", Value: "false"}
	with := func(c staticpod.Component, args ...staticpod.Arg) staticpod.ComponentOptions {
		return staticpod.ComponentOptions{Args: staticpod.Args(args).With(o.Args[c]...)}
	}
	return staticpod.Options{
		Version: o.Version, NodeName: NodeName, Address: o.Address, BindPort: on.apiServer.Port(), Network: o.Network,
		CertificatesDir: path.Join(dir, PKIDir), KubeconfigDir: dir,
		Etcd: staticpod.EtcdOptions{DataDir: path.Join(dir, "etcd"), ComponentOptions: with(staticpod.Etcd,
			staticpod.Arg{Name: "listen-client-urls", Value: on.etcd.URL()},
			staticpod.Arg{Name: "advertise-client-urls", Value: on.etcd.URL()},
			staticpod.Arg{Name: "listen-peer-urls", Value: on.etcdPeer.URL()},
			staticpod.Arg{Name: "initial-advertise-peer-urls", Value: on.etcdPeer.URL()},
			staticpod.Arg{Name: "listen-metrics-urls", Value: "http://" + on.etcdMetrics.String()},
		)},
		APIServer: with(staticpod.APIServer, address,
			staticpod.Arg{Name: "etcd-servers", Value: on.etcd.URL()},
			// The "kubernetes" Service may not point at a loopback address.
			staticpod.Arg{Name: "endpoint-reconciler-type", Value: "none"},
		),
		ControllerManager: with(staticpod.ControllerManager, address, port(on.controllerManager), alone,
			// It creates this folder, which is below /usr by default.
			staticpod.Arg{Name: "flex-volume-plugin-dir", Value: path.Join(dir, "flexvolume")},
			// Its own rate limit would spread the start of its controllers over seconds.
			staticpod.Arg{Name: "kube-api-qps", Value: "1000"},
			staticpod.Arg{Name: "kube-api-burst", Value: "1000"},
		),
		Scheduler: with(staticpod.Scheduler, address, port(on.scheduler), alone),
	}
}
