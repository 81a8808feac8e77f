package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/proxyenv"
)

// HTTPProxy warns if an API server would be reached through a proxy. Unset
// endpoints are passed over.
func HTTPProxy(m Machine, servers ...endpoint.Endpoint) Check {
	return Check{"HTTPProxy", func(context.Context) error {
		var caught []string
		var proxy string
		for _, server := range servers {
			if via := proxyenv.For(m.Getenv, server); via != nil && !slices.Contains(caught, server.Host().String()) {
				caught, proxy = append(caught, server.Host().String()), via.Host
			}
		}
		return throughProxy(proxy, caught)
	}}
}

// HTTPProxyCIDR warns if Services or pods would be reached through a proxy.
func HTTPProxyCIDR(m Machine, network endpoint.Network) Check {
	return Check{"HTTPProxyCIDR", func(context.Context) error {
		var caught []string
		var proxy string
		for _, subnet := range slices.Concat(network.WithDefaults().Services.All(), network.Pods.All()) {
			// NO_PROXY may cover only a part of the range, so both ends are tried.
			for _, addr := range []netip.Addr{subnet.Addr().Next(), lastOf(subnet)} {
				if via := proxyenv.For(m.Getenv, endpoint.FromAddr(addr, 443)); via != nil {
					caught, proxy = append(caught, subnet.String()), via.Host
					break
				}
			}
		}
		return throughProxy(proxy, caught)
	}}
}

func lastOf(subnet netip.Prefix) netip.Addr {
	bytes := subnet.Addr().AsSlice()
	for bit := subnet.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func throughProxy(proxy string, caught []string) error {
	if caught == nil {
		return nil
	}
	return Warn(fmt.Errorf("connections to %s would go through the proxy %s; unless that is meant, add %s to NO_PROXY",
		strings.Join(caught, " and "), proxy, strings.Join(caught, ",")))
}

// HTTPProxyEnv warns of proxy variables that are set for the installer and are
// not among those passed on to the control plane. kubeadm copies them unasked.
func HTTPProxyEnv(m Machine, passedOn ...string) Check {
	return Check{"HTTPProxyEnv", func(context.Context) error {
		var dropped []string
		for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
			if m.Getenv(name) != "" && !slices.ContainsFunc(passedOn, func(passed string) bool { return strings.EqualFold(passed, name) }) {
				dropped = append(dropped, name)
			}
		}
		if dropped == nil {
			return nil
		}
		return Warn(fmt.Errorf("set here but not passed on to the control plane: %s; if it needs the proxy, add these and NO_PROXY to the components' environment (extraEnvs)",
			strings.Join(dropped, ", ")))
	}}
}
