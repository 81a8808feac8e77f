package diagnose

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/internal/endpointchange"
	"github.com/kubeboot/kubeboot/staticpod"
)

// EndpointChangeUnfinished is a move to another control-plane endpoint that the
// cluster, or this node, has not completed.
const EndpointChangeUnfinished Cause = "EndpointChangeUnfinished"

// remedyEndpointGone ends the remedies for an endpoint that does not answer.
const remedyEndpointGone = `; if the endpoint is gone for good, move the cluster with "endpoint set HOST:PORT" (repair.SetEndpoint)`

// endpointChangeFindings asks the cluster, as the node's first kubeconfig does.
// If that fails there is nothing to add: other findings say why.
func (l *look) endpointChangeFindings(ctx context.Context, clients []client) Findings {
	if len(clients) == 0 {
		return nil
	}
	record, err := l.readEndpointChange(ctx, clients[0].config)
	if err != nil || record.To.IsZero() {
		return nil
	}
	var evidence []string
	switch {
	case record.Complete:
	case len(record.Waiting) > 0:
		evidence = append(evidence, "the move to this endpoint was last seen waiting for "+strings.Join(record.Waiting, ", "))
	default:
		evidence = append(evidence, "the move to this endpoint has begun, and is not complete")
	}
	for _, c := range clients {
		own := c.server.Host().String() == l.flag(staticpod.APIServer, "advertise-address")
		if !own && !c.server.OnLoopback() && slices.Contains(record.From, c.server) {
			evidence = append(evidence, c.file+" still names "+c.server.String())
		}
	}
	if len(evidence) == 0 {
		return nil
	}
	return Findings{newFinding(EndpointChangeUnfinished, record.To.String(),
		`keep the old endpoint, and run "endpoint set `+record.To.String()+`" (repair.SetEndpoint) on every node until all exit 0`, evidence...)}
}

func (l *look) readEndpointChange(ctx context.Context, config *rest.Config) (endpointchange.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	settings, err := rest.TLSConfigFor(config)
	if err != nil {
		return endpointchange.Record{}, err
	}
	transport := &http.Transport{TLSClientConfig: settings, DialContext: l.Machine.Dial, DisableKeepAlives: true, TLSHandshakeTimeout: probeTimeout}
	defer transport.CloseIdleConnections()
	api, err := kubernetes.NewForConfig(&rest.Config{Host: config.Host, Transport: transport, BearerToken: config.BearerToken})
	if err != nil {
		return endpointchange.Record{}, err
	}
	return endpointchange.Read(ctx, api)
}
