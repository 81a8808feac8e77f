package rotate

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

// KubeletServing names the kubelet's serving certificate. All other
// certificates have kubeadm's names, such as "etcd-server" and "admin.conf".
const KubeletServing = "kubelet-serving"

const (
	// settingsTimeout is how long an API server gets to tell the cluster's validity periods.
	settingsTimeout = 3 * time.Second
	// A kubelet renews when between 30% and 10% of a lifetime is left, so at a
	// twentieth it has failed to.
	kubeletOverdue = 20
)

// Certificate is one certificate of a node. It holds no key.
type Certificate struct {
	// Name is what [RenewOptions].Names takes.
	Name string
	// File is its path on the node, or that of the kubeconfig that holds it.
	File string
	// CA is the Name of its CA. It is empty for a CA, and for a serving
	// certificate that the kubelet was not given by the cluster.
	CA   string
	IsCA bool
	// External says that the node lacks the key of this CA, or of this certificate's CA.
	External bool
	// Rotating says that the kubelet renews it by itself while it can.
	Rotating bool
	// Cert is nil if the file cannot be read.
	Cert *x509.Certificate
	// Due says why it should be renewed now, or is empty.
	Due string
	// Err says why it cannot be used: it is absent ([fs.ErrNotExist]),
	// unreadable, or fails [pki.CA.Check], as with [pki.ErrExpired].
	Err error
}

// Certificates lists a node's certificates, each CA before those that it signs.
// What is absent or unreadable is listed with its error. It changes nothing,
// needs no API server, and does not wait for another run on the node. Of opts,
// it takes what decides whether a certificate is due.
func Certificates(ctx context.Context, host cluster.Host, opts RenewOptions) (list []Certificate, err error) {
	err = withCertificates(ctx, host, opts, func(s *certSurvey) error {
		for _, c := range s.certs {
			list = append(list, c.Certificate)
		}
		return nil
	})
	return list, err
}

func withCertificates(ctx context.Context, host cluster.Host, opts RenewOptions, use func(*certSurvey) error) error {
	_, err := cluster.NewPlan("certs", host, cluster.Step{Name: "read", Run: func(ctx context.Context, n *cluster.Node) error {
		s, err := surveyCertificates(ctx, n, opts)
		if err != nil {
			return err
		}
		return use(s)
	}}).DryRun().Run(ctx)
	return err
}

// certSurvey is what a node's files say of its certificates.
type certSurvey struct {
	n     *cluster.Node
	opts  RenewOptions
	certs []*nodeCert
	// caValidity is the cluster's; opts has the leaves'. Zero is the default.
	caValidity time.Duration
	// unasked says why the cluster could not be asked for those.
	unasked error
	kubelet kubelet.Settings
	// lacks names the certificates that another node may have, and this one does without.
	lacks []string
	// midRotation says that the node has begun to replace a root, and not finished.
	midRotation bool
}

type nodeCert struct {
	Certificate
	// issuer is nil for a CA, which has ca unless it is unreadable.
	issuer *nodeCert
	ca     *pki.CA
	// pair is nil if the certificate or its key is unreadable.
	pair *pki.Pair
	// readers are the programs that read it only when they start.
	readers []staticpod.Component
	// onlyIfDue marks what is normally somebody else's to renew.
	onlyIfDue bool
	// extended marks a CA that this run has given a later end.
	extended bool
}

func (c *nodeCert) isKubeconfig() bool { return path.Ext(c.File) == ".conf" }

func (c *nodeCert) lifetime() time.Duration { return c.Cert.NotAfter.Sub(c.Cert.NotBefore) }

// stem is the path without ".crt": the name that package pki takes.
func (c *nodeCert) stem() string { return strings.TrimSuffix(c.File, pki.CertFile("")) }

// surveyCertificates is readCertificates, judged by the cluster's validity periods.
func surveyCertificates(ctx context.Context, n *cluster.Node, opts RenewOptions) (*certSurvey, error) {
	s, err := readCertificates(ctx, n, opts)
	if err != nil {
		return nil, err
	}
	s.learnValidity(ctx)
	return s, ctx.Err()
}

func (s *certSurvey) learnValidity(ctx context.Context) {
	extends := slices.ContainsFunc(s.certs, func(c *nodeCert) bool { return c.IsCA && s.named(c) })
	if s.n.Config.IsControlPlane() && (s.opts.Validity == 0 || extends) {
		s.unasked = s.askValidity(ctx)
		s.judge()
	}
}

func readCertificates(ctx context.Context, n *cluster.Node, opts RenewOptions) (_ *certSurvey, err error) {
	s := &certSurvey{n: n, opts: opts}
	if s.kubelet, err = kubelet.ReadSettings(ctx, n.Host.Files); err != nil {
		return nil, err
	}
	j, _ := readJournal(ctx, n) // a renewal refuses one that is unreadable
	s.midRotation = len(j.Keys) > 0
	s.read(ctx)
	s.judge()
	return s, ctx.Err()
}

func (s *certSurvey) find(name string) *nodeCert {
	if i := slices.IndexFunc(s.certs, func(c *nodeCert) bool { return c.Name == name }); i >= 0 {
		return s.certs[i]
	}
	return nil
}

// terms returns when a certificate is due, and how long the next one lasts.
func (s *certSurvey) terms(c *nodeCert) pki.RenewOptions {
	terms := pki.RenewOptions{Validity: s.opts.Validity, Before: s.opts.Before, NewKey: s.opts.NewKey, Now: s.opts.Now}
	switch {
	case c.IsCA:
		// From then on, the leaves are cut short.
		terms.Validity, terms.Before = s.caValidity, cmp.Or(s.opts.Validity, pki.DefaultValidity)
	case c.Cert == nil:
	case c.Rotating:
		terms.Before = c.lifetime() / kubeletOverdue
	case terms.Before == 0:
		// One that was given less than the validity, say by an external CA, is not due from the start.
		terms.Before = min(cmp.Or(terms.Validity, pki.DefaultValidity), c.lifetime()) / 3
	}
	// The rotation would take it for done, and a key that has leaked would stay good.
	terms.NewKey = terms.NewKey || s.awaitsRotation(c)
	return terms
}

// awaitsRotation reports whether a rotation has yet to reissue a certificate.
func (s *certSurvey) awaitsRotation(c *nodeCert) bool {
	return s.midRotation && c.Cert != nil && c.issuer != nil && c.issuer.ca != nil && c.Cert.CheckSignatureFrom(c.issuer.ca.Cert) != nil
}

func (s *certSurvey) now() time.Time {
	if s.opts.Now == nil {
		return time.Now()
	}
	return s.opts.Now()
}

// judge says of each certificate that could be read whether it is good, and whether it is due.
func (s *certSurvey) judge() {
	for _, c := range s.certs {
		want, terms := pki.Request{Now: s.opts.Now}, s.terms(c)
		switch {
		case c.pair != nil && c.issuer != nil && c.issuer.ca != nil:
			ca := *c.issuer.ca
			if s.awaitsRotation(c) {
				ca.Signer = nil // so that any CA of the bundle will do
			}
			c.Err, c.Due = ca.Check(c.pair, want), ca.Due(c.pair, terms)
		case c.pair != nil || c.ca != nil:
			// With no CA above it, only its dates can be judged.
			c.Err, c.Due = (&pki.CA{Cert: c.Cert}).Check(&pki.Pair{Cert: c.Cert}, want), ""
			if c.Err != nil {
				c.Due = c.Err.Error()
			} else if !s.now().Before(terms.DueAt(c.Cert)) {
				c.Due = "the certificate was to expire at " + c.Cert.NotAfter.UTC().Format(time.RFC3339)
			}
		}
	}
}

// client does not use the node's own, which would keep the old credentials for the rest of the run.
func (s *certSurvey) client(ctx context.Context) (kubernetes.Interface, error) {
	name := kubeconfig.KubeletFile
	if s.n.Config.IsControlPlane() {
		name = kubeconfig.AdminFile
	}
	for _, c := range []*nodeCert{s.find(name), s.find(pki.APIServer)} {
		if c != nil && c.Err != nil {
			return nil, fmt.Errorf("%s: %w", c.Name, c.Err)
		}
	}
	credentials, err := kubeconfig.Load(ctx, s.n.Host.Files, path.Join(kubeconfig.DefaultDir, name))
	if err != nil {
		return nil, err
	}
	return s.n.Connect(ctx, credentials)
}

func (s *certSurvey) askValidity(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	client, err := s.client(ctx)
	if err != nil {
		return err
	}
	stored, err := kubeadmconfig.Download(ctx, client)
	if err != nil {
		return err
	}
	s.opts.Validity, s.caValidity = cmp.Or(s.opts.Validity, stored.CertificateValidityPeriod), stored.CACertificateValidityPeriod
	return nil
}
