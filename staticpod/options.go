package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
)

// Component names a part of the control plane: its program, pod and container.
type Component string

// The components.
const (
	Etcd              Component = "etcd"
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
)

// Components returns all four, in the order in which they come up.
func Components() []Component { return []Component{Etcd, APIServer, ControllerManager, Scheduler} }

// FileName returns the name of the component's manifest.
func (c Component) FileName() string { return string(c) + ".yaml" }

// The folders of a node, unless told otherwise.
const (
	DefaultManifestsDir = "/etc/kubernetes/manifests"
	DefaultEtcdDataDir  = "/var/lib/etcd"
)

// What the pods are found by, as mirror pods in the cluster.
const (
	// ComponentLabel holds the [Component].
	ComponentLabel = "component"
	// TierLabel holds [Tier].
	TierLabel = "tier"
	Tier      = "control-plane"

	// APIServerEndpointAnnotation holds the API server's "address:port".
	APIServerEndpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	// EtcdClientURLsAnnotation holds the member's client URLs, comma-separated.
	EtcdClientURLsAnnotation = "kubeadm.kubernetes.io/etcd.advertise-client-urls"
)

// ErrInvalid is matched by every error about options, patches or manifests
// that cannot give a working pod.
var ErrInvalid = errors.New("invalid")

func invalid(what, format string, args ...any) error {
	return fmt.Errorf("%w %s: %w", ErrInvalid, what, fmt.Errorf(format, args...))
}

// Options describes one node's control plane. Unset fields are kubeadm's
// defaults, and paths are absolute paths on the node.
type Options struct {
	Version release.Version
	// NodeName names the etcd member. Only etcd needs it.
	NodeName string
	// Address is where other nodes reach this one. etcd and the API server need it.
	Address netip.Addr
	// BindPort is the API server's port. The default is 6443.
	BindPort uint16
	Network  endpoint.Network
	// ClusterName defaults to "kubernetes".
	ClusterName string
	// ImageRepository defaults to [release.DefaultRepository].
	ImageRepository string

	// CertificatesDir defaults to [pki.DefaultDir].
	CertificatesDir string
	// KubeconfigDir defaults to /etc/kubernetes.
	KubeconfigDir string
	// ExternalCA says that the node has no ca.key. The controller manager then
	// signs no certificate requests.
	ExternalCA bool
	// SignerCertFile is the certificate that the controller manager signs with,
	// in place of ca.crt. Set it where ca.crt is a bundle, which the signer
	// refuses. A relative name is taken to be in CertificatesDir.
	SignerCertFile string

	// CADirs are the folders that the links in the node's /etc/ssl/certs lead
	// to. Without them, webhooks and identity providers with public
	// certificates may not be trusted. See [FindCADirs].
	CADirs []string
	// ProxyEnv is given to every component but etcd. See [ProxyEnv].
	ProxyEnv []corev1.EnvVar
	// StartupTimeout is how long the kubelet lets a component take to start.
	// The default is 4 minutes.
	StartupTimeout time.Duration

	APIServer, ControllerManager, Scheduler ComponentOptions
	Etcd                                    EtcdOptions

	// Patches are applied last, in order. Those for other targets are passed over.
	Patches []Patch
}

// ComponentOptions adds to what a component gets by default.
type ComponentOptions struct {
	// Image is a whole reference, in place of the release's own.
	Image string
	// Args replace the defaults of the same name. A name may repeat, and the
	// order is kept.
	Args []Arg
	// Volumes replace the defaults with the same name or mount path.
	Volumes []Volume
	// Env replaces proxy variables of the same name.
	Env []corev1.EnvVar
}

// EtcdOptions describes this node's etcd member, or the etcd that is used instead.
type EtcdOptions struct {
	ComponentOptions
	// DataDir defaults to [DefaultEtcdDataDir].
	DataDir string
	// InitialCluster lists all members, this one included, of the cluster that
	// it joins. If it is empty, the member starts a new cluster.
	InitialCluster []Peer
	// External, if set, means that the node runs no etcd.
	External *ExternalEtcd
}

// Peer is an etcd member as the others know it. A member that has not started
// has no name yet.
type Peer struct{ Name, URL string }

// ExternalEtcd is an etcd cluster that something else runs.
type ExternalEtcd struct {
	// Endpoints are client URLs, such as "https://192.0.2.5:2379".
	Endpoints []string
	// The files are on the node, and their folders are mounted.
	CAFile, CertFile, KeyFile string
}

// withDefaults fills in the options, and checks those that all components share.
func (o Options) withDefaults() (Options, error) {
	o.Address = o.Address.Unmap()
	o.BindPort = cmp.Or(o.BindPort, endpoint.APIServerPort)
	o.Network = o.Network.WithDefaults()
	o.ClusterName = cmp.Or(o.ClusterName, "kubernetes")
	o.CertificatesDir = path.Clean(cmp.Or(o.CertificatesDir, pki.DefaultDir))
	o.KubeconfigDir = path.Clean(cmp.Or(o.KubeconfigDir, "/etc/kubernetes"))
	o.Etcd.DataDir = path.Clean(cmp.Or(o.Etcd.DataDir, DefaultEtcdDataDir))
	o.StartupTimeout = cmp.Or(o.StartupTimeout, 4*time.Minute)
	if !path.IsAbs(o.SignerCertFile) {
		o.SignerCertFile = o.pki(cmp.Or(o.SignerCertFile, "ca.crt"))
	}
	problems := []error{
		o.Version.Validate(),
		checkPath("CertificatesDir", o.CertificatesDir),
		checkPath("KubeconfigDir", o.KubeconfigDir),
		checkPath("Etcd.DataDir", o.Etcd.DataDir),
	}
	if o.StartupTimeout < 0 {
		problems = append(problems, invalid("StartupTimeout", "%s is negative", o.StartupTimeout))
	}
	return o, errors.Join(problems...)
}

func checkPath(what, name string) error {
	if !path.IsAbs(name) || !isText(name) {
		return invalid(what, "%.200q is not an absolute path on the node", name)
	}
	return nil
}

func (o Options) checkAddress() error {
	if !o.Address.IsValid() || o.Address.IsUnspecified() || o.Address.IsMulticast() || o.Address.Zone() != "" {
		return invalid("Address", "give the IP address, with no zone, at which other nodes reach this one")
	}
	return nil
}

func (o Options) pki(name string) string { return path.Join(o.CertificatesDir, name) }

func (o Options) kubeconfig(c Component) string {
	if c == Scheduler {
		return path.Join(o.KubeconfigDir, "scheduler.conf")
	}
	return path.Join(o.KubeconfigDir, "controller-manager.conf")
}

func (o Options) of(c Component) ComponentOptions {
	return map[Component]ComponentOptions{
		Etcd: o.Etcd.ComponentOptions, APIServer: o.APIServer, ControllerManager: o.ControllerManager, Scheduler: o.Scheduler,
	}[c]
}

// Image returns the image that a component runs, before any patch.
func (o Options) Image(c Component) string {
	images := release.Images{Version: o.Version, Repository: o.ImageRepository}
	if c == Etcd {
		return cmp.Or(o.Etcd.Image, images.Etcd())
	}
	return cmp.Or(o.of(c).Image, images.Kubernetes(string(c)))
}
