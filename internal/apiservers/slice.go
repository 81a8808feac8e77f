// Package apiservers reads the EndpointSlice in which a cluster's running API
// servers list themselves.
package apiservers

import (
	"math"
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubeboot/kubeboot/endpoint"
)

// SliceName is its name, in the default namespace.
const SliceName = "kubernetes"

// In returns the servers that the slice lists.
func In(slice *discoveryv1.EndpointSlice) (servers []endpoint.Endpoint) {
	port := int32(endpoint.APIServerPort)
	if len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
		port = *slice.Ports[0].Port
	}
	for _, server := range slice.Endpoints {
		for _, address := range server.Addresses {
			servers = Append(servers, address, port)
		}
	}
	return servers
}

// Append adds a server, unless it cannot be dialled.
func Append(servers []endpoint.Endpoint, ip string, port int32) []endpoint.Endpoint {
	addr, err := netip.ParseAddr(ip)
	if err != nil || addr.IsUnspecified() || port < 1 || port > math.MaxUint16 {
		return servers
	}
	return append(servers, endpoint.FromAddr(addr, uint16(port)))
}
