package diagnose

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	remedyToken               = "create a token on a control plane, and join with that"
	remedyUpload              = "upload the certificates again from a control plane, and join with the key that it gives"
	remedyUnresolved          = "add the name to DNS or /etc/hosts, or correct the endpoint"
	remedyRefuses             = "check the port, and that the API server or the load balancer at this address is running"
	remedyUnreachableEndpoint = "check the address, the routes and firewalls on the way, and the load balancer's back ends"
)

// known lists the errors that name their cause outright.
var known = []struct {
	err             error
	cause           Cause
	subject, remedy string
}{
	{token.ErrExpired, TokenExpired, "bootstrap token", remedyToken},
	{token.ErrNotFound, TokenUnknown, "bootstrap token", remedyToken},
	{discovery.ErrUnsigned, TokenUnknown, "bootstrap token", remedyToken},
	{token.ErrWrongSecret, TokenWrongSecret, "bootstrap token", "copy the token again"},
	{discovery.ErrWrongPin, WrongPin, "CA certificate hash", "copy the hash again from a control plane; if it is right, the endpoint leads to another cluster"},
	{certshare.ErrExpired, SharedCertsExpired, "shared certificates", remedyUpload},
	{certshare.ErrNotShared, SharedCertsExpired, "shared certificates", remedyUpload},
	{certshare.ErrWrongKey, WrongCertificateKey, "certificate key", "use the key of the latest upload, or " + remedyUpload},
	{etcd.ErrNeverStarted, EtcdLearnerStuck, "etcd", "examine the joining node to see why etcd did not start, and join again"},
	{etcd.ErrUntrusted, CertificateUntrusted, "etcd", "see that this node's etcd certificates are the cluster's, and that its clock is right"},
	{etcd.ErrUnreachable, EtcdUnreachable, "etcd", remedyUnreachable},
	{pki.ErrExpired, CertificateExpired, "certificate", remedyExpired},
	{pki.ErrNotYetValid, CertificateNotYetValid, "certificate", remedyNotYetValid},
	{pki.ErrUntrusted, CertificateUntrusted, "certificate", remedyUntrusted},
	{cri.ErrUnavailable, RuntimeDown, "container runtime", remedyRuntime},
}

// Explain returns the finding that an error amounts to, and false if it knows
// none. It knows the errors of the token, discovery, certshare, etcd, pki and
// cri packages, and those of connecting to a server. The finding's evidence is
// the error's message, and it still matches whatever the error matched.
func Explain(err error) (Finding, bool) {
	if finding, ok := errors.AsType[Finding](err); ok {
		return finding, true
	}
	// A list of failed checks explains itself, and being cancelled is no fault.
	if _, list := errors.AsType[*preflight.Error](err); list || err == nil || errors.Is(err, context.Canceled) {
		return Finding{}, false
	}
	finding, ok := explain(err)
	if ok {
		finding.err = err
	}
	return finding, ok
}

// Explained is [Explain] for passing an error on: it returns the finding if
// that adds anything, and otherwise err as it is.
func Explained(err error) error {
	if _, already := errors.AsType[Finding](err); !already {
		if finding, ok := Explain(err); ok {
			return finding
		}
	}
	return err
}

func explain(err error) (Finding, bool) {
	if finding, ok := explainEtcd(err); ok {
		return finding, true
	}
	if duplicate, ok := errors.AsType[staticpod.Duplicate](err); ok {
		return duplicateManifest(duplicate), true
	}
	for _, k := range known {
		if errors.Is(err, k.err) {
			return newFinding(k.cause, k.subject, k.remedy, err.Error()), true
		}
	}
	if strings.Contains(err.Error(), "database space exceeded") { // the API server passes etcd's on as text
		return newFinding(EtcdNoSpace, "etcd", remedyNoSpace, err.Error()), true
	}
	// A component of this node that does not answer is no fault of an endpoint: Examine tells why.
	if _, probed := errors.AsType[*wait.ProbeError](err); probed {
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
			return Finding{}, false
		}
	}
	return explainConnection(err, serverOf(err), "the CA that is trusted here", time.Now(), "")
}

func serverOf(err error) string {
	if request, ok := errors.AsType[*url.Error](err); ok {
		if parsed, err := url.Parse(request.URL); err == nil {
			return parsed.Host
		}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Addr != nil {
		return op.Addr.String()
	}
	return "API server"
}

// explainConnection says why a server could not be reached or trusted.
func explainConnection(err error, server, caName string, now time.Time, note string) (Finding, bool) {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(refused.UnverifiedCertificates) > 0 {
		cert := refused.UnverifiedCertificates[0]
		finding := untrusted(server, cert, caName)
		if wrongHost, ok := errors.AsType[x509.HostnameError](err); ok {
			finding = lacksName(server, cert, wrongHost.Host)
		} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			if dates := checkDates(server, invalid.Cert, now); dates != nil {
				finding = dates[0]
			}
		}
		return newFinding(finding.Cause, server, finding.Remedy, append(finding.Evidence, note)...), true
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	switch {
	case op != nil && op.Op == "proxyconnect":
		return newFinding(EndpointProxied, server, "add its host to NO_PROXY", err.Error(), note), true
	case unresolved:
		return newFinding(EndpointUnresolved, server, remedyUnresolved, err.Error(), note), true
	case utilnet.IsConnectionRefused(err):
		return newFinding(EndpointRefuses, server, remedyRefuses, err.Error(), note), true
	case op != nil && op.Op == "dial":
		return newFinding(EndpointUnreachable, server, remedyUnreachableEndpoint, err.Error(), note), true
	}
	return Finding{}, false
}
