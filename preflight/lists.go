package preflight

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
)

// Options describe the node that a machine is about to become. The zero value
// is kubeadm's default.
type Options struct {
	// Version is the control plane's. Unset, as it is before a joining node has
	// discovered its cluster, nothing is compared with it.
	Version release.Version
	// NodeName defaults to the host name.
	NodeName string
	// Address is the node's own, and Endpoint is the cluster's API server.
	Address  netip.Addr
	Endpoint endpoint.Endpoint
	Network  endpoint.Network
	// Joining says that the node joins a cluster, and so must have no kubelet
	// credentials yet. It is always so for a worker.
	Joining bool

	// Runtime is the node's container runtime. Nil leaves its checks out.
	Runtime cri.Runtime
	// SandboxImage is the pause image that the runtime should use. Empty accepts any.
	SandboxImage string
	Kubelet      KubeletOptions

	// KubernetesDir defaults to /etc/kubernetes, ManifestsDir and
	// CertificatesDir to "manifests" and "pki" inside it.
	KubernetesDir, ManifestsDir, CertificatesDir string

	// BindPort is the API server's, 6443 by default.
	BindPort uint16
	// EtcdDataDir defaults to /var/lib/etcd.
	EtcdDataDir string
	// ExternalEtcd leaves etcd's ports, manifest and folder unchecked, and
	// ExternalEtcdFiles are the certificates and key that must then exist.
	ExternalEtcd      bool
	ExternalEtcdFiles []string
	// PassedOn names the environment variables that the control plane is given.
	PassedOn []string

	// Own is what an earlier run left, which is no failure.
	Own Own
	// ChecksKubeletService leaves out the warning about a disabled kubelet, for
	// a caller that looks after its service.
	ChecksKubeletService bool
}

// KubeletOptions are the parts of the kubelet's configuration that the machine must suit.
type KubeletOptions struct {
	// CgroupDriver is empty if the kubelet is to take the runtime's.
	CgroupDriver string
	// AllowSwap is failSwapOn: false, and AllowCgroupV1 is failCgroupV1: false.
	AllowSwap, AllowCgroupV1 bool
	// Port defaults to 10250.
	Port uint16
}

// Own lists what the caller knows to be its own on the node. These are left
// out of the checks that want a file absent, a folder empty or a port free.
type Own struct {
	// All covers everything, for a node that the caller has already claimed.
	All bool
	// Paths are files and folders. A folder covers all that is below it.
	Paths []string
	Ports []uint16
}

func (o Own) hasPath(name string) bool {
	return o.All || slices.ContainsFunc(o.Paths, func(own string) bool {
		return strings.HasPrefix(path.Clean(name)+"/", path.Clean(own)+"/")
	})
}

// Worker returns the checks for a node that joins as a worker.
func Worker(m Machine, opts Options) []Check {
	opts.Joining = true
	l := newList(m, opts)
	l.absent(path.Join(l.CertificatesDir, "ca.crt"))
	l.add(HTTPProxy(m, opts.Endpoint), Firewalld(m, l.Kubelet.Port))
	return l.checks
}

// ControlPlane returns the checks for a control-plane node, first or joining.
func ControlPlane(m Machine, opts Options) []Check {
	l := newList(m, opts)
	bindPort := cmp.Or(opts.BindPort, endpoint.APIServerPort)
	open := []uint16{bindPort, l.Kubelet.Port}
	l.add(CPUs(m, 2), Memory(m, 1700))
	l.free(bindPort, endpoint.ControllerManagerPort, endpoint.SchedulerPort)
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		l.absent(path.Join(l.ManifestsDir, component+".yaml"))
	}
	if opts.ExternalEtcd {
		for _, file := range opts.ExternalEtcdFiles {
			l.add(Check{"ExternalEtcdClientCertificates", FileExisting(m, file).Run})
		}
	} else {
		open = append(open, endpoint.EtcdClientPort, endpoint.EtcdPeerPort)
		l.absent(path.Join(l.ManifestsDir, "etcd.yaml"))
		l.free(endpoint.EtcdClientPort, endpoint.EtcdPeerPort)
		if dir := cmp.Or(opts.EtcdDataDir, "/var/lib/etcd"); !opts.Own.hasPath(dir) {
			l.add(DirAvailable(m, dir))
		}
	}
	l.add(
		HTTPProxy(m, opts.Endpoint, endpoint.FromAddr(opts.Address, bindPort)),
		HTTPProxyCIDR(m, opts.Network), HTTPProxyEnv(m, opts.PassedOn...), Firewalld(m, open...),
	)
	return l.checks
}

type list struct {
	Options
	machine Machine
	checks  []Check
}

// newList starts a list with what every node needs.
func newList(m Machine, opts Options) *list {
	opts.KubernetesDir = cmp.Or(opts.KubernetesDir, "/etc/kubernetes")
	opts.ManifestsDir = cmp.Or(opts.ManifestsDir, path.Join(opts.KubernetesDir, "manifests"))
	opts.CertificatesDir = cmp.Or(opts.CertificatesDir, path.Join(opts.KubernetesDir, "pki"))
	opts.Kubelet.Port = cmp.Or(opts.Kubelet.Port, endpoint.KubeletPort)
	l := &list{Options: opts, machine: m}

	l.add(Root(m), Hostname(m, opts.NodeName), Cgroups(m, opts.Version, opts.Kubelet.AllowCgroupV1),
		Program(m, "mount"), Program(m, "losetup"), Program(m, "cp"), KubeletVersion(m, opts.Version))
	if !opts.ChecksKubeletService {
		l.add(Service(m, "kubelet"))
	}
	if !opts.Version.IsZero() {
		l.add(KubernetesVersion(opts.Version))
	}
	if !opts.Kubelet.AllowSwap {
		l.add(Swap(m))
	}
	v4, v6 := opts.families()
	if v4 {
		l.add(IPv4Forwarding(m))
	}
	if v6 {
		l.add(IPv6Forwarding(m))
	}
	if opts.Runtime != nil {
		l.add(Runtime(opts.Runtime), CgroupDriver(m, opts.Runtime, opts.Kubelet.CgroupDriver))
		if opts.SandboxImage != "" {
			l.add(SandboxImage(opts.Runtime, opts.SandboxImage))
		}
	}
	l.free(opts.Kubelet.Port)
	if opts.Joining {
		l.absent(path.Join(opts.KubernetesDir, "kubelet.conf"), path.Join(opts.KubernetesDir, "bootstrap-kubelet.conf"))
	}
	return l
}

// families says which IP families the node is known to use; with no sign, IPv4.
func (o Options) families() (v4, v6 bool) {
	server, _ := o.Endpoint.Host().Addr()
	addrs := []netip.Addr{o.Address.Unmap(), server}
	for _, subnet := range slices.Concat(o.Network.Services.All(), o.Network.Pods.All()) {
		addrs = append(addrs, subnet.Addr())
	}
	v6 = slices.ContainsFunc(addrs, netip.Addr.Is6)
	return !v6 || slices.ContainsFunc(addrs, netip.Addr.Is4), v6
}

func (l *list) add(checks ...Check) { l.checks = append(l.checks, checks...) }

func (l *list) absent(files ...string) {
	for _, file := range files {
		if !l.Own.hasPath(file) {
			l.add(FileAvailable(l.machine, file))
		}
	}
}

func (l *list) free(ports ...uint16) {
	for _, port := range ports {
		if !l.Own.All && !slices.Contains(l.Own.Ports, port) {
			l.add(Port(l.machine, port))
		}
	}
}
