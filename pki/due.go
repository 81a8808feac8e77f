package pki

import (
	"cmp"
	"crypto/x509"
	"time"
)

// Schedule returns when a certificate of this CA next needs looking at, which
// is want.RenewBefore ahead of its end. Once that time has come, there is an
// error too, which matches [ErrDrifted]. Without RenewBefore the time is zero.
//
// Where renewing would gain nothing, because the CA is external or ends no
// later than the certificate, the time is the certificate's end.
func (ca *CA) Schedule(cert *x509.Certificate, want Request) (time.Time, error) {
	if want.RenewBefore == 0 {
		return time.Time{}, nil
	}
	if ca.External() || !cert.NotAfter.Before(ca.end()) {
		return cert.NotAfter, nil
	}
	if err := want.checkRenewBefore(); err != nil {
		return time.Time{}, err
	}
	due := RenewOptions{Before: want.RenewBefore}.DueAt(cert)
	if readClock(want.Now).Before(due) {
		return due, nil
	}
	return due, errorf(ErrDrifted, "the certificate was to expire at %s", stamp(cert.NotAfter))
}

func (r Request) checkRenewBefore() error {
	// Certificates count in whole seconds.
	if validity := cmp.Or(r.Validity, DefaultValidity); r.RenewBefore < 0 || r.RenewBefore > 0 && r.RenewBefore > validity-time.Second {
		return errorf(ErrInvalid, "RenewBefore is %s: it must lie between zero and the validity, %s", r.RenewBefore, validity)
	}
	return nil
}
