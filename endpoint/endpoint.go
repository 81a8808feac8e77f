// Package endpoint parses and joins the addresses that a cluster is made of:
// hosts, ports and subnets, in either IP family.
//
// Values are parsed once and then compare by meaning with ==, so
// "API.example.com" equals "https://api.example.com:6443/", and every spelling
// of an IPv6 address equals every other.
package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// The ports that a control plane listens on unless told otherwise.
const (
	APIServerPort         = 6443
	ControllerManagerPort = 10257
	SchedulerPort         = 10259
	EtcdClientPort        = 2379
	EtcdPeerPort          = 2380
	EtcdMetricsPort       = 2381
	KubeletPort           = 10250
	KubeletHealthPort     = 10248
)

// ErrInvalid is matched by every error about a malformed host, port or subnet.
var ErrInvalid = errors.New("invalid address")

// Dialer opens connections, as [net.Dialer.DialContext] does. Pass one to reach
// nodes through SSH or a proxy. Wherever one is taken, nil dials directly.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// DialContext calls d, or dials directly if d is nil.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d == nil {
		d = new(net.Dialer).DialContext
	}
	return d(ctx, network, address)
}

// Endpoint is a host and a port. The zero value means "not set".
type Endpoint struct {
	host Host
	port uint16
}

// New joins a host and a port. A host that is not set gives the zero value.
func New(host Host, port uint16) Endpoint {
	if host.IsZero() {
		return Endpoint{}
	}
	return Endpoint{host, port}
}

// FromAddr joins an IP address and a port.
func FromAddr(addr netip.Addr, port uint16) Endpoint { return New(HostOf(addr), port) }

// Parse reads the address of an API server: "host", "host:port", a bare or
// bracketed IPv6 address, or an https URL. The port defaults to 6443, except
// that a URL with no port means 443, as it does to every HTTP client.
func Parse(s string) (Endpoint, error) { return ParseDefault(s, APIServerPort) }

// MustParse is [Parse] for literals. It panics on an error.
func MustParse(s string) Endpoint { return must(Parse(s)) }

// ParseDefault is [Parse] with another default port.
func ParseDefault(s string, port uint16) (Endpoint, error) {
	rest := strings.TrimSpace(s)
	if strings.Contains(rest, "@") {
		// The input is not quoted: what precedes the @ may be a password.
		return Endpoint{}, fmt.Errorf("%w: an endpoint cannot hold a user name or password", ErrInvalid)
	}
	if before, _, hasQuery := strings.Cut(rest, "?"); hasQuery {
		// Nor is a query, which may hold a token.
		return Endpoint{}, invalid(before, "an endpoint is a host and a port, with no query")
	}
	if scheme, after, isURL := strings.Cut(rest, "://"); isURL {
		if !strings.EqualFold(scheme, "https") {
			return Endpoint{}, invalid(s, "only https is served")
		}
		rest, port = strings.TrimSuffix(after, "/"), 443
		if strings.Count(rest, ":") > 1 && !strings.HasPrefix(rest, "[") {
			return Endpoint{}, invalid(s, "in a URL, an IPv6 address needs brackets to tell it from the port")
		}
	}
	if strings.ContainsAny(rest, "/#") {
		return Endpoint{}, invalid(s, "an endpoint is a host and a port, with no path")
	}
	// A bare IPv6 address does not split, so its last group is never taken for a port.
	if hostPart, portPart, err := net.SplitHostPort(rest); err == nil {
		number, err := strconv.ParseUint(portPart, 10, 16)
		if err != nil {
			return Endpoint{}, invalid(s, portRule)
		}
		rest, port = hostPart, uint16(number)
	}
	if port == 0 {
		return Endpoint{}, invalid(s, portRule)
	}
	host, problem := parseHost(rest)
	if problem != "" {
		return Endpoint{}, invalid(s, problem)
	}
	return Endpoint{host, port}, nil
}

const portRule = "the port must be a number from 1 to 65535"

// Host returns the name or address.
func (e Endpoint) Host() Host { return e.host }

// Port returns the port.
func (e Endpoint) Port() uint16 { return e.port }

// IsZero reports whether the endpoint is not set.
func (e Endpoint) IsZero() bool { return e.host.IsZero() }

// String returns "host:port", with an IPv6 address in brackets.
func (e Endpoint) String() string {
	if e.IsZero() {
		return ""
	}
	return net.JoinHostPort(e.host.String(), strconv.Itoa(int(e.port)))
}

// URL returns "https://host:port".
func (e Endpoint) URL() string {
	if e.IsZero() {
		return ""
	}
	return "https://" + e.String()
}

// MarshalText writes [Endpoint.String].
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText reads what [Parse] reads. Empty text gives the zero value.
func (e *Endpoint) UnmarshalText(text []byte) error { return unmarshal(e, text, Parse) }

func invalid(input, problem string) error {
	return fmt.Errorf("%w %.300q: %s", ErrInvalid, input, problem)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func unmarshal[T any](into *T, text []byte, parse func(string) (T, error)) (err error) {
	var value T
	if len(text) > 0 {
		if value, err = parse(string(text)); err != nil {
			return err
		}
	}
	*into = value
	return nil
}
