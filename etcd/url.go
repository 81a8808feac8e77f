package etcd

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/kubeboot/kubeboot/endpoint"
)

// PeerURL returns the peer URL of the member on a control plane with the given advertise address.
func PeerURL(address netip.Addr) string {
	return endpoint.FromAddr(address, endpoint.EtcdPeerPort).URL()
}

// memberURL is a peer or client URL that compares by meaning.
type memberURL struct {
	scheme string
	endpoint.Endpoint
}

func (u memberURL) String() string { return u.scheme + "://" + u.Endpoint.String() }

// parseURL reads an http or https URL, or a bare host. scheme and port are the defaults.
func parseURL(s, scheme string, port uint16) (memberURL, error) {
	rest := strings.TrimSpace(s)
	if before, after, ok := strings.Cut(rest, "://"); ok {
		scheme, rest = strings.ToLower(before), strings.TrimSuffix(after, "/")
		if strings.Count(rest, ":") > 1 && !strings.ContainsAny(rest, "[@") {
			return memberURL{}, fmt.Errorf("%w: in an etcd URL, an IPv6 address needs brackets", endpoint.ErrInvalid)
		}
	}
	if scheme != "https" && scheme != "http" || strings.Contains(rest, "://") {
		return memberURL{}, fmt.Errorf("%w: an etcd URL starts with https:// or http://", endpoint.ErrInvalid)
	}
	at, err := endpoint.ParseDefault(rest, port)
	return memberURL{scheme, at}, err
}

func parsePeerURL(s string) (memberURL, error) { return parseURL(s, "https", endpoint.EtcdPeerPort) }

// is reports whether peerURL names the same listener as u.
func (u memberURL) is(peerURL string) bool {
	other, err := parsePeerURL(peerURL)
	return err == nil && other.Endpoint == u.Endpoint
}
