package rotate

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// renewCA extends a CA that was named, or takes a later certificate for its key from whoever holds that.
func (r *renewal) renewCA(ctx context.Context, c *nodeCert) error {
	if c.ca == nil {
		return nil
	}
	offered, err := r.offeredCAs(ctx, c)
	if err != nil {
		return err
	}
	next, later := r.withLater(c.ca, offered)
	switch {
	case later:
	case r.wanted(c) && !c.External:
		if next, err = c.ca.Extended(r.terms(c)); errors.Is(err, pki.ErrExternalCA) {
			return fmt.Errorf("%w, and save it as %s", err, c.signedFile())
		} else if err != nil {
			return err
		}
	case c.Due == "" && !r.wanted(c):
		return nil
	case !c.External:
		r.n.Warn(`%s ends on %s, and so does all that it signs: extend it with "certs renew %[1]s all", or rotate it`, c.Name, c.Cert.NotAfter.UTC().Format(time.DateOnly))
		return nil
	default:
		r.n.Warn("%s ends on %s, and its key is not here: have it extended where the key is, and run this again with a token, or with the new certificate saved as %s",
			c.Name, c.Cert.NotAfter.UTC().Format(time.DateOnly), c.signedFile())
		return nil
	}
	files := r.files(ctx, c)
	// The copies go first, since the next run goes by the main file.
	if err := r.extendCopies(ctx, files, c, next); err != nil {
		return err
	}
	if err := r.report(store.Put(ctx, files, c.File, pki.EncodeCertificates(next.Bundle()...), store.Public)); err != nil {
		return err
	}
	if c.Name == pki.ClusterCA && r.n.Config.IsControlPlane() {
		r.n.Warn(`whatever has the old certificate of %s stops working on %s: run "certs renew %[1]s" on every other node, restart the pods that read it only at start, and replace copies of kubeconfigs`,
			c.Name, c.Cert.NotAfter.UTC().Format(time.DateOnly))
	}
	c.ca, c.Cert, c.extended = next, next.Cert, true
	return nil
}

// extendCopies sees to the other files that hold the cluster's CA: the one that
// the controller manager signs with, and the kubelet's.
func (r *renewal) extendCopies(ctx context.Context, files store.Store, c *nodeCert, next *pki.CA) error {
	if c.Name != pki.ClusterCA {
		return nil
	}
	for _, file := range append(clusterCAFiles(r.n, r.kubelet), path.Join(path.Dir(c.File), pki.SignerCertFile)) {
		data, err := files.Read(ctx, file)
		if file == c.File || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		have, err := pki.ParseCertificates(data)
		if err != nil {
			r.n.Warn("%s is left as it is: %v", file, err)
		} else if copied, later := r.withLater(&pki.CA{Cert: have[0], Others: have[1:]}, next.Bundle()); later {
			if err := r.report(store.Put(ctx, files, file, pki.EncodeCertificates(copied.Bundle()...), store.Public)); err != nil {
				return err
			}
		}
	}
	return nil
}

// offeredCAs returns the certificates among which a later one of this CA may be.
func (r *renewal) offeredCAs(ctx context.Context, c *nodeCert) (offered []*x509.Certificate, err error) {
	if offered, err = r.readSigned(ctx, c); err != nil {
		return nil, err
	}
	fits := func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(c.ca.Bundle(), func(have *x509.Certificate) bool { return r.canReplace(have, cert) })
	}
	// A chain's root may fit where the CA's own certificate does not.
	if len(offered) > 0 && !fits(offered[0]) {
		return nil, c.refuseAnswer(fmt.Errorf("%w: it must begin with a CA that is valid by now, with the key and the subject of %s", pki.ErrInvalid, c.File))
	}
	if c.Name != pki.ClusterCA || !c.External {
		return offered, nil
	}
	if own := r.find(kubeconfig.KubeletFile); own != nil {
		// Whatever is wrong with that file is reported when its turn comes.
		more, _ := r.readSigned(ctx, own)
		offered = append(offered, more...)
	}
	var published *discovery.Cluster
	switch {
	case !r.opts.Token.IsZero():
		if published, err = r.discover(ctx, c); err != nil {
			return nil, err
		}
		r.bootstrap = published.Kubeconfig
	case r.named(c) && !r.n.Config.IsControlPlane() && len(offered) == 0 && c.Err == nil:
		if published, err = r.readClusterInfo(ctx, c); err != nil {
			return nil, err
		}
	default:
		return offered, nil
	}
	return append(offered, published.CA...), nil
}

// readClusterInfo asks as nobody, who may read what a node may not.
func (r *renewal) readClusterInfo(ctx context.Context, ca *nodeCert) (*discovery.Cluster, error) {
	server, err := r.kubeletServer(ctx)
	if err != nil {
		return nil, err
	}
	nobody, err := kubeconfig.ForCluster(server, ca.ca.Bundle())
	if err != nil {
		return nil, err
	}
	client, err := r.n.Connect(ctx, nobody)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return discovery.Read(ctx, client)
}

// canReplace reports whether all that trusts a CA's certificate can trust another in its place.
func (s *certSurvey) canReplace(have, cert *x509.Certificate) bool {
	return cert.IsCA && pki.PinOf(cert) == pki.PinOf(have) && bytes.Equal(cert.RawSubject, have.RawSubject) && !cert.NotBefore.After(s.now())
}

// withLater replaces each certificate of a bundle by an offered one for the
// same key and subject that ends later. No other key comes to be trusted.
func (s *certSurvey) withLater(ca *pki.CA, offered []*x509.Certificate) (_ *pki.CA, changed bool) {
	bundle := ca.Bundle()
	for i := range bundle {
		for _, cert := range offered {
			if s.canReplace(bundle[i], cert) && cert.NotAfter.After(bundle[i].NotAfter) {
				bundle[i], changed = cert, true
			}
		}
	}
	return &pki.CA{Cert: bundle[0], Others: bundle[1:], Signer: ca.Signer}, changed
}

// publishCA gives cluster-info the extended CA, where joiners and workers find it.
func (s *certSurvey) publishCA(ctx context.Context) error {
	c := s.find(pki.ClusterCA)
	if !s.n.Config.IsControlPlane() || !s.named(c) || c.ca == nil {
		return nil
	}
	client, err := s.client(ctx)
	if err != nil || s.opts.NoRestart {
		s.n.Warn(`cluster-info keeps its CA until "certs renew %s --due" runs here with the API server up`, c.Name)
		return nil
	}
	return s.n.Do(ctx, "publish the CA in cluster-info", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		published, err := discovery.Read(ctx, client)
		if errors.Is(err, discovery.ErrNotPublished) {
			return nil
		} else if err != nil {
			return err
		}
		next, later := s.withLater(&pki.CA{Cert: published.CA[0], Others: published.CA[1:]}, c.ca.Bundle())
		if !later {
			return nil
		}
		changes, err := discovery.Publish(ctx, client, published.Endpoint, next.Bundle())
		s.n.Report(changes...)
		return err
	})
}
