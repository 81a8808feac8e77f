// Package kubeconfig builds, reads and checks kubeconfigs.
//
// [ForClient] and [ForToken] return a [Config], which is a value: nothing is
// written. [Config.REST] turns it into a client's settings, and
// [Config.Marshal] into a file.
//
//	admin, err := kubeconfig.ForClient(server, ca, kubeconfig.Admin)
//
// [ClusterFiles] lists the five files of a control-plane node, and [Ensure]
// makes a store hold them, keeping what is valid. [Renew] reissues the
// certificate in one, whoever made it.
//
// [Parse] reads bytes. [Load] reads a file from a store, and reads the
// certificate, key and token files that it names through the same store, so
// it works on a node that is far away. [LoadFile] does that on this machine.
package kubeconfig

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

// The kinds of failure, for [errors.Is], besides those of package pki.
var (
	// ErrInvalid is a malformed kubeconfig or option.
	ErrInvalid = errors.New("invalid kubeconfig")
	// ErrForeignCA is a kubeconfig that does not trust the cluster's CA.
	ErrForeignCA = errors.New("the kubeconfig does not trust the cluster's CA")
	// ErrOtherContext is a file with several users or clusters that [Ensure] will
	// not rewrite, because its current context is not the wanted one.
	ErrOtherContext = errors.New("another context is in use")
	// ErrNoCertificate is a kubeconfig with no client certificate.
	ErrNoCertificate = errors.New("the kubeconfig has no client certificate")
	// ErrUnreadPath is a file that a kubeconfig names and that could not be
	// read. It never matches [io/fs.ErrNotExist], which is kept for a
	// kubeconfig that is itself absent.
	ErrUnreadPath = errors.New("cannot read a file that the kubeconfig names")
)

// Config is a kubeconfig. Its methods speak of the current context, and never
// change it: those named With return a copy. Printing or logging it shows no
// credential.
type Config struct {
	raw *clientcmdapi.Config
	// The names of the selected entries. There may be no user.
	clusterName, userName string
	hasUser               bool
	// files holds what was read of the paths in the selected entries.
	files map[string]*pathContent
	// origin is where the kubeconfig lies, if it was loaded.
	origin string
	// parsed is set only within Ensure, where one goroutine has the Config at a time.
	parsed parsedPEM
}

// parsedPEM remembers certificates by their text. A nil one remembers nothing.
type parsedPEM map[string][]*x509.Certificate

func (p parsedPEM) certificates(data []byte) ([]*x509.Certificate, error) {
	if certs, ok := p[string(data)]; ok {
		return certs, nil
	}
	certs, err := pki.ParseCertificates(data)
	if err == nil && p != nil {
		p[string(data)] = certs
	}
	return certs, err
}

func (c *Config) cluster() *clientcmdapi.Cluster { return c.raw.Clusters[c.clusterName] }

func (c *Config) user() *clientcmdapi.AuthInfo {
	if !c.hasUser {
		return clientcmdapi.NewAuthInfo()
	}
	return c.raw.AuthInfos[c.userName]
}

func (c *Config) clone() *Config {
	copied := *c
	copied.raw, copied.files = c.raw.DeepCopy(), maps.Clone(c.files)
	return &copied
}

// Raw returns a copy in client-go's type, credentials included. [FromRaw] is the way back.
func (c *Config) Raw() *clientcmdapi.Config { return c.raw.DeepCopy() }

// Marshal returns the file's content, credentials included. Paths stay paths.
func (c *Config) Marshal() ([]byte, error) { return clientcmd.Write(*c.raw) }

// ClusterName returns the name of the cluster's entry.
func (c *Config) ClusterName() string { return c.clusterName }

// Server returns the API server's endpoint. A URL with a path, as a gateway
// may have, is not one, and still works with [Config.REST].
func (c *Config) Server() (endpoint.Endpoint, error) { return endpoint.Parse(c.cluster().Server) }

// CA returns the certificates that the server is verified against.
func (c *Config) CA() ([]*x509.Certificate, error) {
	data, err := c.content(c.caField())
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, fmt.Errorf("%w: it has neither certificate-authority-data nor certificate-authority", ErrInvalid)
	}
	certs, err := c.parsed.certificates(data)
	if err != nil {
		return nil, fmt.Errorf("%w: certificate-authority: %w", ErrInvalid, err)
	}
	return certs, nil
}

// Certificates returns the client certificate and then its chain, or [ErrNoCertificate].
func (c *Config) Certificates() ([]*x509.Certificate, error) {
	data, err := c.content(c.certField())
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, ErrNoCertificate
	}
	certs, err := c.parsed.certificates(data)
	if err != nil {
		return nil, fmt.Errorf("%w: client-certificate: %w", ErrInvalid, err)
	}
	return certs, nil
}

// Pair returns the client certificate with its key, or [ErrNoCertificate].
func (c *Config) Pair() (*pki.Pair, error) {
	certs, err := c.Certificates()
	if err != nil {
		return nil, err
	}
	key, err := c.Key()
	if err != nil {
		return nil, err
	}
	return &pki.Pair{Cert: certs[0], Chain: certs[1:], Key: key}, nil
}

// CertificatePath returns the file that the client certificate is read from,
// or "" if it is embedded or absent. For a kubelet that rotates its
// certificate, this is its kubelet-client-current.pem.
func (c *Config) CertificatePath() string { return c.certField().external() }

// HasCredentials reports whether the user has a way to authenticate: a
// certificate, a token or token file, a password, an exec plugin or an auth provider.
func (c *Config) HasCredentials() bool {
	return c.certField().isSet() || c.hasOtherCredentials()
}

func (c *Config) hasOtherCredentials() bool {
	user := c.user()
	return user.Token != "" || user.TokenFile != "" || user.Password != "" || user.Exec != nil || user.AuthProvider != nil
}

// WithServer returns a copy that talks to another endpoint.
func (c *Config) WithServer(server endpoint.Endpoint) *Config {
	copied := c.clone()
	copied.cluster().Server = server.URL()
	return copied
}

// WithCA returns a copy that embeds, and trusts, exactly these certificates.
func (c *Config) WithCA(certs ...*x509.Certificate) *Config {
	copied := c.clone()
	copied.caField().embed(pki.EncodeCertificates(certs...))
	copied.cluster().InsecureSkipTLSVerify = false
	return copied
}

// WithPair returns a copy that embeds a client certificate and its key.
func (c *Config) WithPair(pair *pki.Pair) (*Config, error) {
	key, err := pki.EncodeKey(pair.Key)
	if err != nil {
		return nil, err
	}
	copied := c.withUser(pair.Cert.Subject.CommonName)
	copied.certField().embed(pki.EncodeCertificates(pair.Certificates()...))
	copied.keyField().embed(key)
	return copied, nil
}

// WithCertificatePaths returns a copy that names its client certificate and
// key by path. One file may hold both, as the kubelet's does.
func (c *Config) WithCertificatePaths(cert, key string) *Config {
	copied := c.withUser("default-auth")
	user := copied.user()
	user.ClientCertificate, user.ClientCertificateData = cert, nil
	user.ClientKey, user.ClientKeyData = key, nil
	return copied
}

// withUser returns a copy that has a user, adding one by that name if need be.
func (c *Config) withUser(name string) *Config {
	copied := c.clone()
	if copied.hasUser {
		return copied
	}
	raw := copied.raw
	// kubectl cannot select cluster-info's nameless cluster.
	if cluster := copied.cluster(); copied.clusterName == "" {
		delete(raw.Clusters, "")
		copied.clusterName, raw.Clusters[DefaultClusterName] = DefaultClusterName, cluster
	}
	copied.userName, copied.hasUser = name, true
	raw.AuthInfos[name] = clientcmdapi.NewAuthInfo()
	raw.CurrentContext = cmp.Or(raw.CurrentContext, name+"@"+copied.clusterName)
	if raw.Contexts[raw.CurrentContext] == nil {
		raw.Contexts[raw.CurrentContext] = clientcmdapi.NewContext()
	}
	context := raw.Contexts[raw.CurrentContext]
	context.Cluster, context.AuthInfo = copied.clusterName, name
	return copied
}

// Format prints the user and the server, and no credential.
func (c Config) Format(w fmt.State, _ rune) {
	if c.raw == nil {
		_, _ = fmt.Fprint(w, "empty kubeconfig")
		return
	}
	_, _ = fmt.Fprintf(w, "kubeconfig of %q at %s", c.userName, c.describeServer())
}

// LogValue logs what [Config.Format] prints.
func (c Config) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(c)) }

// describeServer quotes only a plain endpoint: a URL may hold a password.
func (c *Config) describeServer() string {
	server, err := c.Server()
	if err != nil {
		return "another kind of URL"
	}
	return server.URL()
}

func sortedNames[T any](entries map[string]T) []string { return slices.Sorted(maps.Keys(entries)) }
