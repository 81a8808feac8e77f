package diagnose

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	remedyExpired     = `if the clock is right, run "installer certs renew --due" (rotate.Renew) on the node that has the certificate, control planes first`
	remedyNotYetValid = "set the clock, here or where the certificate was issued; in the second case, issue it again"
	remedyUntrusted   = "the certificate or the CA is from another cluster, or from before a reset; replace it with this cluster's"
)

// signed lists each CA of a node with the certificates that it signs.
var signed = [][]string{
	{pki.ClusterCA, pki.APIServer, pki.APIServerKubeletClient},
	{pki.FrontProxyCA, pki.FrontProxyClient},
	{pki.EtcdCA, pki.EtcdServer, pki.EtcdPeer, pki.EtcdHealthcheckClient, pki.APIServerEtcdClient},
}

// certificateFindings checks the certificates in the PKI folder and the kubeconfigs.
// Those that are absent are passed over: a component that needs one says so.
func (l *look) certificateFindings(ctx context.Context, clients []client) (found Findings) {
	dir := path.Join(l.KubernetesDir, "pki")
	if file := l.flag(staticpod.APIServer, "service-account-signing-key-file"); path.Base(file) == "sa.key" {
		dir = path.Dir(file)
	}
	read := func(name string) (string, []*x509.Certificate) {
		file := path.Join(dir, pki.CertFile(name))
		chain, err := l.readCertificates(ctx, file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			found = append(found, fileInvalid(file, err))
		}
		return file, chain
	}
	for _, names := range signed {
		caFile, ca := read(names[0])
		// A bundle works as long as any of its certificates does.
		if !slices.ContainsFunc(ca, func(cert *x509.Certificate) bool { return checkDates("", cert, l.Now()) == nil }) && ca != nil {
			found = append(found, checkDates(caFile, ca[0], l.Now())...)
		}
		for _, name := range names[1:] {
			file, chain := read(name)
			found = append(found, l.checkChain(file, chain, caFile, ca)...)
		}
		if names[0] == pki.ClusterCA {
			for _, c := range clients {
				found = append(found, l.checkChain(c.file, c.chain, caFile, ca)...)
			}
		}
	}
	return found
}

func (l *look) readCertificates(ctx context.Context, file string) ([]*x509.Certificate, error) {
	data, err := l.Machine.Files.Read(ctx, file)
	if err != nil {
		return nil, err
	}
	return pki.ParseCertificates(data)
}

// checkChain checks a certificate's dates and, if the CA is at hand, its signer.
func (l *look) checkChain(subject string, chain []*x509.Certificate, caName string, ca []*x509.Certificate) Findings {
	if len(chain) == 0 {
		return nil
	}
	if found := checkDates(subject, chain[0], l.Now()); found != nil || len(ca) == 0 {
		return found
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: poolOf(ca), Intermediates: poolOf(chain[1:]), CurrentTime: l.Now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		return Findings{untrusted(subject, chain[0], caName)}
	}
	return nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

func checkDates(subject string, cert *x509.Certificate, now time.Time) Findings {
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	switch {
	case now.After(cert.NotAfter):
		return Findings{newFinding(CertificateExpired, subject, remedyExpired,
			fmt.Sprintf("the certificate of %q expired at %s, and the clock says %s", cert.Subject.CommonName, stamp(cert.NotAfter), stamp(now)))}
	case now.Before(cert.NotBefore):
		return Findings{newFinding(CertificateNotYetValid, subject, remedyNotYetValid,
			fmt.Sprintf("the certificate of %q is valid from %s, and the clock says %s", cert.Subject.CommonName, stamp(cert.NotBefore), stamp(now)))}
	}
	return nil
}

func untrusted(subject string, cert *x509.Certificate, caName string) Finding {
	return newFinding(CertificateUntrusted, subject, remedyUntrusted,
		fmt.Sprintf("the certificate of %q, issued by a CA called %q, is not signed by %s", cert.Subject.CommonName, cert.Issuer.CommonName, caName))
}

func lacksName(subject string, cert *x509.Certificate, name string) Finding {
	return newFinding(CertificateLacksName, subject,
		fmt.Sprintf("add %s to the server's names (certSANs) and issue its certificate again, or dial a name that it has", name),
		fmt.Sprintf("%s was dialled, and the certificate is for %s", name, cmp.Or(strings.Join(pki.Names(cert), ", "), "no name")))
}
