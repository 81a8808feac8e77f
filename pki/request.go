package pki

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
)

// The lifetimes that apply unless told otherwise.
const (
	DefaultCAValidity = 10 * DefaultValidity
	DefaultValidity   = 365 * 24 * time.Hour
	// Backdate is how long before its making a certificate starts, so that a
	// machine whose clock is behind accepts it.
	Backdate = 5 * time.Minute
)

// Usage says what a certificate proves. Combine usages with |.
type Usage uint8

// The usages.
const (
	ServerAuth Usage = 1 << iota
	ClientAuth
)

func (u Usage) extended() []x509.ExtKeyUsage {
	var usages []x509.ExtKeyUsage
	if u&ServerAuth != 0 {
		usages = append(usages, x509.ExtKeyUsageServerAuth)
	}
	if u&ClientAuth != 0 {
		usages = append(usages, x509.ExtKeyUsageClientAuth)
	}
	return usages
}

// Request describes a leaf certificate. CommonName and Usage are required.
type Request struct {
	// CommonName is, for a client, its Kubernetes user name.
	CommonName string
	// Groups are the subject's organizations, which Kubernetes reads as groups.
	Groups []string
	// Names are the DNS names, wildcards such as *.example.com, and IP
	// addresses that the certificate is good for.
	Names []string
	Usage Usage
	// Key is the key to certify. Nil generates one of KeyType.
	Key     crypto.Signer `json:"-"`
	KeyType KeyType
	// Validity counts from now. Zero means [DefaultValidity]. A certificate
	// ends with its CA at the latest.
	Validity time.Duration
	// RenewBefore has [Ensure] renew the certificate this long before its end,
	// and report when that is due. Zero keeps it for as long as it is valid.
	RenewBefore time.Duration
	// NotBefore is the start. Zero means [Backdate] before now.
	NotBefore time.Time
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// Format prints the subject and names, and no key.
func (r Request) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "request for %q, groups %q, names %q", r.CommonName, r.Groups, r.Names)
}

// LogValue logs what [Request.Format] prints.
func (r Request) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(r)) }

// template checks the request, and returns the subject, names and usages that it asks for.
func (r Request) template() (*x509.Certificate, error) {
	switch {
	case r.CommonName == "":
		return nil, errorf(ErrInvalid, "a certificate needs a common name")
	case len(r.Usage.extended()) == 0:
		return nil, errorf(ErrInvalid, "the certificate for %q needs a usage: ServerAuth, ClientAuth or both", r.CommonName)
	}
	if err := cmp.Or(r.KeyType.Validate(), checkValidity(r.Validity), checkMargin(r.RenewBefore, r.Validity)); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: r.CommonName, Organization: sortedSet(r.Groups)},
		ExtKeyUsage: r.Usage.extended(),
	}
	return template, addNames(template, r.Names)
}

func checkValidity(validity time.Duration) error {
	if validity < 0 {
		return errorf(ErrInvalid, "the validity %s is negative", validity)
	}
	return nil
}

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func readClock(now func() time.Time) time.Time {
	if now == nil {
		return time.Now()
	}
	return now()
}

// addNames adds each name, in its one spelling, unless cert already lists it.
func addNames(cert *x509.Certificate, names []string) error {
	for _, name := range names {
		rest, wildcard := strings.CutPrefix(strings.TrimSpace(name), "*.")
		host, err := endpoint.ParseHost(rest)
		addr, isAddr := host.Addr()
		switch {
		case err != nil:
			return errorf(ErrInvalid, "certificate name %.300q: %w", name, err)
		case isAddr && wildcard:
			return errorf(ErrInvalid, "certificate name %.300q: an IP address takes no wildcard", name)
		case isAddr:
			cert.IPAddresses = append(cert.IPAddresses, addr.AsSlice())
		case wildcard:
			cert.DNSNames = append(cert.DNSNames, "*."+host.String())
		default:
			cert.DNSNames = append(cert.DNSNames, host.String())
		}
	}
	dropRepeatedNames(cert)
	return nil
}

func dropRepeatedNames(cert *x509.Certificate) {
	cert.DNSNames = firstOfEach(cert.DNSNames, strings.ToLower)
	cert.IPAddresses = firstOfEach(cert.IPAddresses, func(ip net.IP) string { return string(ip.To16()) })
}

func firstOfEach[T any](values []T, key func(T) string) []T {
	seen := make(map[string]bool, len(values))
	return slices.DeleteFunc(values, func(value T) bool {
		k := key(value)
		repeated := seen[k]
		seen[k] = true
		return repeated
	})
}

// Names returns a certificate's DNS names and then its IP addresses.
func Names(cert *x509.Certificate) []string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

// Pair is a leaf certificate with its key. Printing or logging it shows no key.
type Pair struct {
	Cert *x509.Certificate
	// Chain holds the intermediates between Cert and the root, if any.
	Chain []*x509.Certificate
	Key   crypto.Signer `json:"-"`
}

// Certificates returns Cert and then Chain, as a certificate file holds them.
func (p *Pair) Certificates() []*x509.Certificate {
	return append([]*x509.Certificate{p.Cert}, p.Chain...)
}

// Format prints the subject and the expiry.
func (p Pair) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, describe("certificate", p.Cert)) }

// LogValue logs what [Pair.Format] prints.
func (p Pair) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(p)) }

func describe(kind string, cert *x509.Certificate) string {
	if cert == nil {
		return "empty " + kind
	}
	return fmt.Sprintf("%s %q, valid until %s", kind, cert.Subject.CommonName, stamp(cert.NotAfter))
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
