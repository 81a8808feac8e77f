package balancer

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Names returns the names by which clients dial a balancer.
func Names() []string { return []string{"localhost", "127.0.0.1", "::1"} }

// missingNames returns those of [Names] that a certificate is not good for.
func missingNames(cert *x509.Certificate) []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return cert.VerifyHostname(name) == nil })
}

// EnsureNames adds [Names] to the API server's certificate in a PKI folder. Its
// key, its other names and its expiry stay. A running server takes it up by itself.
func EnsureNames(ctx context.Context, certs store.Store) (store.Change, error) {
	file := pki.CertFile(pki.APIServer)
	old, err := pki.LoadPair(ctx, certs, pki.APIServer)
	if err != nil {
		return store.Change{}, err
	}
	missing := missingNames(old.Cert)
	if len(missing) == 0 {
		return store.Change{Name: file, Action: store.Unchanged}, nil
	}
	ca, err := pki.LoadCA(ctx, certs, pki.ClusterCA)
	if err != nil {
		return store.Change{}, err
	}
	request := pki.Request{
		CommonName: old.Cert.Subject.CommonName, Groups: old.Cert.Subject.Organization, Names: append(pki.Names(old.Cert), missing...),
		Usage: pki.ServerAuth, Key: old.Key, Validity: max(0, time.Until(old.Cert.NotAfter)),
	}
	if slices.Contains(old.Cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		request.Usage |= pki.ClientAuth
	}
	pair, err := ca.Issue(request)
	if err != nil {
		return store.Change{}, fmt.Errorf("add %s to %s: %w", strings.Join(missing, ", "), store.Locate(certs, file), err)
	}
	change, err := store.Put(ctx, certs, file, pki.EncodeCertificates(pair.Certificates()...), store.Public)
	change.Reason = "it lacked " + strings.Join(missing, ", ")
	return change, err
}

// Point returns a copy of a kubeconfig that dials the balancer on port, or on
// [DefaultPort] if that is 0. It verifies [ServerName], so it works with
// certificates that have no loopback name. Paths in it stay as they are: call
// Resolve on the result before using it as a client's.
func Point(config *kubeconfig.Config, port uint16) (*kubeconfig.Config, error) {
	raw := config.WithServer(Address(port)).Raw()
	cluster := raw.Clusters[config.ClusterName()]
	if cluster.InsecureSkipTLSVerify {
		return nil, ErrUnverified
	}
	cluster.TLSServerName, cluster.ProxyURL = ServerName, ""
	return kubeconfig.FromRaw(raw)
}

// PointFile makes a stored kubeconfig what [Point] returns for it. Whatever
// uses the file must be restarted.
func PointFile(ctx context.Context, s store.Store, name string, port uint16) (store.Change, error) {
	data, err := s.Read(ctx, name)
	if err != nil {
		return store.Change{}, err
	}
	if data, err = pointText(data, port); err != nil {
		return store.Change{}, fmt.Errorf("point %s at the balancer: %w", store.Locate(s, name), err)
	}
	return store.Put(ctx, s, name, data, store.Private)
}

// pointText returns data itself if it points at the balancer already.
func pointText(data []byte, port uint16) ([]byte, error) {
	config, err := kubeconfig.Parse(data)
	if err != nil {
		return nil, err
	}
	if server, _ := config.Server(); server == Address(port) && config.Raw().Clusters[config.ClusterName()].TLSServerName == ServerName {
		return data, nil
	}
	if config, err = Point(config, port); err != nil {
		return nil, err
	}
	return config.Marshal()
}
