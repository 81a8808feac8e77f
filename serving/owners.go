package serving

import "github.com/kubeboot/kubeboot/endpoint"

// owners knows some nodes, and to which of them each host belongs.
type owners struct {
	nodes map[string]bool
	hosts map[endpoint.Host][]string
}

func newOwners() owners { return owners{map[string]bool{}, map[endpoint.Host][]string{}} }

func (o owners) add(node string, hosts []endpoint.Host) {
	o.nodes[node] = true
	for _, host := range hosts {
		o.hosts[host] = append(o.hosts[host], node)
	}
}

// namesake returns another node that host is the name of, or "". With
// domains, of the nodes "a" and "a.b", the name "a.b.example.com" is the second's.
func (o owners) namesake(host endpoint.Host, node string, domains bool) string {
	name := host.String()
	if name != node && o.nodes[name] {
		return name
	}
	for end := len(node) + 1; domains && end < len(name); end++ {
		if name[end] == '.' && o.nodes[name[:end]] {
			return name[:end]
		}
	}
	return ""
}

// holder returns another node that has host, or "".
func (o owners) holder(host endpoint.Host, node string) string {
	for _, other := range o.hosts[host] {
		if other != node {
			return other
		}
	}
	return ""
}
