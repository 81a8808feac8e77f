package serving

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Inventory gives, by the name of each Node, its addresses and further names.
type Inventory map[string][]endpoint.Host

// ParseInventory reads YAML or JSON such as "node1: [192.0.2.1, node1.example.com]".
func ParseInventory(data []byte) (Inventory, error) {
	document, err := yamldoc.One(data)
	if err != nil {
		return nil, err
	}
	var inventory Inventory
	if err := yamldoc.Decode(document, &inventory); err != nil {
		return nil, err
	}
	return inventory.folded()
}

// folded spells the nodes' names as kubelets register them.
func (i Inventory) folded() (Inventory, error) {
	folded := Inventory{}
	for name, hosts := range i {
		node := strings.ToLower(strings.TrimSpace(name))
		if _, twice := folded[node]; twice || node == "" {
			return nil, fmt.Errorf("the inventory must name each node once, and has %q", node)
		}
		folded[node] = hosts
	}
	return folded, nil
}

func (i Inventory) gives(node string, host endpoint.Host) bool {
	hosts, listed := i[node]
	return listed && (host.String() == node || slices.Contains(hosts, host))
}

// Policy is what you vouch for. The zero value approves nothing.
type Policy struct {
	// Inventory alone decides for the nodes that it lists.
	Inventory Inventory
	// Ranges and NamePattern together decide for all other nodes. They cannot
	// tell which node has an address that no Node claims, so prefer an inventory.
	Ranges []netip.Prefix
	// NamePattern is a regular expression for the whole of the node's name, and
	// of each DNS name. A name must also be the node's, with or without a domain.
	NamePattern string

	// APIServerNames and Services are refused besides those that the cluster tells of.
	APIServerNames []string
	Services       []netip.Prefix
}

// Validate reports a policy that can approve nothing, or cannot be read.
func (p Policy) Validate() error {
	_, err := p.compile()
	return err
}

// Reserving returns the policy with the names of a control plane's API server
// certificate added, which may be more than the cluster's configuration has. A
// folder with no such certificate adds none.
func (p Policy) Reserving(ctx context.Context, pkiStore store.Store) (Policy, error) {
	chain, err := pki.LoadCertificates(ctx, pkiStore, pki.APIServer)
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	} else if err != nil {
		return p, err
	}
	p.APIServerNames = slices.Concat(p.APIServerNames, pki.Names(chain[0]))
	return p, nil
}

type rules struct {
	inventory      Inventory
	ranges         []netip.Prefix
	pattern        *regexp.Regexp
	apiServerNames []string
}

func (p Policy) compile() (r rules, err error) {
	if (len(p.Ranges) == 0) != (p.NamePattern == "") || len(p.Inventory)+len(p.Ranges) == 0 {
		return r, ErrNoPolicy
	}
	r.apiServerNames = p.APIServerNames
	if r.inventory, err = p.Inventory.folded(); err != nil || p.NamePattern == "" {
		return r, err
	}
	// It must be whole by itself, or "a)|(b" would slip out of the anchors.
	if _, err := regexp.Compile(p.NamePattern); err != nil {
		return r, fmt.Errorf("the name pattern: %w", err)
	}
	r.ranges = p.Ranges
	r.pattern, err = regexp.Compile("^(?:" + p.NamePattern + ")$")
	return r, err
}

// doubts returns why the rules do not vouch that node has host, or "".
func (r rules) doubts(host endpoint.Host, node string) string {
	name := host.String()
	addr, isAddr := host.Addr()
	_, listed := r.inventory[node]
	switch {
	case r.inventory.gives(node, host):
	case listed || r.pattern == nil:
		return "the inventory does not give it to " + node
	case !r.pattern.MatchString(node):
		return "the node's name, " + node + ", does not match the pattern"
	case isAddr && !slices.ContainsFunc(r.ranges, func(p netip.Prefix) bool { return p.Contains(addr) }):
		return "it is outside the allowed ranges"
	case isAddr:
	case !r.pattern.MatchString(name):
		return "it does not match the pattern"
	case !strings.HasPrefix(name+".", node+".") && !strings.HasPrefix(node, name+"."):
		return "it is not a name of " + node
	}
	return ""
}
