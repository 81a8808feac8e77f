package endpoint

import (
	"fmt"
	"math/big"
	"net/netip"
	"strings"
)

// Subnets is one CIDR, or one for each IP family with the primary first.
// The zero value means "not set".
type Subnets struct{ primary, secondary netip.Prefix }

// ParseSubnets reads "10.96.0.0/12" or "10.96.0.0/12,fd00:96::/112".
// Host bits are cleared, as Kubernetes clears them.
func ParseSubnets(s string) (Subnets, error) {
	var prefixes [2]netip.Prefix
	for i, part := range strings.SplitN(s, ",", len(prefixes)+1) {
		if i == len(prefixes) {
			return Subnets{}, invalid(s, "give one CIDR, or one for each IP family")
		}
		prefix, err := netip.ParsePrefix(strings.TrimSpace(part))
		if err != nil || prefix.Addr().Is4In6() {
			return Subnets{}, invalid(s, fmt.Sprintf("%.60q is not a CIDR such as 10.96.0.0/12 or fd00:96::/112", part))
		}
		prefixes[i] = prefix.Masked()
	}
	if prefixes[0].Addr().BitLen() == prefixes[1].Addr().BitLen() {
		return Subnets{}, invalid(s, "of two CIDRs, one must be IPv4 and the other IPv6")
	}
	return Subnets{prefixes[0], prefixes[1]}, nil
}

// MustParseSubnets is [ParseSubnets] for literals. It panics on an error.
func MustParseSubnets(s string) Subnets { return must(ParseSubnets(s)) }

// Primary returns the first CIDR, which decides the cluster's main IP family.
func (s Subnets) Primary() netip.Prefix { return s.primary }

// All returns the CIDRs in order.
func (s Subnets) All() []netip.Prefix {
	switch {
	case s.IsZero():
		return nil
	case s.DualStack():
		return []netip.Prefix{s.primary, s.secondary}
	}
	return []netip.Prefix{s.primary}
}

// DualStack reports whether there is a CIDR for each family.
func (s Subnets) DualStack() bool { return s.secondary.IsValid() }

// Contains reports whether either CIDR holds addr.
func (s Subnets) Contains(addr netip.Addr) bool {
	addr = addr.Unmap()
	return s.primary.Contains(addr) || s.secondary.Contains(addr)
}

// IsZero reports whether the subnets are not set.
func (s Subnets) IsZero() bool { return !s.primary.IsValid() }

// String returns the comma-separated form that Kubernetes flags take.
func (s Subnets) String() string {
	var parts []string
	for _, prefix := range s.All() {
		parts = append(parts, prefix.String())
	}
	return strings.Join(parts, ",")
}

// MarshalText writes [Subnets.String].
func (s Subnets) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what [ParseSubnets] reads. Empty text gives the zero value.
func (s *Subnets) UnmarshalText(text []byte) error { return unmarshal(s, text, ParseSubnets) }

// Nth returns the address n places after the start of subnet.
func Nth(subnet netip.Prefix, n uint64) (netip.Addr, error) {
	start := subnet.Masked().Addr().AsSlice()
	sum := new(big.Int).SetBytes(start)
	sum.Add(sum, new(big.Int).SetUint64(n))
	if sum.BitLen() <= 8*len(start) {
		if addr, _ := netip.AddrFromSlice(sum.FillBytes(start)); subnet.Contains(addr) {
			return addr, nil
		}
	}
	return netip.Addr{}, invalid(subnet.String(), fmt.Sprintf("the subnet is too small to hold address number %d", n))
}
