package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// Check reports whether pair is what want asks for: within its dates, chained
// to the CA's bundle (through pair.Chain, if need be), with the wanted usages
// and at least the wanted names. Only what is set is compared: the key if pair
// has one, the common name and groups if want has a common name. It needs no
// CA key.
//
// The error matches [ErrKeyMismatch], [ErrExpired], [ErrNotYetValid],
// [ErrUntrusted] or [ErrDrifted].
func (ca *CA) Check(pair *Pair, want Request) error {
	cert, now := pair.Cert, readClock(want.Now)
	if pair.Key != nil && !owns(pair.Key, cert.PublicKey) {
		return errorf(ErrKeyMismatch, "the certificate did not match its key")
	}
	if err := checkDates("the certificate", cert, now); err != nil {
		return err
	}
	if err := ca.verify(pair, want.Usage.extended(), now); err != nil {
		return err
	}
	if want.CommonName != "" {
		if err := checkCommonName(cert, want.CommonName); err != nil {
			return err
		}
		if have, wanted := sortedSet(cert.Subject.Organization), sortedSet(want.Groups); !slices.Equal(have, wanted) {
			return errorf(ErrDrifted, "the groups were %q, not %q", have, wanted)
		}
	}
	return checkNames(cert, want.Names)
}

func checkCommonName(cert *x509.Certificate, want string) error {
	if cert.Subject.CommonName != want {
		return errorf(ErrDrifted, "the common name was %q, not %q", cert.Subject.CommonName, want)
	}
	return nil
}

func checkNames(cert *x509.Certificate, names []string) error {
	var wanted x509.Certificate
	if err := addNames(&wanted, names); err != nil {
		return err
	}
	// VerifyHostname walks all of a certificate's names, which for each of hundreds is too slow.
	dns, ips := map[string]bool{}, map[string]bool{}
	for _, name := range cert.DNSNames {
		dns[strings.ToLower(name)] = true
	}
	for _, ip := range cert.IPAddresses {
		ips[ip.String()] = true
	}
	wanted.IPAddresses = slices.DeleteFunc(wanted.IPAddresses, func(ip net.IP) bool { return ips[ip.String()] })
	wanted.DNSNames = slices.DeleteFunc(wanted.DNSNames, func(name string) bool {
		_, parent, _ := strings.Cut(name, ".")
		return dns[name] || dns["*."+parent] && (&x509.Certificate{DNSNames: []string{"*." + parent}}).VerifyHostname(name) == nil
	})
	missing := Names(&wanted)
	switch len(missing) {
	case 0:
		return nil
	case 1:
		return errorf(ErrDrifted, "name %s was missing", missing[0])
	}
	return errorf(ErrDrifted, "names %s were missing", strings.Join(missing, ", "))
}

func checkDates(what string, cert *x509.Certificate, now time.Time) error {
	switch {
	case now.After(cert.NotAfter):
		return errorf(ErrExpired, "%s expired at %s", what, stamp(cert.NotAfter))
	case now.Before(cert.NotBefore):
		return errorf(ErrNotYetValid, "%s was not valid until %s, and the clock said %s", what, stamp(cert.NotBefore), stamp(now))
	}
	return nil
}

func (ca *CA) checkDates(now time.Time) error {
	if err := checkDates(fmt.Sprintf("CA %q", ca.Cert.Subject.CommonName), ca.Cert, now); err != nil {
		return fmt.Errorf("%w: check the clock, or renew the CA", err)
	}
	return nil
}

// verify checks the chain once for each usage, since x509 is content with any one of a list.
func (ca *CA) verify(pair *Pair, usages []x509.ExtKeyUsage, now time.Time) error {
	if len(usages) == 0 {
		usages = []x509.ExtKeyUsage{x509.ExtKeyUsageAny}
	}
	opts := x509.VerifyOptions{Roots: ca.Pool(), Intermediates: PoolOf(pair.Chain...), CurrentTime: now}
	for _, usage := range usages {
		opts.KeyUsages = []x509.ExtKeyUsage{usage}
		_, err := pair.Cert.Verify(opts)
		invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
		switch {
		case err == nil:
		case isInvalid && invalid.Reason == x509.IncompatibleUsage && usage == x509.ExtKeyUsageServerAuth:
			return errorf(ErrDrifted, "the certificate was not good for server authentication")
		case isInvalid && invalid.Reason == x509.IncompatibleUsage:
			return errorf(ErrDrifted, "the certificate was not good for client authentication")
		case isInvalid && invalid.Reason == x509.Expired:
			return checkDates(fmt.Sprintf("CA %q", invalid.Cert.Subject.CommonName), invalid.Cert, now)
		case isInvalid:
			return errorf(ErrUntrusted, "the certificate's chain was refused: %w", err)
		default:
			return errorf(ErrUntrusted, "the certificate was issued by another CA (%q) than %q with pin %s",
				pair.Cert.Issuer.CommonName, ca.Cert.Subject.CommonName, PinOf(ca.Cert))
		}
	}
	return nil
}
