package rotate

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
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
	next, later := withLater(c.ca, offered)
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
	// The controller manager signs with this copy, if there is one.
	if signer := path.Join(path.Dir(c.File), pki.SignerCertFile); c.Name == pki.ClusterCA && !c.External {
		if _, err := files.Read(ctx, signer); !errors.Is(err, fs.ErrNotExist) {
			if err := r.report(store.Put(ctx, files, signer, pki.EncodeCertificates(next.Cert), store.Public)); err != nil {
				return err
			}
		}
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

// offeredCAs returns the certificates among which a later one of this CA may be.
func (r *renewal) offeredCAs(ctx context.Context, c *nodeCert) (offered []*x509.Certificate, err error) {
	if offered, err = r.readSigned(ctx, c); err != nil || c.Name != pki.ClusterCA || !c.External {
		return offered, err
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

// withLater replaces each certificate of a bundle by an offered one for the
// same key and subject that ends later. No other key comes to be trusted.
func withLater(ca *pki.CA, offered []*x509.Certificate) (_ *pki.CA, changed bool) {
	bundle := ca.Bundle()
	for i := range bundle {
		for _, cert := range offered {
			if have := bundle[i]; cert.IsCA && pki.PinOf(cert) == pki.PinOf(have) && bytes.Equal(cert.RawSubject, have.RawSubject) && cert.NotAfter.After(have.NotAfter) {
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
		published, err := discovery.Read(ctx, client)
		if err != nil {
			return err
		}
		next, later := withLater(&pki.CA{Cert: published.CA[0], Others: published.CA[1:]}, c.ca.Bundle())
		if !later {
			return nil
		}
		changes, err := discovery.Publish(ctx, client, published.Endpoint, next.Bundle())
		s.n.Report(changes...)
		return err
	})
}
