package pki

import (
	"cmp"
	"crypto/x509"
	"time"
)

// DueAt returns when cert becomes due by its age.
func (o RenewOptions) DueAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cmp.Or(o.Before, cmp.Or(o.Validity, DefaultValidity)/3))
}

// Due says why [Renew] would renew a certificate now, or returns "". It is due
// if it fails [CA.Check], if it stems from another certificate of the bundle
// than ca.Cert, or from [RenewOptions.DueAt] on. One that already ends with its
// CA is not due by age, as renewal would gain nothing. Due needs no CA key, and
// pair needs no key either.
func (ca *CA) Due(pair *Pair, opts RenewOptions) string {
	now := readClock(opts.Now)
	if err := ca.Check(pair, Request{Now: func() time.Time { return now }}); err != nil {
		return err.Error()
	}
	if !ca.External() && len(ca.Others) > 0 && (&CA{Cert: ca.Cert}).verify(pair, nil, now) != nil {
		return "the certificate was issued by a CA that no longer signs"
	}
	if _, aged := ca.age(pair.Cert, opts, now); aged != nil {
		return aged.Error()
	}
	if opts.Force {
		return "renewal was asked for"
	}
	return ""
}

// Schedule is how [Ensure] treats [Request.RenewBefore], for a certificate that
// you keep in some other way. It returns when to look at cert again, or without
// RenewBefore, the zero time. Once that time has come, there is an error too,
// which matches [ErrDrifted].
//
// Where renewing would gain nothing, because the CA is external or ends no
// later than the certificate, the time is the certificate's end.
func (ca *CA) Schedule(cert *x509.Certificate, want Request) (time.Time, error) {
	if err := checkMargin(want.RenewBefore, want.Validity); err != nil || want.RenewBefore == 0 {
		return time.Time{}, err
	}
	if ca.External() {
		return cert.NotAfter, nil
	}
	return ca.age(cert, RenewOptions{Before: want.RenewBefore}, readClock(want.Now))
}

// age returns when cert is due by its age, and from then on, the reason.
func (ca *CA) age(cert *x509.Certificate, opts RenewOptions, now time.Time) (due time.Time, reason error) {
	if !cert.NotAfter.Before(ca.end()) {
		return cert.NotAfter, nil
	}
	if due = opts.DueAt(cert); now.Before(due) {
		return due, nil
	}
	return due, errorf(ErrDrifted, "the certificate was to expire at %s", stamp(cert.NotAfter))
}

// checkMargin refuses terms under which a new certificate is due at once.
func checkMargin(before, validity time.Duration) error {
	// Certificates count in whole seconds.
	if validity = cmp.Or(validity, DefaultValidity); before < 0 || before > 0 && before > validity-time.Second {
		return errorf(ErrInvalid, "cannot renew a certificate %s before its end: choose a time between zero and its validity, %s", before, validity)
	}
	return nil
}
