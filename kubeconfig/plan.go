package kubeconfig

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// plan is what one file needs.
type plan struct {
	File
	exists bool
	// cfg is the file as it should be, apart from a new certificate.
	cfg *Config
	// edits say why cfg differs from what the store holds.
	edits []string
	// note is a difference that is left as it is.
	note string
	// lacks says why a new certificate is needed, and key is the key to keep for it.
	lacks error
	key   crypto.Signer
}

type absentError struct{}

func (absentError) Error() string { return "absent" }
func (absentError) Unwrap() error { return fs.ErrNotExist }

func (o Options) plan(ctx context.Context, s store.Store, ca *pki.CA, file File) (*plan, error) {
	if err := checkInput(ca, file.Server, file.User); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	required := requiredName(ctx, s, file.Name)
	o.ClusterName = cmp.Or(required, o.ClusterName)
	fresh, err := o.base(file.Server, ca.Bundle(), file.User.Name)
	if err != nil {
		return nil, err
	}
	data, err := s.Read(ctx, file.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &plan{File: file, cfg: fresh, lacks: absentError{}}, nil
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(data)) == 0:
		return &plan{File: file, cfg: fresh, exists: true, lacks: errors.New("the file was empty")}, nil
	}
	location := store.Locate(s, file.Name)
	cfg, err := parseAt(data, location)
	if err != nil {
		return nil, fmt.Errorf("%w; correct the file, or remove it to have it made again", err)
	}
	cfg, err = cfg.readPaths(ctx, func(name string) ([]byte, error) {
		if o.Root != nil && path.IsAbs(name) {
			return o.Root.Read(ctx, name)
		}
		return s.Read(ctx, nameIn(s, path.Dir(file.Name), name))
	})
	if err != nil {
		return nil, err
	}
	cfg.parsed = parsedPEM{string(fresh.cluster().CertificateAuthorityData): ca.Bundle()}
	p := &plan{File: file, cfg: cfg, exists: true}
	certs, err := cfg.Certificates()
	anotherUsers := err == nil && certs[0].Subject.CommonName != file.User.Name
	if err := o.judge(p, ca); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	// After "kubectl config use-context", a reissue would overwrite what may be
	// the only copy of another user's or cluster's credentials.
	if raw := cfg.raw; anotherUsers && p.lacks != nil && max(len(raw.AuthInfos), len(raw.Clusters)) > 1 ||
		len(raw.Clusters) > 1 && errors.Is(cfg.checkTrust(ca), ErrForeignCA) {
		return nil, fmt.Errorf("%s: %w: its current context %.100q is not %s's on this cluster, and it holds other entries: switch back with kubectl config use-context, or move the file away",
			location, ErrOtherContext, raw.CurrentContext, file.User.Name)
	}
	if cfg.lacksCluster(required) {
		p.cfg, p.edits = p.cfg.WithClusterName(required), append(p.edits, cfg.whyRenamed(required))
	}
	if p.lacks == nil {
		return p, nil
	}
	if cfg.keyField().external() == "" {
		p.key, _ = cfg.Key()
	}
	// The entries of a file that was another user's would carry the wrong name.
	if anotherUsers {
		p.cfg = fresh
	}
	return p, nil
}

func (o Options) judge(p *plan, ca *pki.CA) error {
	cfg := p.cfg
	trust, err := o.verdict(cfg.checkTrust(ca))
	if err != nil {
		return err
	}
	borrowed := cfg.CertificatePath() != "" || cfg.hasOtherCredentials()
	if errors.Is(trust, ErrForeignCA) && borrowed {
		return fmt.Errorf("%w, and its credentials are not kept here, so it belongs to another cluster: reset the node, or remove the file", trust)
	}
	if p.lacks, err = o.verdict(o.checkUser(cfg, ca, p.User)); err != nil {
		return err
	}

	if p.lacks == nil {
		_, p.lacks = o.due(cfg, ca)
	}

	server, _ := cfg.Server()
	if ca.External() {
		// Such files are the outside CA's work, and stay as they were handed over.
		if trust != nil {
			p.lacks = trust
		}
		if server != p.Server {
			p.note = fmt.Sprintf("it points at %s, not %s", cfg.describeServer(), p.Server.URL())
		}
		return nil
	}
	if trust != nil || cfg.caField().external() == "" && !cfg.embeds(ca.Bundle()) {
		p.cfg, p.edits = p.cfg.WithCA(ca.Bundle()...), append(p.edits, "the CA differed from the cluster's")
	}
	if server != p.Server {
		p.cfg, p.edits = p.cfg.WithServer(p.Server), append(p.edits, fmt.Sprintf("the server was %s, not %s", cfg.describeServer(), p.Server.URL()))
	}
	return nil
}

// due is [pki.CA.Schedule] for an embedded certificate. One in a file is somebody else's to renew.
func (o Options) due(cfg *Config, ca *pki.CA) (time.Time, error) {
	if o.RenewBefore == 0 || cfg.CertificatePath() != "" {
		return time.Time{}, nil
	}
	certs, err := cfg.Certificates()
	if err != nil {
		return time.Time{}, nil
	}
	return ca.Schedule(certs[0], o.request(User{}))
}

// verdict sorts the result of a check into a fault to mend and a failure to look.
func (o Options) verdict(checked error) (fault, failure error) {
	unread, ok := errors.AsType[*pathError](checked)
	if !ok {
		return checked, nil
	}
	missing := errors.Is(unread.cause, fs.ErrNotExist)
	switch {
	case strings.HasPrefix(unread.path, "../"), missing && path.IsAbs(unread.path) && o.Root == nil:
		// The file lies outside of what this call was given to see.
		return nil, nil
	case missing:
		return checked, nil
	}
	return nil, checked
}

func (o Options) checkUser(cfg *Config, ca *pki.CA, user User) error {
	if !cfg.certField().isSet() && cfg.hasOtherCredentials() {
		return nil
	}
	// An outside CA may name its admins as it likes. Kubernetes grants the
	// components their rights by name.
	if ca.External() && !strings.HasPrefix(user.Name, "system:") {
		user = User{}
	}
	if certs, err := cfg.Certificates(); err == nil && ca.External() {
		// It may also add organizations of its own.
		user.Groups = slices.Concat(user.Groups, certs[0].Subject.Organization)
	}
	return cfg.checkCertificate(ca, o.request(user))
}

// embeds reports whether the kubeconfig trusts exactly these certificates, in any order.
func (c *Config) embeds(bundle []*x509.Certificate) bool {
	trusted, err := c.CA()
	within := func(some, all []*x509.Certificate) bool {
		return !slices.ContainsFunc(some, func(cert *x509.Certificate) bool { return !slices.ContainsFunc(all, cert.Equal) })
	}
	return err == nil && within(trusted, bundle) && within(bundle, trusted)
}
