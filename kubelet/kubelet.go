// Package kubelet sets up a node's kubelet as kubeadm does.
//
// A cluster has one [Config]. The first node builds it with [NewConfig] and
// shares it with [Upload]; the others get it with [Download]. With a node's
// [NodeOptions] it gives that node's [Files], which [Ensure] writes, with
// the systemd drop-in that has the kubelet read them. A [ServiceManager] then
// starts the kubelet, and [Effective] says where it will answer.
//
// A kubelet gets its identity in one of two ways:
//
//   - A joiner holds a token. [WriteBootstrap] hands it to the kubelet,
//     [Bootstrapped] holds once the kubelet has traded it for a certificate,
//     and [RemoveBootstrap] takes it away again. [RequestCertificate] makes the
//     same trade with no kubelet.
//   - The first node is given a kubelet.conf with a certificate inside.
//     [UseRotatingCertificate] points that file at the certificate that the
//     kubelet renews. After [SeedCertificate], this can be done before the
//     kubelet first starts, which saves a restart.
//
// Last, [Mark] gives the Node its labels, taints and annotation.
//
// A store named root is the node's root folder, such as store.Dir("/"), because
// the kubelet's files refer to each other by absolute path.
package kubelet

import "github.com/kubeboot/kubeboot/kubeconfig"

// Where the kubelet is told to look for its files.
const (
	// Dir holds the kubelet's configuration and state.
	Dir = "/var/lib/kubelet"
	// ConfigPath holds the cluster's configuration, with the node's patches.
	ConfigPath = Dir + "/config.yaml"
	// InstanceConfigPath holds the node's runtime socket, from 1.34.
	InstanceConfigPath = Dir + "/instance-config.yaml"
	// FlagsPath holds the node's flags.
	FlagsPath = Dir + "/kubeadm-flags.env"
	// KubeconfigPath holds the node's identity.
	KubeconfigPath = kubeconfig.DefaultDir + "/" + kubeconfig.KubeletFile
	// BootstrapKubeconfigPath holds what a joiner asks for its identity with.
	BootstrapKubeconfigPath = kubeconfig.DefaultDir + "/" + kubeconfig.BootstrapKubeletFile
)

// The defaults that options can change.
const (
	// DefaultCertDir holds the certificates that the kubelet renews.
	DefaultCertDir = Dir + "/pki"
	// DefaultCRISocket is containerd's.
	DefaultCRISocket = "unix:///var/run/containerd/containerd.sock"
)
