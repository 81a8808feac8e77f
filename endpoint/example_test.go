package endpoint_test

import (
	"fmt"
	"net/netip"

	"github.com/kubeboot/kubeboot/endpoint"
)

func ExampleParse() {
	for _, s := range []string{"API.example.com", "https://api.example.com", "2001:db8::6443", "api.example.com:0"} {
		fmt.Println(endpoint.Parse(s))
	}
	// Output:
	// api.example.com:6443 <nil>
	// api.example.com:443 <nil>
	// [2001:db8::6443]:6443 <nil>
	//  invalid address "api.example.com:0": the port must be a number from 1 to 65535
}

func ExampleFromAddr() {
	fmt.Println(endpoint.FromAddr(netip.MustParseAddr("2001:db8::2"), endpoint.EtcdClientPort).URL())
	// Output: https://[2001:db8::2]:2379
}

func ExampleNetwork() {
	network := endpoint.Network{Services: endpoint.MustParseSubnets("2001:db8:1::/64, 198.51.100.0/24")}
	fmt.Println(network.APIServiceAddr())
	fmt.Println(network.DNSAddr())
	fmt.Println(endpoint.Network{}.DNSAddr())
	// Output:
	// 2001:db8:1::1 <nil>
	// 2001:db8:1::a <nil>
	// 10.96.0.10 <nil>
}
