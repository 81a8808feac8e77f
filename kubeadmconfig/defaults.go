package kubeadmconfig

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

const (
	defaultCertificatesDir = pki.DefaultDir
	defaultCRISocket       = kubelet.DefaultCRISocket
	year                   = 365 * 24 * time.Hour

	addonPhase     = "addon"
	coreDNSPhase   = "addon/coredns"
	kubeProxyPhase = "addon/kube-proxy"
)

// Node holds the defaults that depend on the host. Each is used only where the
// configuration says nothing.
type Node struct {
	// Name is the host name.
	Name string
	// Address is the one that other nodes reach this one at.
	Address netip.Addr
	// CRISocket is the container runtime's socket. The default is containerd's.
	CRISocket string
	// Version is the Kubernetes version to run, such as the kubelet's. The
	// default is [release.Newest].
	Version release.Version
}

// WithDefaults returns a copy with kubeadm's defaults filled in, and with
// names, sockets and versions in their usual spelling. Calling it again changes
// nothing.
//
// A configuration with no Join, Reset or Upgrade is one for init, and gains the
// Init and Cluster that it lacks. A version label stays a label, and a token
// that is not set stays so: the result depends on the arguments alone.
func (c *Config) WithDefaults(node Node) *Config {
	c = cmp.Or(c.DeepCopy(), &Config{})
	if c.Init != nil || c.Join == nil && c.Reset == nil && c.Upgrade == nil {
		c.completeInit()
		c.Init.setDefaults(node)
		// The cluster remembers a skipped add-on, so that an upgrade does not install it.
		c.Cluster.DNS.Disabled = c.Cluster.DNS.Disabled || skipsAddon(c.Init.SkipPhases, coreDNSPhase)
		c.Cluster.Proxy.Disabled = c.Cluster.Proxy.Disabled || skipsAddon(c.Init.SkipPhases, kubeProxyPhase)
	}
	if c.Cluster != nil {
		c.Cluster.setDefaults(node.Version)
	}
	if c.Join != nil {
		c.Join.setDefaults(node)
	}
	if c.Reset != nil {
		fill(&c.Reset.CertificatesDir, defaultCertificatesDir)
		c.Reset.CRISocket = socketURL(cmp.Or(c.Reset.CRISocket, node.CRISocket, defaultCRISocket))
		c.Reset.Timeouts.setDefaults()
	}
	if c.Upgrade != nil {
		c.Upgrade.setDefaults()
	}
	return c
}

func (c *Config) completeInit() {
	fill(&c.Init, &InitConfiguration{})
	fill(&c.Cluster, &ClusterConfiguration{})
}

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

func (c *InitConfiguration) setDefaults(node Node) {
	if len(c.BootstrapTokens) == 0 {
		c.BootstrapTokens = make([]BootstrapToken, 1)
	}
	for i := range c.BootstrapTokens {
		c.BootstrapTokens[i].setDefaults()
	}
	c.NodeRegistration.setDefaults(node, true)
	c.LocalAPIEndpoint.setDefaults(node)
	c.Timeouts.setDefaults()
}

func (t *BootstrapToken) setDefaults() {
	if t.Expires.IsZero() {
		fill(&t.TTL, new(token.DefaultTTL))
	}
	if len(t.Usages) == 0 {
		t.Usages = []string{string(token.Signing), string(token.Authentication)}
	}
	if len(t.Groups) == 0 && slices.Contains(t.Usages, string(token.Authentication)) {
		t.Groups = []string{token.DefaultGroup}
	}
}

func (c *JoinConfiguration) setDefaults(node Node) {
	fill(&c.CACertPath, defaultCertificatesDir+"/ca.crt")
	if c.Discovery.BootstrapToken != nil {
		fill(&c.Discovery.TLSBootstrapToken, c.Discovery.BootstrapToken.Token)
	}
	if file := c.Discovery.File; file != nil {
		file.KubeConfigPath = strings.TrimPrefix(file.KubeConfigPath, "file://")
	}
	if c.ControlPlane != nil {
		c.ControlPlane.LocalAPIEndpoint.setDefaults(node)
	}
	c.NodeRegistration.setDefaults(node, c.ControlPlane != nil)
	c.Timeouts.setDefaults()
}

func (n *NodeRegistrationOptions) setDefaults(node Node, controlPlane bool) {
	n.Name = cleanName(cmp.Or(n.Name, lastValue(n.KubeletExtraArgs, "hostname-override"), node.Name))
	n.CRISocket = socketURL(cmp.Or(n.CRISocket, lastValue(n.KubeletExtraArgs, "container-runtime-endpoint"), node.CRISocket, defaultCRISocket))
	fill(&n.ImagePullPolicy, corev1.PullIfNotPresent)
	if n.Taints == nil && controlPlane {
		n.Taints = []corev1.Taint{{Key: kubelet.ControlPlaneLabel, Effect: corev1.TaintEffectNoSchedule}}
	}
}

func (e *APIEndpoint) setDefaults(node Node) {
	if !e.AdvertiseAddress.IsValid() || e.AdvertiseAddress.IsUnspecified() {
		e.AdvertiseAddress = cmp.Or(node.Address, e.AdvertiseAddress)
	}
	e.AdvertiseAddress = e.AdvertiseAddress.Unmap()
	fill(&e.BindPort, endpoint.APIServerPort)
}

func (t *Timeouts) setDefaults() {
	fill(&t.ControlPlaneComponentHealthCheck, 4*time.Minute)
	fill(&t.KubeletHealthCheck, 4*time.Minute)
	fill(&t.KubernetesAPICall, time.Minute)
	fill(&t.EtcdAPICall, 2*time.Minute)
	fill(&t.TLSBootstrap, 5*time.Minute)
	fill(&t.Discovery, 5*time.Minute)
	fill(&t.UpgradeManifests, 5*time.Minute)
}

func (c *ClusterConfiguration) setDefaults(version release.Version) {
	c.KubernetesVersion = cmp.Or(strings.TrimSpace(c.KubernetesVersion), version.OrNewest().String())
	if parsed, err := release.Parse(c.KubernetesVersion); err == nil {
		c.KubernetesVersion = parsed.String()
	}
	network := c.network()
	c.Networking.ServiceSubnet, c.Networking.DNSDomain = network.Services, network.DNSDomain
	fill(&c.CertificatesDir, defaultCertificatesDir)
	fill(&c.ImageRepository, release.DefaultRepository)
	fill(&c.ClusterName, "kubernetes")
	fill(&c.EncryptionAlgorithm, pki.RSA2048)
	fill(&c.CertificateValidityPeriod, year)
	fill(&c.CACertificateValidityPeriod, 10*year)
	cleanNames(c.APIServer.CertSANs)
	setEnvDefaults(slices.Concat(c.APIServer.ExtraEnvs, c.ControllerManager.ExtraEnvs, c.Scheduler.ExtraEnvs))
	if c.Etcd.External == nil {
		fill(&c.Etcd.Local, &LocalEtcd{})
	}
	if local := c.Etcd.Local; local != nil {
		fill(&local.DataDir, staticpod.DefaultEtcdDataDir)
		setEnvDefaults(local.ExtraEnvs)
		cleanNames(local.ServerCertSANs)
		cleanNames(local.PeerCertSANs)
	}
}

func setEnvDefaults(variables []corev1.EnvVar) {
	for _, variable := range variables {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			fill(&from.FieldRef.APIVersion, "v1")
		}
	}
}

func (c *ClusterConfiguration) network() endpoint.Network {
	n := c.Networking
	return endpoint.Network{Services: n.ServiceSubnet, Pods: n.PodSubnet, DNSDomain: cleanName(n.DNSDomain)}.WithDefaults()
}

func (c *UpgradeConfiguration) setDefaults() {
	for _, enabled := range []**bool{&c.Apply.CertificateRenewal, &c.Apply.EtcdUpgrade, &c.Node.CertificateRenewal, &c.Node.EtcdUpgrade} {
		fill(enabled, new(true))
	}
	// Plan.EtcdUpgrade stays nil, which means true: kubeadm before 1.33 would refuse it.
	fill(&c.Apply.ImagePullPolicy, corev1.PullIfNotPresent)
	fill(&c.Node.ImagePullPolicy, corev1.PullIfNotPresent)
	c.Timeouts.setDefaults()
}

// cleanName gives a pasted name or address the spelling that Kubernetes wants.
func cleanName(name string) string {
	if host, err := endpoint.ParseHost(name); err == nil {
		return host.String()
	}
	return strings.ToLower(strings.TrimSpace(name))
}

func cleanNames(names []string) {
	for i, name := range names {
		names[i] = cleanName(name)
	}
}

func socketURL(socket string) string {
	if socket = strings.TrimSpace(socket); strings.HasPrefix(socket, "/") {
		return "unix://" + socket
	}
	return socket
}

// lastValue returns the value that a program sees for a flag, or "".
func lastValue(args []Arg, name string) string {
	for _, arg := range slices.Backward(args) {
		if arg.Name == name {
			return arg.Value
		}
	}
	return ""
}
