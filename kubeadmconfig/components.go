package kubeadmconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
)

// KubeletConfigOptions describes what all kubelets share, for kubelet.NewConfig.
// The runtime's cgroup driver is for the caller to add.
func (c *Config) KubeletConfigOptions() (kubelet.ConfigOptions, error) {
	version, versionErr := c.Version()
	document, err := c.Kubelet.json()
	return kubelet.ConfigOptions{
		Version:         version,
		Network:         c.Network(),
		CertificatesDir: c.CertificatesDir(),
		Document:        document,
	}, errors.Join(versionErr, err)
}

// KubeletNodeOptions describes this node's kubelet. The host name, the patches
// and what else must be read from the node are for the caller to add.
func (c *Config) KubeletNodeOptions() (kubelet.NodeOptions, error) {
	images, err := c.Images()
	node := c.Registration()
	return kubelet.NodeOptions{
		Version:      images.Version,
		Name:         node.Name,
		CRISocket:    node.CRISocket,
		PauseImage:   images.Pause(),
		ControlPlane: c.IsControlPlane(),
		Taints:       node.Taints,
		Args:         podArgs(node.KubeletExtraArgs),
		FeatureGates: c.cluster().FeatureGates,
	}, err
}

// AddonOptions describes CoreDNS and kube-proxy. The patches are for the caller
// to add, and [Config.SkipPhases] says whether either is left out.
func (c *Config) AddonOptions() (addon.Options, error) {
	images, versionErr := c.Images()
	document, err := c.KubeProxy.json()
	return addon.Options{
		Version:           images.Version,
		Network:           c.Network(),
		ImageRepository:   images.Repository,
		CoreDNSImage:      images.CoreDNS(),
		Endpoint:          c.Endpoint(),
		Address:           c.localAPIEndpoint().AdvertiseAddress,
		KubeProxyDocument: document,
	}, errors.Join(versionErr, err)
}

func (c KubeletConfiguration) json() ([]byte, error) {
	return slot{KubeletKind, KubeletAPIVersion, reflect.ValueOf(c)}.json()
}

func (c KubeProxyConfiguration) json() ([]byte, error) {
	return slot{KubeProxyKind, KubeProxyAPIVersion, reflect.ValueOf(c)}.json()
}

// json returns the whole document, or nil if there is none.
func (s slot) json() ([]byte, error) {
	if s.field.IsNil() {
		return nil, nil
	}
	data, err := json.Marshal(s.encode())
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", s.kind, err)
	}
	return data, nil
}

func (v validator) components() {
	if v.complete {
		v.componentsBesideJoin()
	}
	version := v.knownVersion()
	checkKeys(v, KubeletKind, v.cfg.Kubelet, KubeletConfiguration.json, func(data []byte) error { return kubelet.CheckConfig(data, version) })
	checkKeys(v, KubeProxyKind, v.cfg.KubeProxy, KubeProxyConfiguration.json, func(data []byte) error { return addon.CheckKubeProxyConfig(data, version) })
}

// checkKeys checks a document. A check stops at the first bad value, so a faulty
// document is checked again a key at a time, to name all of them.
func checkKeys[M ~map[string]any](v validator, kind field, document M, toJSON func(M) ([]byte, error), check func([]byte) error) {
	checked := func(part M) error {
		data, err := toJSON(part)
		if err != nil {
			return err
		}
		return check(data)
	}
	if document == nil || checked(document) == nil {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(document)) {
		if len(v.problems) > mostProblems {
			return
		}
		if err := checked(M{key: document[key]}); err != nil {
			v.addError(kind.child(key), errors.New(strings.ReplaceAll(err.Error(), string(kind)+": ", "")))
		}
	}
}

func (v validator) componentsBesideJoin() {
	const reason = "has no effect on a join, which reads the cluster's own; remove it"
	if v.cfg.joining() && v.cfg.Kubelet != nil {
		v.add(KubeletKind, reason+", or make it a kubeletconfiguration patch")
	}
	if v.cfg.joining() && v.cfg.KubeProxy != nil {
		v.add(KubeProxyKind, reason)
	}
}

// kubeletArgs checks that the flags can pass through the kubelet's flag file.
func (v validator) kubeletArgs(at field, args []Arg) {
	before := len(v.problems)
	if v.args(at, args); len(args) == 0 || len(v.problems) > before {
		return
	}
	// The oldest release takes every flag that a later one does.
	version := cmp.Or(v.knownVersion(), release.Oldest())
	config, err := kubelet.NewConfig(kubelet.ConfigOptions{Version: version})
	if err == nil {
		_, err = kubelet.Files(config, kubelet.NodeOptions{Version: version, Args: podArgs(args)})
	}
	v.addError(at, err)
}

// knownVersion is zero unless the cluster has a good version.
func (v validator) knownVersion() release.Version {
	if v.cfg.Cluster == nil {
		return release.Version{}
	}
	return validator{report: &report{}}.version("", v.cfg.Cluster.KubernetesVersion)
}
