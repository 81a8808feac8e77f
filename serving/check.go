// Package serving approves the certificates that kubelets serve with.
//
// With serverTLSBootstrap, a kubelet asks the cluster for its certificate, and
// answers "tls: internal error" until it has one. Nothing in Kubernetes approves
// these requests, for a reason: the cluster's CA signs them, so whoever gets one
// for the API server's name can pose as the cluster.
//
// A node writes its own status, so that is no proof of its addresses. The proof
// is your [Policy]: an inventory, or ranges and a name pattern. [Check] judges
// one request, with no I/O. [Approve] judges those that are pending, and [Run]
// keeps doing so, as kubelets renew. A request that fails stays pending.
package serving

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

const nodeUserPrefix = "system:node:"

// Why [Check] refuses a request.
var (
	ErrNoPolicy   = errors.New("nothing vouches for any node: give an inventory, or allowed ranges and a name pattern")
	ErrMalformed  = errors.New("it is no kubelet's serving request")
	ErrNotTheNode = errors.New("the requester is not the node that it names")
	ErrReserved   = errors.New("a kubelet may not have")
	ErrNotVouched = errors.New("nothing vouches for")
)

// Cluster is what belongs to others than the requester. [Observe] fills it in.
type Cluster struct {
	// Services are the ranges of Services' addresses. There must be one.
	Services  []netip.Prefix
	DNSDomain string
	// Endpoints are the hosts at which clients reach the cluster.
	Endpoints []endpoint.Host
	// APIServerNames are the names, wildcards and addresses in their certificates.
	APIServerNames []string
	// APIServerAddresses are those that the API servers advertise.
	APIServerAddresses []endpoint.Host
	Nodes              []Node
}

// Node is a member of a [Cluster].
type Node struct {
	Name string
	// ControlPlane must come from something that the node cannot write.
	ControlPlane bool
	// Claims are the addresses in its status. They count against other nodes, and never for it.
	Claims []endpoint.Host
}

// Check returns nil if a request may be approved, or else the first reason why not.
//
// Whatever the policy says, it refuses loopback, wildcards, the addresses and
// names of Services, and those of the API servers, the endpoint and other nodes.
// A control plane's kubelet shares its name and address with the API server
// beside it, and may have those two. If the endpoint is one of them, only the
// inventory can vouch for it.
func Check(csr *certificatesv1.CertificateSigningRequest, policy Policy, cluster Cluster) error {
	rules, err := policy.compile()
	if err != nil {
		return err
	}
	return newJudge(rules, cluster).check(csr)
}

// judge has a policy and a cluster indexed, so that the time which a request
// takes does not grow with the number of nodes.
type judge struct {
	Cluster
	rules
	controlPlanes     map[string]bool
	registered, given owners
}

func newJudge(rules rules, cluster Cluster) judge {
	cluster.APIServerNames = slices.Concat(cluster.APIServerNames, rules.apiServerNames)
	j := judge{cluster, rules, map[string]bool{}, newOwners(), newOwners()}
	for _, node := range cluster.Nodes {
		j.registered.add(node.Name, node.Claims)
		if node.ControlPlane {
			j.controlPlanes[node.Name] = true
		}
	}
	// In order, so that a refusal always reads the same.
	for _, node := range slices.Sorted(maps.Keys(rules.inventory)) {
		j.given.add(node, rules.inventory[node])
	}
	return j
}

func (j judge) check(csr *certificatesv1.CertificateSigningRequest) error {
	if len(j.Services) == 0 {
		return errors.New("the range of Services' addresses is not known, so none could be refused")
	}
	node, hosts, err := readRequest(csr)
	if err != nil {
		return err
	}
	for _, host := range hosts {
		if why := j.reserves(host, node); why != "" {
			return fmt.Errorf("%w %s: %s", ErrReserved, host, why)
		}
	}
	for _, host := range hosts {
		if why := j.doubts(host, node); why != "" {
			return fmt.Errorf("%w %s: %s", ErrNotVouched, host, why)
		}
	}
	return nil
}

// readRequest returns the node that asks, and what it asks for.
func readRequest(csr *certificatesv1.CertificateSigningRequest) (node string, hosts []endpoint.Host, err error) {
	request, err := pki.ParseCSR(csr.Spec.Request)
	if err != nil {
		return "", nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	usages := slices.DeleteFunc(slices.Clone(csr.Spec.Usages), func(u certificatesv1.KeyUsage) bool { return u == certificatesv1.UsageKeyEncipherment })
	slices.Sort(usages)
	node, isNode := strings.CutPrefix(request.Subject.CommonName, nodeUserPrefix)
	switch {
	case csr.Spec.SignerName != certificatesv1.KubeletServingSignerName:
		err = fmt.Errorf("%w: its signer is %q", ErrMalformed, csr.Spec.SignerName)
	case !isNode || node == "" || !slices.Equal(request.Subject.Organization, []string{token.NodesGroup}):
		err = fmt.Errorf("%w: its subject is %q", ErrMalformed, request.Subject)
	case !slices.Equal(usages, []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}):
		err = fmt.Errorf("%w: its usages are %q", ErrMalformed, csr.Spec.Usages)
	case len(request.EmailAddresses)+len(request.URIs) > 0 || len(request.DNSNames)+len(request.IPAddresses) == 0:
		err = fmt.Errorf("%w: it must ask for DNS names or IP addresses, and nothing else", ErrMalformed)
	case csr.Spec.Username != request.Subject.CommonName || !slices.Contains(csr.Spec.Groups, token.NodesGroup):
		err = fmt.Errorf("%w: %q asks for %q", ErrNotTheNode, csr.Spec.Username, request.Subject.CommonName)
	}
	if err != nil {
		return "", nil, err
	}
	for _, name := range request.DNSNames {
		if strings.Contains(name, "*") {
			return "", nil, fmt.Errorf("%w %q: it is a wildcard", ErrReserved, name)
		}
		host, err := endpoint.ParseHost(name)
		if _, isAddr := host.Addr(); err != nil || isAddr || !strings.EqualFold(host.String(), name) {
			return "", nil, fmt.Errorf("%w: %q is no plain DNS name", ErrMalformed, name)
		}
		hosts = append(hosts, host)
	}
	for _, ip := range request.IPAddresses {
		addr, _ := netip.AddrFromSlice(ip) // the parser has checked its length
		hosts = append(hosts, endpoint.HostOf(addr))
	}
	return node, hosts, nil
}

// reserves returns why node may not have host under any policy, or "".
func (j judge) reserves(host endpoint.Host, node string) string {
	name := host.String()
	addr, isAddr := host.Addr()
	domain := strings.ToLower(strings.TrimSuffix(endpoint.Network{DNSDomain: j.DNSDomain}.WithDefaults().DNSDomain, "."))
	listed := j.inventory.gives(node, host)
	own := j.controlPlanes[node] && (name == node || slices.Contains(j.APIServerAddresses, host))
	switch {
	case addr.IsLoopback() || within(name, "localhost") || name == "localhost.localdomain":
		return "it is loopback"
	case addr.IsUnspecified() || addr.IsMulticast():
		return "it is not the address of one machine"
	case slices.ContainsFunc(j.Services, func(p netip.Prefix) bool { return p.Contains(addr) }):
		return "it is in the range of Services"
	case name == "kubernetes" || name == "kubernetes.default" || within(name, "svc") || within(name, "svc."+domain):
		return "it is the name of a Service"
	case slices.Contains(j.Endpoints, host) && !own:
		return "it is the control-plane endpoint"
	case !own && (slices.Contains(j.APIServerAddresses, host) || slices.ContainsFunc(j.APIServerNames, func(n string) bool { return covers(n, host) })):
		return "it is an API server's"
	}
	other := j.registered.namesake(host, node, !isAddr && !listed)
	if !listed { // the inventory outranks a claim, or any node could lock another out
		other = cmp.Or(other, j.registered.holder(host, node))
	}
	if other != "" {
		return "it belongs to the node " + other
	}
	if other := cmp.Or(j.given.namesake(host, node, !isAddr && !listed), j.given.holder(host, node)); other != "" {
		return "the inventory gives it to the node " + other
	}
	if slices.Contains(j.Endpoints, host) && !listed {
		return "it is the control-plane endpoint; if it is also this control plane's own, say so in the inventory"
	}
	return ""
}

func within(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }

// covers reports whether a name in a certificate, which may be a wildcard, is good for host.
func covers(name string, host endpoint.Host) bool {
	if domain, wild := strings.CutPrefix(name, "*."); wild {
		_, parent, _ := strings.Cut(host.String(), ".")
		return strings.EqualFold(parent, domain)
	}
	parsed, err := endpoint.ParseHost(name)
	return err == nil && parsed == host
}
