package pki

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
)

// DefaultDir is where a node keeps its PKI.
const DefaultDir = "/etc/kubernetes/pki"

// The names in a cluster's set. [CertFile] and [KeyFile] give their files.
const (
	ClusterCA              = "ca"
	APIServer              = "apiserver"
	APIServerKubeletClient = "apiserver-kubelet-client"
	FrontProxyCA           = "front-proxy-ca"
	FrontProxyClient       = "front-proxy-client"
	EtcdCA                 = "etcd/ca"
	EtcdServer             = "etcd/server"
	EtcdPeer               = "etcd/peer"
	EtcdHealthcheckClient  = "etcd/healthcheck-client"
	APIServerEtcdClient    = "apiserver-etcd-client"
	ServiceAccount         = "sa"
)

// Identities that RBAC bindings refer to.
const (
	// ClusterAdminsGroup has no rights until it is bound to cluster-admin.
	ClusterAdminsGroup = "kubeadm:cluster-admins"
	// KubeletClientUser is who the API server is to a kubelet.
	KubeletClientUser = "kube-apiserver-kubelet-client"
)

// ClusterOptions describes one control-plane node's certificates.
type ClusterOptions struct {
	// Version is the Kubernetes version. Zero means the newest known.
	Version release.Version
	// NodeName and Address, the advertise address, are needed by [APIServer],
	// [EtcdServer] and [EtcdPeer], and by nothing else.
	NodeName string
	Address  netip.Addr
	// Endpoint is the address shared by all control planes, if there is one.
	Endpoint endpoint.Endpoint
	Network  endpoint.Network
	// Further DNS names, wildcards and IP addresses for the three server certificates.
	APIServerNames, EtcdServerNames, EtcdPeerNames []string
	// ExternalEtcd leaves out the etcd CA and all that it signs.
	ExternalEtcd bool
	// KeyType applies to new keys. Existing keys are kept.
	KeyType KeyType
	// Zero means [DefaultCAValidity] and [DefaultValidity].
	CAValidity, Validity time.Duration
	// RenewBefore is [Request.RenewBefore] for every leaf.
	RenewBefore time.Duration
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// ClusterSet describes the certificates and keys that kubeadm keeps on a
// control-plane node. It generates nothing.
func ClusterSet(opts ClusterOptions) (Set, error) {
	network := opts.Network.WithDefaults()
	service, err := network.APIServiceAddr()
	if err != nil {
		return Set{}, err
	}
	node := strings.ToLower(strings.TrimSpace(opts.NodeName))
	var own []string
	if node != "" {
		own = append(own, node)
	}
	if opts.Address.IsValid() {
		own = append(own, endpoint.HostOf(opts.Address).String())
	}
	apiNames := slices.Concat(own, []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + network.DNSDomain, service.String(),
	})
	if !opts.Endpoint.IsZero() {
		apiNames = append(apiNames, opts.Endpoint.Host().String())
	}
	etcdNames := slices.Concat(own, []string{"localhost", "127.0.0.1", "::1"})
	var kubeletGroups []string
	if !opts.Version.KubeletClientHasOwnBinding() {
		kubeletGroups = []string{ClusterAdminsGroup}
	}

	set := Set{
		CAs:      []Authority{opts.authority(ClusterCA, "kubernetes"), opts.authority(FrontProxyCA, "front-proxy-ca")},
		KeyPairs: []KeyPair{{Name: ServiceAccount, KeyType: opts.KeyType}},
		Leaves: []Leaf{
			opts.server(APIServer, ClusterCA, "kube-apiserver", ServerAuth, apiNames, opts.APIServerNames),
			opts.client(APIServerKubeletClient, ClusterCA, KubeletClientUser, kubeletGroups...),
			opts.client(FrontProxyClient, FrontProxyCA, "front-proxy-client"),
		},
	}
	if !opts.ExternalEtcd {
		set.CAs = append(set.CAs, opts.authority(EtcdCA, "etcd-ca"))
		set.Leaves = append(set.Leaves,
			opts.server(EtcdServer, EtcdCA, node, ServerAuth|ClientAuth, etcdNames, opts.EtcdServerNames),
			opts.server(EtcdPeer, EtcdCA, node, ServerAuth|ClientAuth, etcdNames, opts.EtcdPeerNames),
			opts.client(EtcdHealthcheckClient, EtcdCA, "kube-etcd-healthcheck-client"),
			opts.client(APIServerEtcdClient, EtcdCA, "kube-apiserver-etcd-client"),
		)
	}
	// What is malformed fails now. What is merely not given fails in Ensure,
	// and only if Only has not dropped the certificates that need it.
	complete := set
	complete.Leaves = slices.DeleteFunc(slices.Clone(set.Leaves), func(leaf Leaf) bool { return leaf.lacks != "" })
	if err := complete.check(); err != nil {
		return Set{}, err
	}
	return set, nil
}

func (o ClusterOptions) authority(name, commonName string) Authority {
	return Authority{Name: name, Options: CAOptions{Name: commonName, KeyType: o.KeyType, Validity: o.CAValidity, Now: o.Now}}
}

func (o ClusterOptions) client(name, ca, commonName string, groups ...string) Leaf {
	return Leaf{Name: name, CA: ca, Request: Request{
		CommonName: commonName, Groups: groups, Usage: ClientAuth, KeyType: o.KeyType, Validity: o.Validity, RenewBefore: o.RenewBefore, Now: o.Now,
	}}
}

func (o ClusterOptions) server(name, ca, commonName string, usage Usage, names, extra []string) Leaf {
	leaf := o.client(name, ca, commonName)
	leaf.Request.Usage, leaf.Request.Names = usage, slices.Concat(names, extra)
	if strings.TrimSpace(o.NodeName) == "" || !o.Address.IsValid() || o.Address.IsUnspecified() {
		leaf.lacks = "the node's name and its advertise address"
	}
	return leaf
}
