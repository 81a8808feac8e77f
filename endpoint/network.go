package endpoint

import (
	"cmp"
	"net/netip"
)

// Network is a cluster's internal addressing. The zero value is kubeadm's
// default: Services in 10.96.0.0/12 under cluster.local, and pod addresses
// left to the network add-on.
type Network struct {
	Services  Subnets
	Pods      Subnets
	DNSDomain string
}

// WithDefaults returns the network with its unset fields filled in.
func (n Network) WithDefaults() Network {
	n.Services = cmp.Or(n.Services, Subnets{primary: netip.MustParsePrefix("10.96.0.0/12")})
	n.DNSDomain = cmp.Or(n.DNSDomain, "cluster.local")
	return n
}

// APIServiceAddr returns the address of the "kubernetes" Service.
func (n Network) APIServiceAddr() (netip.Addr, error) {
	return Nth(n.WithDefaults().Services.Primary(), 1)
}

// DNSAddr returns the address of the cluster's DNS Service.
func (n Network) DNSAddr() (netip.Addr, error) {
	return Nth(n.WithDefaults().Services.Primary(), 10)
}
