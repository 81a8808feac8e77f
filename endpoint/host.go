package endpoint

import (
	"net/netip"
	"regexp"
	"strings"
)

// Host is an IP address or a lower-case DNS name. The zero value means "not set".
type Host struct {
	addr netip.Addr
	name string
}

// HostOf returns the host with the given IP address.
func HostOf(addr netip.Addr) Host { return Host{addr: addr.Unmap().WithZone("")} }

// ParseHost reads an IP address or a DNS name. Surrounding space, upper case,
// a final dot and brackets around an IPv6 address make no difference.
func ParseHost(s string) (Host, error) {
	host, problem := parseHost(strings.TrimSpace(s))
	if problem != "" {
		return Host{}, invalid(s, problem)
	}
	return host, nil
}

const maxNameLength = 253

var (
	dnsName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?)*$`)
	// Digits and dots alone are a mistyped address, which must not pass as a name.
	dottedDigits = regexp.MustCompile(`^[0-9]+(\.[0-9]+)+$`)
)

func parseHost(s string) (host Host, problem string) {
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	addr, err := netip.ParseAddr(s)
	name := strings.TrimSuffix(s, ".")
	switch {
	case s == "":
		return Host{}, "the host is empty"
	case err == nil && addr.Zone() != "":
		return Host{}, "an address with a zone means nothing to other nodes"
	case err == nil:
		return HostOf(addr), ""
	case strings.Contains(s, ":"):
		return Host{}, "not an IPv6 address, and a DNS name has no colon"
	case dottedDigits.MatchString(name):
		return Host{}, "an IPv4 address is four numbers from 0 to 255, with no leading zeros"
	case len(name) > maxNameLength || !dnsName.MatchString(name):
		return Host{}, "a DNS name is at most 253 ASCII letters, digits, hyphens and dots, in labels of at most 63"
	}
	return Host{name: strings.ToLower(name)}, ""
}

// Addr returns the IP address, and false if the host is a name.
func (h Host) Addr() (netip.Addr, bool) { return h.addr, h.addr.IsValid() }

// IsZero reports whether the host is not set.
func (h Host) IsZero() bool { return h == Host{} }

// String returns the name or the address, without brackets.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// MarshalText writes [Host.String].
func (h Host) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText reads what [ParseHost] reads. Empty text gives the zero value.
func (h *Host) UnmarshalText(text []byte) error { return unmarshal(h, text, ParseHost) }

// Loopback returns the loopback address of addr's family: ::1 or 127.0.0.1.
func Loopback(addr netip.Addr) netip.Addr {
	if addr.Unmap().Is6() {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
