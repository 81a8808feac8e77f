package pki

import (
	"cmp"
	"errors"
	"slices"
)

// Extended returns a root CA with a later end, even if it has expired. The
// key, the subject and the pin stay, so what it has signed stays good, and
// peers can be given the new certificate one by one. Of opts, only Validity,
// where zero means [DefaultCAValidity], and Now apply.
func (ca *CA) Extended(opts RenewOptions) (*CA, error) {
	name := ca.Cert.Subject.CommonName
	switch {
	case ca.External():
		return nil, errorf(ErrExternalCA, "CA %q is external, as its key is absent: have its holder issue a new certificate for the same key", name)
	case !slices.Equal(ca.Cert.RawIssuer, ca.Cert.RawSubject):
		return nil, errorf(ErrExternalCA, "CA %q is an intermediate: have %q issue a new certificate for the same key", name, ca.Cert.Issuer.CommonName)
	}
	template := *ca.Cert
	template.NotAfter, template.SignatureAlgorithm = readClock(opts.Now).Add(cmp.Or(opts.Validity, DefaultCAValidity)), 0
	if template.NotAfter.Before(ca.Cert.NotAfter) {
		return ca, checkValidity(opts.Validity)
	}
	// An authority key identifier may name the old serial number.
	template.AuthorityKeyId = nil
	cert, err := create(&template, &template, ca.Cert.PublicKey, ca.Signer)
	if err := errors.Join(err, checkValidity(opts.Validity)); err != nil {
		return nil, err
	}
	return &CA{Cert: cert, Others: ca.Others, Signer: ca.Signer}, nil
}
