package diagnose

import (
	"context"
	"crypto/tls"
	"net/netip"
	"strings"

	"github.com/kubeboot/kubeboot/endpoint"
)

// KubeletCannotServe is the cause when a kubelet has no serving certificate.
const KubeletCannotServe Cause = "KubeletCannotServe"

// servingFindings shakes hands with the kubelet, as "kubectl logs" has the API server do.
func (l *look) servingFindings(ctx context.Context) Findings {
	if l.settings.Port == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	at := endpoint.FromAddr(endpoint.Loopback(netip.IPv4Unspecified()), l.settings.Port)
	conn, err := l.Machine.Dial.DialContext(ctx, "tcp", at.String())
	if err != nil {
		return nil
	}
	defer conn.Close()
	// Any certificate will do, and nothing is sent.
	err = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}).HandshakeContext(ctx)
	if err == nil || !strings.Contains(err.Error(), "tls: internal error") {
		return nil
	}
	return Findings{newFinding(KubeletCannotServe, "kubelet",
		`with serverTLSBootstrap, its request must be approved: run "installer approve-serving" (repair.ApproveServing) on a control plane`,
		at.String()+" has no serving certificate, so logs, exec and metrics fail: "+err.Error())}
}
