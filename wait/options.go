package wait

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
)

// DefaultKubeletGrace is the default of [Options].KubeletGrace.
const DefaultKubeletGrace = 30 * time.Second

// Options says how to reach a node. The zero value probes this machine.
// Waits that take a client use OnWait alone.
type Options struct {
	// Dial opens every connection. Most components listen on loopback, so to
	// wait for another machine it must dial from there, as SSH does.
	// Proxy variables are never read.
	Dial endpoint.Dialer

	// CA verifies the API server's certificate. Without it, whatever answers
	// at the address counts. The controller manager and the scheduler sign
	// their own certificates, which cannot be verified.
	CA []*x509.Certificate
	// ClientCertificate is shown to the API server, which needs one to answer
	// health checks if it runs with --anonymous-auth=false.
	ClientCertificate *tls.Certificate `json:"-"`

	// Kubelet is the kubelet's health endpoint. Patches can move it, so take
	// it from the kubelet package's Settings. The default is 127.0.0.1:10248.
	Kubelet endpoint.Endpoint
	// KubeletGrace is how long the kubelet may stay down before [ControlPlane] gives up.
	KubeletGrace time.Duration
	// IgnoreKubelet keeps [ControlPlane] from watching the kubelet: for
	// components that run without one, or a kubelet with healthzPort 0.
	IgnoreKubelet bool

	// OnWait is told whenever what is pending, or what was seen of it,
	// changes. The reason is a [Status]. Calls do not overlap.
	OnWait func(reason error)
}
