package kubeadmconfig

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

// ClusterConfiguration is what all nodes of a cluster share. The cluster keeps
// it in the kubeadm-config ConfigMap.
type ClusterConfiguration struct {
	Etcd       Etcd       `json:"etcd"`
	Networking Networking `json:"networking"`
	// KubernetesVersion is a version such as v1.34.3, or a label such as
	// stable-1.34 for release.Resolve.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// ControlPlaneEndpoint is the address that all control planes share. In a
	// file its port defaults to the InitConfiguration's bindPort.
	ControlPlaneEndpoint endpoint.Endpoint     `json:"controlPlaneEndpoint,omitzero"`
	APIServer            APIServer             `json:"apiServer"`
	ControllerManager    ControlPlaneComponent `json:"controllerManager"`
	Scheduler            ControlPlaneComponent `json:"scheduler"`
	DNS                  DNS                   `json:"dns"`
	Proxy                Proxy                 `json:"proxy" v1beta3:"-"`
	CertificatesDir      string                `json:"certificatesDir,omitempty"`
	ImageRepository      string                `json:"imageRepository,omitempty"`
	// FeatureGates are kubeadm's own gates. See [Features].
	FeatureGates                map[string]bool `json:"featureGates,omitempty"`
	ClusterName                 string          `json:"clusterName,omitempty"`
	EncryptionAlgorithm         pki.KeyType     `json:"encryptionAlgorithm,omitempty" v1beta3:"-"`
	CertificateValidityPeriod   time.Duration   `json:"certificateValidityPeriod,omitempty" v1beta3:"-"`
	CACertificateValidityPeriod time.Duration   `json:"caCertificateValidityPeriod,omitempty" v1beta3:"-"`

	// unknown is what the cluster stores beyond the fields above. It is never changed.
	unknown *leftovers
}

// Networking is the cluster's internal addressing.
type Networking struct {
	ServiceSubnet endpoint.Subnets `json:"serviceSubnet,omitzero"`
	PodSubnet     endpoint.Subnets `json:"podSubnet,omitzero"`
	DNSDomain     string           `json:"dnsDomain,omitempty"`
}

// ControlPlaneComponent adds to the static pod of one component.
type ControlPlaneComponent struct {
	ExtraArgs    []Arg           `json:"extraArgs,omitempty"`
	ExtraVolumes []HostPathMount `json:"extraVolumes,omitempty"`
	ExtraEnvs    []corev1.EnvVar `json:"extraEnvs,omitempty" v1beta3:"-"`
}

// APIServer adds to the API server's static pod and certificate.
type APIServer struct {
	ControlPlaneComponent
	// CertSANs are further names, wildcards and addresses for the certificate.
	CertSANs []string `json:"certSANs,omitempty"`
}

// Arg is a command-line flag, named without its dashes. It replaces the default
// flag of that name, and may be repeated.
type Arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// HostPathMount mounts a path of the node in a static pod.
type HostPathMount struct {
	Name      string              `json:"name"`
	HostPath  string              `json:"hostPath"`
	MountPath string              `json:"mountPath"`
	ReadOnly  bool                `json:"readOnly,omitempty"`
	PathType  corev1.HostPathType `json:"pathType,omitempty"`
}

// ImageMeta replaces parts of one image's name.
type ImageMeta struct {
	ImageRepository string `json:"imageRepository,omitempty"`
	ImageTag        string `json:"imageTag,omitempty"`
}

// DNS sets up the CoreDNS add-on.
type DNS struct {
	ImageMeta
	Disabled bool `json:"disabled,omitempty" v1beta3:"-"`
}

// Proxy sets up the kube-proxy add-on.
type Proxy struct {
	Disabled bool `json:"disabled,omitempty"`
}

// Etcd says where the cluster keeps its data. With neither field set, etcd is local.
type Etcd struct {
	Local    *LocalEtcd    `json:"local,omitempty"`
	External *ExternalEtcd `json:"external,omitempty"`
}

// LocalEtcd runs a member of etcd on each control plane.
type LocalEtcd struct {
	ImageMeta
	DataDir        string          `json:"dataDir,omitempty"`
	ExtraArgs      []Arg           `json:"extraArgs,omitempty"`
	ExtraEnvs      []corev1.EnvVar `json:"extraEnvs,omitempty" v1beta3:"-"`
	ServerCertSANs []string        `json:"serverCertSANs,omitempty"`
	PeerCertSANs   []string        `json:"peerCertSANs,omitempty"`
}

// ExternalEtcd is an etcd that someone else runs. The files are paths on the node.
type ExternalEtcd struct {
	Endpoints []string `json:"endpoints"`
	// HTTPEndpoints serve /version and /health, where Endpoints serve gRPC
	// alone. kubeadm knows the field from 1.35, and takes Endpoints if it is empty.
	HTTPEndpoints []string `json:"httpEndpoints,omitempty" v1beta3:"-"`
	CAFile        string   `json:"caFile"`
	CertFile      string   `json:"certFile"`
	KeyFile       string   `json:"keyFile"`
}
