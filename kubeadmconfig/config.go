// Package kubeadmconfig reads and writes kubeadm's configuration files, and
// turns them into the options of the other packages.
//
// A [Config] holds the documents of one file. The types follow kubeadm's
// v1beta4 field for field, and v1beta3 is converted on reading. Build one in Go
// or get one from [Parse], and then:
//
//	cfg, err = cfg.ForInit()                  // or ForJoin
//	cfg = cfg.WithDefaults(kubeadmconfig.Node{Name: name, Address: address})
//	err = cfg.Validate()                      // every problem, each with its field
//	certs, err := cfg.Certificates()          // for pki.Ensure
//	pods, err := cfg.StaticPodOptions()       // for staticpod.Build
//
// None of this looks at the local host or the network: facts about the node
// come in through [Node]. Only [Upload] and [Download] talk to a cluster.
//
// Tokens and certificate keys stay hidden from fmt, slog and encoding/json.
// [Config.Marshal] is the one call that writes them out.
package kubeadmconfig

import (
	"reflect"
)

// The API versions of the documents.
const (
	APIVersion          = "kubeadm.k8s.io/v1beta4"
	KubeletAPIVersion   = "kubelet.config.k8s.io/v1beta1"
	KubeProxyAPIVersion = "kubeproxy.config.k8s.io/v1alpha1"

	oldAPIVersion = "kubeadm.k8s.io/v1beta3"
)

// The kinds of document.
const (
	InitKind      = "InitConfiguration"
	ClusterKind   = "ClusterConfiguration"
	JoinKind      = "JoinConfiguration"
	ResetKind     = "ResetConfiguration"
	UpgradeKind   = "UpgradeConfiguration"
	KubeletKind   = "KubeletConfiguration"
	KubeProxyKind = "KubeProxyConfiguration"
)

// Config is the documents of one configuration file. Any of them may be nil.
//
// The methods that describe a node read Init, or Join if there is no Init.
type Config struct {
	Init      *InitConfiguration     `json:"init,omitempty"`
	Cluster   *ClusterConfiguration  `json:"cluster,omitempty"`
	Join      *JoinConfiguration     `json:"join,omitempty"`
	Reset     *ResetConfiguration    `json:"reset,omitempty"`
	Upgrade   *UpgradeConfiguration  `json:"upgrade,omitempty"`
	Kubelet   KubeletConfiguration   `json:"kubelet,omitempty"`
	KubeProxy KubeProxyConfiguration `json:"kubeProxy,omitempty"`
}

// KubeletConfiguration is the kubelet's settings under their YAML names, without
// apiVersion and kind: {"maxPods": 200}. It is a map so that it can hold the
// fields of every release. A key that no release knows is still an error.
type KubeletConfiguration map[string]any

// KubeProxyConfiguration is for kube-proxy what [KubeletConfiguration] is for the kubelet.
type KubeProxyConfiguration map[string]any

// slot is the place of one kind of document in a Config.
type slot struct {
	kind, apiVersion string
	field            reflect.Value
}

// slots lists the documents in the order that they are read and written.
func (c *Config) slots() []slot {
	at := func(field any) reflect.Value { return reflect.ValueOf(field).Elem() }
	return []slot{
		{InitKind, APIVersion, at(&c.Init)},
		{ClusterKind, APIVersion, at(&c.Cluster)},
		{JoinKind, APIVersion, at(&c.Join)},
		{ResetKind, APIVersion, at(&c.Reset)},
		{UpgradeKind, APIVersion, at(&c.Upgrade)},
		{KubeletKind, KubeletAPIVersion, at(&c.Kubelet)},
		{KubeProxyKind, KubeProxyAPIVersion, at(&c.KubeProxy)},
	}
}
