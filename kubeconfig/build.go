package kubeconfig

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// The names that kubeadm gives to entries.
const (
	DefaultClusterName = "kubernetes"
	BootstrapUserName  = "tls-bootstrap-token-user"
)

// User is the identity in a client certificate.
type User struct {
	Name   string
	Groups []string
}

// The users of a control plane.
var (
	// Admin has no rights until its group is bound to cluster-admin.
	Admin = User{Name: "kubernetes-admin", Groups: []string{pki.ClusterAdminsGroup}}
	// SuperAdmin bypasses RBAC, and cannot be revoked.
	SuperAdmin = User{Name: "kubernetes-super-admin", Groups: []string{"system:masters"}}
	// ClusterAPIAdmin is who Cluster API's kubeconfigs are for. It bypasses RBAC too.
	ClusterAPIAdmin   = User{Name: "kubernetes-admin", Groups: []string{"system:masters"}}
	ControllerManager = User{Name: "system:kube-controller-manager"}
	Scheduler         = User{Name: "system:kube-scheduler"}
)

const nodePrefix = "system:node:"

// Kubelet returns a node's user. The name is lower-cased, as the kubelet does.
func Kubelet(node string) User {
	return User{Name: nodePrefix + strings.ToLower(strings.TrimSpace(node)), Groups: []string{"system:nodes"}}
}

// Options tunes the kubeconfigs that are made. The zero value is kubeadm's default.
type Options struct {
	// ClusterName names the cluster's entry. Empty means [DefaultClusterName].
	// A store may overrule it: see [Ensure].
	ClusterName string
	// KeyType applies to new keys.
	KeyType pki.KeyType
	// Validity is the client certificate's lifetime. Zero means [pki.DefaultValidity].
	Validity time.Duration
	// RenewBefore has [Ensure] renew an embedded certificate this long before
	// its end, and report when that is due. Zero keeps it while it is valid.
	RenewBefore time.Duration
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
	// Keys supplies [Ensure] with keys that [StartKeys] began earlier.
	Keys *pki.KeyPool `json:"-"`
	// Root is the node's root folder, through which [Ensure] reads the
	// absolute paths in a kubeconfig. Without it, a certificate outside of
	// Ensure's store is taken to be good.
	Root store.Store `json:"-"`
}

func optional(opts []Options) (Options, error) {
	switch len(opts) {
	case 0:
		return Options{}, nil
	case 1:
		return opts[0], nil
	}
	return Options{}, fmt.Errorf("%w: give at most one Options", ErrInvalid)
}

func (o Options) request(user User) pki.Request {
	return pki.Request{
		CommonName: user.Name, Groups: user.Groups, Usage: pki.ClientAuth,
		KeyType: o.KeyType, Validity: o.Validity, RenewBefore: o.RenewBefore, Now: o.Now,
	}
}

// ForCluster returns a kubeconfig with one nameless cluster and no user: the
// form that cluster-info and discovery files have.
func ForCluster(server endpoint.Endpoint, ca []*x509.Certificate) (*Config, error) {
	return forCluster("", server, ca)
}

func forCluster(name string, server endpoint.Endpoint, ca []*x509.Certificate) (*Config, error) {
	switch {
	case server.IsZero():
		return nil, fmt.Errorf("%w: the API server's endpoint is not set", ErrInvalid)
	case len(ca) == 0:
		return nil, fmt.Errorf("%w: no CA certificate was given", ErrInvalid)
	}
	raw := clientcmdapi.NewConfig()
	raw.Clusters[name] = &clientcmdapi.Cluster{Server: server.URL(), CertificateAuthorityData: pki.EncodeCertificates(ca...)}
	return &Config{raw: raw, clusterName: name}, nil
}

// base returns a kubeconfig whose user has no credentials yet.
func (o Options) base(server endpoint.Endpoint, ca []*x509.Certificate, user string) (*Config, error) {
	cfg, err := forCluster(cmp.Or(o.ClusterName, DefaultClusterName), server, ca)
	if err != nil {
		return nil, err
	}
	return cfg.withUser(user), nil
}

// ForClient issues a client certificate for user, and returns a kubeconfig
// that embeds it with the CA's bundle. It takes at most one [Options].
func ForClient(server endpoint.Endpoint, ca *pki.CA, user User, opts ...Options) (*Config, error) {
	o, err := optional(opts)
	if err != nil {
		return nil, err
	}
	if err := checkInput(ca, server, user); err != nil {
		return nil, err
	}
	cfg, err := o.base(server, ca.Bundle(), user.Name)
	if err != nil {
		return nil, err
	}
	return o.issue(cfg, ca, user, nil)
}

func checkInput(ca *pki.CA, server endpoint.Endpoint, user User) error {
	switch {
	case ca == nil || ca.Cert == nil:
		return fmt.Errorf("%w: no CA was given", ErrInvalid)
	case server.IsZero():
		return fmt.Errorf("%w: the API server's endpoint is not set", ErrInvalid)
	case user.Name == "":
		return fmt.Errorf("%w: the user has no name", ErrInvalid)
	case user.Name == nodePrefix:
		return fmt.Errorf("%w: the kubelet's user needs the node's name", ErrInvalid)
	}
	return nil
}

// issue gives cfg a new certificate. As with kubeadm, it starts when the CA does.
func (o Options) issue(cfg *Config, ca *pki.CA, user User, key crypto.Signer) (*Config, error) {
	req := o.request(user)
	req.Key, req.NotBefore = key, ca.Cert.NotBefore
	pair, err := ca.Issue(req)
	if err != nil {
		return nil, err
	}
	return cfg.WithPair(pair)
}

// Token is a bearer token, such as a token.Token. Naming that type here would
// link a clientset into every user of this package.
type Token interface {
	// Reveal returns the whole token, or "" if it is not set.
	Reveal() string
}

// ForToken returns a kubeconfig that authenticates with a bootstrap token, as
// bootstrap-kubelet.conf does. It takes at most one [Options].
func ForToken(server endpoint.Endpoint, ca []*x509.Certificate, bearer Token, opts ...Options) (*Config, error) {
	o, err := optional(opts)
	if err != nil {
		return nil, err
	}
	if bearer == nil || bearer.Reveal() == "" {
		return nil, fmt.Errorf("%w: the token is not set", ErrInvalid)
	}
	cfg, err := o.base(server, ca, BootstrapUserName)
	if err != nil {
		return nil, err
	}
	return cfg.WithToken(bearer), nil
}

// WithToken returns a copy whose user has this token and no other credential.
func (c *Config) WithToken(bearer Token) *Config {
	copied := c.withUser(BootstrapUserName)
	*copied.user() = clientcmdapi.AuthInfo{Token: bearer.Reveal()}
	return copied
}
