package rotate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// requestTimeout bounds discovery with a token, and the wait for the cluster to sign.
const requestTimeout = time.Minute

// SigningRequest is a CSR on a node.
type SigningRequest struct {
	// Certificate is the one to be replaced. The new one needs its extended key usages.
	Certificate Certificate
	// File holds the request. Answer is where the signed certificate goes,
	// followed by any intermediates.
	File, Answer string
}

// UnsignedError reports that a renewal has done all that it can without the
// keys of some CAs. It is no failure: answer the requests, and run it again.
// It matches [pki.ErrExternalCA].
type UnsignedError struct{ Requests []SigningRequest }

func (e *UnsignedError) Error() string {
	lines := []string{"this node lacks a CA's key: have these signed, and save each certificate beside its request, with .signed in place of .csr"}
	for _, request := range e.Requests {
		usage := map[pki.Usage]string{pki.ServerAuth: "server", pki.ClientAuth: "client"}[usageOf(request.Certificate.Cert)]
		lines = append(lines, fmt.Sprintf("%s: by %s, for %s authentication", request.File, request.Certificate.CA, cmp.Or(usage, "server and client")))
	}
	return strings.Join(lines, "\n  ")
}

// Unwrap returns [pki.ErrExternalCA].
func (e *UnsignedError) Unwrap() error { return pki.ErrExternalCA }

func usageOf(cert *x509.Certificate) (usage pki.Usage) {
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		usage |= pki.ServerAuth
	}
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		usage |= pki.ClientAuth
	}
	return usage
}

// SignKubeletRequest answers, on a control plane and with no API server, the
// kubelet.conf.csr that [Renew] wrote on a worker. The result is the worker's
// kubelet.conf.signed, and carries the CA. Neither file holds a secret. Whoever
// made the request can then act as that node, and as nobody else.
func SignKubeletRequest(ctx context.Context, host cluster.Host, node string, request []byte, opts RenewOptions) (signed []byte, err error) {
	csr, err := pki.ParseCSR(request)
	if err != nil {
		return nil, err
	}
	err = withCertificates(ctx, host, opts, func(s *certSurvey) error {
		c := s.find(pki.ClusterCA)
		if c.ca == nil {
			return c.Err
		}
		pair, err := kubelet.IssueCertificate(c.ca, node, csr, pki.RenewOptions{Validity: s.opts.Validity, Now: opts.Now})
		if err == nil {
			signed = pki.EncodeCertificates(append(pair.Certificates(), c.ca.Bundle()...)...)
		}
		return err
	})
	return signed, err
}

func (c *nodeCert) requestFile() string { return c.stem() + ".csr" }
func (c *nodeCert) signedFile() string  { return c.stem() + ".signed" }

// ask gets a certificate that the node cannot sign: a worker's from the
// cluster if it can show who it is, and any other by a request on disk.
func (r *renewal) ask(ctx context.Context, c *nodeCert) error {
	if c.Name == kubeconfig.KubeletFile && (r.bootstrap != nil || c.Err == nil && !r.n.Config.IsControlPlane()) {
		return r.askCluster(ctx, c)
	}
	switch {
	case c.pair == nil:
		return fmt.Errorf("%w; ask for a new one with a bootstrap token", c.Err)
	case !r.byRequest && c.Due != "":
		r.n.Warn(`%s is not renewed, as the key of %s is not here, though %s: run "certs renew %[1]s"`, c.Name, c.CA, c.Due)
		return nil
	case !r.byRequest:
		return nil
	}
	data, err := pki.RenewalCSR(c.pair)
	if err != nil {
		return err
	}
	return r.report(pki.PutEncodedCSR(ctx, r.n.Host.Files, c.requestFile(), data))
}

func (r *renewal) kubeletServer(ctx context.Context) (endpoint.Endpoint, error) {
	own, err := kubeconfig.Load(ctx, r.n.Host.Files, kubelet.KubeconfigPath)
	if err != nil {
		return endpoint.Endpoint{}, err
	}
	return own.Server()
}

// discover trusts the keys that the node trusts already, even if their certificates have expired.
func (r *renewal) discover(ctx context.Context, ca *nodeCert) (*discovery.Cluster, error) {
	server, err := r.kubeletServer(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := discovery.Fetch(ctx, server, r.opts.Token, discovery.Options{
		Pins: ca.ca.Pins(), Dial: r.n.Host.Dial, Proxy: r.n.Host.Proxy, OnWait: func(reason error) { r.n.Progress("%v", reason) },
	})
	if err != nil {
		return nil, fmt.Errorf("%w; renew the control planes first, or leave out the token to get a signing request", err)
	}
	found.Kubeconfig = found.Kubeconfig.WithServer(server)
	return found, nil
}

func (r *renewal) askCluster(ctx context.Context, c *nodeCert) error {
	node := r.n.Config.Registration().Name
	return r.n.Do(ctx, "ask the cluster for a certificate for the kubelet of "+node+", and restart that", func(ctx context.Context) (err error) {
		var client kubernetes.Interface
		if r.bootstrap != nil {
			client, err = r.n.Connect(ctx, r.bootstrap)
		} else {
			client, err = r.client(ctx)
		}
		if err != nil {
			return err
		}
		waiting, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		credential, err := kubelet.RequestCertificate(waiting, client, node, kubelet.CertificateOptions{Validity: r.opts.Validity})
		if err != nil {
			return err
		}
		if err := r.checkIssued(c, &credential.Pair, pki.Request{Usage: pki.ClientAuth}); err != nil {
			return fmt.Errorf("the cluster's answer: %w", err)
		}
		if err := r.install(ctx, c, &credential.Pair); err != nil {
			return err
		}
		return r.remove(ctx, c.requestFile(), c.signedFile())
	})
}

// readSigned returns what has been put in answer to a request, if anything.
func (r *renewal) readSigned(ctx context.Context, c *nodeCert) ([]*x509.Certificate, error) {
	if !r.byRequest {
		return nil, nil
	}
	return r.answerTo(ctx, c)
}

func (s *certSurvey) answerTo(ctx context.Context, c *nodeCert) (certs []*x509.Certificate, err error) {
	data, err := s.n.Host.Files.Read(ctx, c.signedFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		certs, err = pki.ParseCertificates(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.signedFile(), err)
	}
	// Some CAs hand out a chain from the root down.
	if !certs[len(certs)-1].IsCA && certs[0].IsCA {
		slices.Reverse(certs)
	}
	return certs, nil
}

// takeSigned installs the answer to a request, if it can do all that the old certificate did.
func (r *renewal) takeSigned(ctx context.Context, c *nodeCert) (taken bool, err error) {
	if !c.External || c.pair == nil || !r.chosen(c) || c.Name == kubeconfig.KubeletFile && r.bootstrap != nil {
		return false, nil
	}
	certs, err := r.readSigned(ctx, c)
	if len(certs) == 0 {
		return false, err
	}
	if certs[0].Equal(c.Cert) {
		return r.answered(ctx, c), r.alignCA(ctx, c)
	}
	pair := &pki.Pair{Cert: certs[0], Key: c.pair.Key, Chain: slices.DeleteFunc(certs[1:], func(cert *x509.Certificate) bool {
		return bytes.Equal(cert.RawIssuer, cert.RawSubject) || slices.ContainsFunc(c.issuer.ca.Bundle(), cert.Equal)
	})}
	// The CA may add groups of its own.
	groups := slices.Concat(c.Cert.Subject.Organization, pair.Cert.Subject.Organization)
	want := pki.Request{CommonName: c.Cert.Subject.CommonName, Groups: groups, Names: pki.Names(c.Cert), Usage: usageOf(c.Cert)}
	if err := r.checkIssued(c, pair, want); err != nil {
		return false, c.refuseAnswer(err)
	}
	return true, r.install(ctx, c, pair)
}

func (c *nodeCert) refuseAnswer(reason error) error {
	return fmt.Errorf("%s is refused, so replace or remove it: %w", c.signedFile(), reason)
}

func (r *renewal) checkIssued(c *nodeCert, pair *pki.Pair, want pki.Request) error {
	want.Now = r.opts.Now
	return c.issuer.ca.Check(pair, want)
}

// pending lists the requests that have no answer in use.
func (s *certSurvey) pending(ctx context.Context) (requests []SigningRequest) {
	for _, c := range s.certs {
		if c.IsCA || !c.External || c.pair == nil || !s.wanted(c) || s.answered(ctx, c) {
			continue
		}
		if s.has(ctx, c.requestFile()) {
			requests = append(requests, SigningRequest{c.Certificate, c.requestFile(), c.signedFile()})
		}
	}
	return requests
}

// answered reports whether the certificate in use is the answer. One that is
// due again was the answer to an earlier request.
func (s *certSurvey) answered(ctx context.Context, c *nodeCert) bool {
	certs, _ := s.answerTo(ctx, c)
	return c.Cert != nil && (c.IsCA || c.Due == "") && slices.ContainsFunc(certs, c.Cert.Equal)
}

func (s *certSurvey) unsigned(ctx context.Context) error {
	if s.opts.Due && slices.ContainsFunc(s.certs, func(c *nodeCert) bool { return c.IsCA && c.External }) {
		s.learnValidity(ctx)
	}
	requests := s.pending(ctx)
	if !s.opts.Token.IsZero() { // a dry run has not used it
		requests = slices.DeleteFunc(requests, func(r SigningRequest) bool { return r.Certificate.Name == kubeconfig.KubeletFile })
	}
	if len(requests) == 0 {
		return ctx.Err()
	}
	return &UnsignedError{requests}
}

// clearRequests removes the answers together, once the last is in. Until then
// they show a repeated run what it need not ask for again.
func (r *renewal) clearRequests(ctx context.Context) error {
	if len(r.pending(ctx)) > 0 {
		return nil
	}
	for _, c := range r.certs {
		if r.answered(ctx, c) {
			if err := r.remove(ctx, c.requestFile(), c.signedFile()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *renewal) remove(ctx context.Context, files ...string) error {
	for _, file := range files {
		if err := r.report(store.Delete(ctx, r.n.Host.Files, file)); err != nil {
			return err
		}
	}
	return nil
}
