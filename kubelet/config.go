package kubelet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// The names of the objects that [Config.Objects] returns.
const (
	// ConfigMapName names the ConfigMap in kube-system.
	ConfigMapName = "kubelet-config"
	// ConfigMapKey is its one key.
	ConfigMapKey = "kubelet"
	// ConfigRole names the Role and RoleBinding that let nodes and joiners read it.
	ConfigRole = "kubeadm:kubelet-config"
)

// The cgroup drivers.
const (
	CgroupSystemd = "systemd"
	CgroupFS      = "cgroupfs"
)

const configKind = "KubeletConfiguration"

// schema is a KubeletConfiguration with the fields that came after 1.33, which
// the API types in a build may lack.
type schema struct {
	kubeletv1beta1.KubeletConfiguration `json:",inline"`

	DefaultPodSysctls       map[string]string `json:"defaultPodSysctls,omitempty"`
	MemoryReservationPolicy string            `json:"memoryReservationPolicy,omitempty"`
	TLSCurvePreferences     []int32           `json:"tlsCurvePreferences,omitempty"`
}

// ConfigOptions describes what all kubelets of a cluster share. The zero value
// is kubeadm's default.
type ConfigOptions struct {
	Version release.Version
	Network endpoint.Network
	// CertificatesDir holds ca.crt on each node. The default is /etc/kubernetes/pki.
	CertificatesDir string
	// ManifestsDir holds the static pods. The default is /etc/kubernetes/manifests.
	ManifestsDir string
	// Document is your own KubeletConfiguration, as YAML or JSON. The defaults
	// go under it, and fields unknown to this package are kept.
	Document []byte
	// CgroupDriver is the container runtime's driver, which applies unless
	// Document sets one. The default is [CgroupSystemd].
	CgroupDriver string
}

// Config is a cluster's KubeletConfiguration. It never changes, and is safe for
// concurrent use.
type Config struct {
	document componentconfig.Document
	yaml     []byte
	// generated is true if no part of it is the user's.
	generated bool
	// defaultDriver is true if the user did not choose the cgroup driver.
	defaultDriver bool
}

// NewConfig builds the configuration of a new cluster.
func NewConfig(opts ConfigOptions) (*Config, error) {
	document, err := defaultDocument(opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configKind, err)
	}
	var own componentconfig.Document
	if len(opts.Document) > 0 {
		if own, _, err = parseDocument(opts.Document); err != nil {
			return nil, err
		}
		document.Overlay(own)
	}
	data, err := document.YAML()
	if err != nil {
		return nil, err
	}
	return &Config{document: document, yaml: data, generated: own == nil, defaultDriver: own.Text("cgroupDriver") == ""}, nil
}

func defaultDocument(opts ConfigOptions) (componentconfig.Document, error) {
	dns, err := opts.Network.DNSAddr()
	if err := errors.Join(opts.Version.Validate(), err, checkCgroupDriver(opts.CgroupDriver)); err != nil {
		return nil, err
	}
	defaults := kubeletv1beta1.KubeletConfiguration{
		TypeMeta:           metav1.TypeMeta{APIVersion: kubeletv1beta1.SchemeGroupVersion.String(), Kind: configKind},
		CgroupDriver:       cmp.Or(opts.CgroupDriver, CgroupSystemd),
		ClusterDNS:         []string{dns.String()},
		ClusterDomain:      opts.Network.WithDefaults().DNSDomain,
		HealthzBindAddress: defaultHealthAddress,
		HealthzPort:        new(int32(endpoint.KubeletHealthPort)),
		RotateCertificates: true,
		StaticPodPath:      cmp.Or(opts.ManifestsDir, staticpod.DefaultManifestsDir),
	}
	defaults.Authentication.Anonymous.Enabled = new(false)
	defaults.Authentication.Webhook.Enabled = new(true)
	defaults.Authentication.X509.ClientCAFile = path.Join(cmp.Or(opts.CertificatesDir, pki.DefaultDir), pki.CertFile(pki.ClusterCA))
	defaults.Authorization.Mode = kubeletv1beta1.KubeletAuthorizationModeWebhook
	document, err := componentconfig.From(&defaults)
	if !opts.Version.KubeletHasCrashLoopBackOff() {
		delete(document, "crashLoopBackOff") // that kubelet would warn of an unknown field
	}
	return document, err
}

func checkCgroupDriver(driver string) error {
	if driver != "" && driver != CgroupSystemd && driver != CgroupFS {
		return fmt.Errorf("cgroupDriver is %q, and must be %s or %s", driver, CgroupSystemd, CgroupFS)
	}
	return nil
}

func parseDocument(data []byte) (componentconfig.Document, *schema, error) {
	typed := &schema{}
	document, err := componentconfig.Parse(data, kubeletv1beta1.SchemeGroupVersion.WithKind(configKind), typed)
	if err != nil {
		return nil, nil, err
	}
	if err := checkCgroupDriver(typed.CgroupDriver); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", configKind, err)
	}
	return document, typed, nil
}

// CheckConfig reports all that is wrong with a KubeletConfiguration that a
// person wrote. Unlike [NewConfig], it takes a key that no known release has for
// a misspelling, unless version is newer than those.
func CheckConfig(data []byte, version release.Version) error {
	document, _, err := parseDocument(data)
	if err != nil {
		return err
	}
	return document.CheckKeys(version, &schema{})
}

// ParseConfig reads a whole KubeletConfiguration, and adds no defaults.
func ParseConfig(data []byte) (*Config, error) {
	document, typed, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	if data, err = document.YAML(); err != nil {
		return nil, err
	}
	return &Config{document: document, yaml: data, defaultDriver: typed.CgroupDriver == ""}, nil
}

// Marshal returns the configuration as YAML with sorted keys.
func (c *Config) Marshal() []byte { return bytes.Clone(c.yaml) }

// Objects returns the kubelet-config ConfigMap, and the Role and RoleBinding
// that let nodes and joiners read it.
func (c *Config) Objects() []upsert.Object {
	configMap := componentconfig.ConfigMap(ConfigMapName, map[string]string{ConfigMapKey: string(c.yaml)}, c.generated)
	return append([]upsert.Object{configMap}, componentconfig.Readers(ConfigRole, ConfigMapName, token.NodesGroup, token.DefaultGroup)...)
}

// Upload makes the cluster hold [Config.Objects].
func Upload(ctx context.Context, client kubernetes.Interface, config *Config) (store.Changes, error) {
	return upsert.Objects(ctx, client, config.Objects()...)
}

// Download returns the cluster's configuration. A joiner's token may read it.
func Download(ctx context.Context, client kubernetes.Interface) (*Config, error) {
	data, generated, err := componentconfig.Download(ctx, client, ConfigMapName, ConfigMapKey)
	if err != nil {
		return nil, err
	}
	config, err := ParseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("ConfigMap kube-system/%s: %w", ConfigMapName, err)
	}
	config.generated = generated
	config.defaultDriver = config.defaultDriver || generated
	return config, nil
}
