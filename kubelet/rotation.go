package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// CurrentCertificate is the link, in the kubelet's certificate folder, to
	// the file with its present client certificate and key.
	CurrentCertificate = "kubelet-client-current.pem"
	seedCertificate    = "kubelet-client-first.pem"
)

func currentPath(certDir string) string {
	return path.Join(cmp.Or(certDir, DefaultCertDir), CurrentCertificate)
}

// UseRotatingCertificate points kubelet.conf at the certificate that the kubelet
// renews, in place of an embedded one that would expire. This is kubeadm's
// kubelet-finalize. certDir is [Settings].CertDir; "" means [DefaultCertDir].
//
// If the file changed, a running kubelet needs a restart. It is unchanged, with
// a reason, while the kubelet keeps no such certificate.
func UseRotatingCertificate(ctx context.Context, root store.Store, certDir string) (store.Change, error) {
	config, err := kubeconfig.Load(ctx, root, KubeconfigPath)
	if err != nil {
		return store.Change{}, err
	}
	current := currentPath(certDir)
	if config.CertificatePath() == current {
		return store.Change{Name: KubeconfigPath, Action: store.Unchanged}, nil
	}
	data, err := root.Read(ctx, current)
	if errors.Is(err, fs.ErrNotExist) {
		return store.Change{Name: KubeconfigPath, Action: store.Unchanged, Reason: "there is no " + current}, nil
	}
	if err != nil {
		return store.Change{}, err
	}
	// One left by an earlier cluster or node name would lock the kubelet out.
	want := pki.Request{Usage: pki.ClientAuth}
	if own, err := config.Certificates(); err == nil {
		want.CommonName, want.Groups = own[0].Subject.CommonName, own[0].Subject.Organization
	}
	pair, err := parsePair(data)
	if err == nil {
		err = checkPair(config, pair, want)
	}
	if err != nil {
		return store.Change{}, fmt.Errorf("%s does not fit %s; remove it and restart the kubelet: %w", store.Locate(root, current), KubeconfigPath, err)
	}
	change, err := putKubeconfig(ctx, root, KubeconfigPath, config.WithCertificatePaths(current, current))
	if err != nil {
		return store.Change{}, err
	}
	change.Reason = "it now uses " + current
	return change, nil
}

func parsePair(data []byte) (*pki.Pair, error) {
	key, err := pki.ParseKey(data)
	if err != nil {
		return nil, err
	}
	credential, err := newCredential(data, key)
	if err != nil {
		return nil, err
	}
	return &credential.Pair, nil
}

// SeedOptions adjusts [SeedCertificate].
type SeedOptions struct {
	// CertDir is [Settings].CertDir. The default is [DefaultCertDir].
	CertDir string
	// KeyType and Validity apply if a certificate is issued. The defaults are
	// a kubelet's own: ECDSA P-256 and a year.
	KeyType  pki.KeyType
	Validity time.Duration
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// SeedCertificate gives a kubelet that has not started yet its rotating
// certificate, so that it needs neither a CSR nor a restart. Follow it with
// [UseRotatingCertificate]. A good one that is there already is kept. Otherwise
// the one in kubelet.conf is taken, or, failing that, ca issues one.
//
// The kubelet refuses to renew a certificate that is not behind a symbolic link.
// So with a store that cannot [store.Link], nothing is written and the error
// matches [errors.ErrUnsupported]: start the kubelet first, and switch afterwards.
func SeedCertificate(ctx context.Context, root store.Store, ca *pki.CA, node string, opts SeedOptions) (store.Change, error) {
	want, err := identity(node)
	if err != nil {
		return store.Change{}, err
	}
	want.KeyType, want.Validity, want.Now = cmp.Or(opts.KeyType, want.KeyType), opts.Validity, opts.Now
	current := currentPath(opts.CertDir)
	change := store.Change{Name: current, Action: store.Created}
	switch data, err := root.Read(ctx, current); {
	case err == nil:
		pair, err := parsePair(data)
		if err == nil {
			err = ca.Check(pair, want)
		}
		if err == nil {
			return store.Change{Name: current, Action: store.Unchanged}, nil
		}
		change.Action, change.Reason = store.Updated, err.Error()
	case !errors.Is(err, fs.ErrNotExist):
		return store.Change{}, err
	}
	if err := seed(ctx, root, ca, want, current); err != nil {
		return store.Change{}, fmt.Errorf("seed %s: %w", store.Locate(root, current), err)
	}
	return change, nil
}

func seed(ctx context.Context, root store.Store, ca *pki.CA, want pki.Request, current string) error {
	if !store.CanLink(root) {
		return fmt.Errorf("the store makes no symbolic links: %w", errors.ErrUnsupported)
	}
	var pair *pki.Pair
	config, err := kubeconfig.Load(ctx, root, KubeconfigPath)
	if err == nil {
		pair, err = config.Pair()
	}
	if err != nil || ca.Check(pair, want) != nil {
		if pair, err = ca.Issue(want); err != nil {
			return err
		}
	}
	return linkCurrent(ctx, root, current, pair)
}

func linkCurrent(ctx context.Context, root store.Store, current string, pair *pki.Pair) error {
	data, err := (&Credential{*pair}).PEM()
	if err != nil {
		return err
	}
	if err := root.Write(ctx, path.Join(path.Dir(current), seedCertificate), data, store.Private); err != nil {
		return err
	}
	return store.Link(ctx, root, current, seedCertificate)
}
