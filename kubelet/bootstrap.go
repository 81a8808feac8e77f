package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// WriteBootstrap gives the kubelet the kubeconfig with which it asks for its
// certificate, such as the one that discovery returns. Files that the
// kubeconfig names are embedded.
func WriteBootstrap(ctx context.Context, root store.Store, bootstrap *kubeconfig.Config) (store.Change, error) {
	if !bootstrap.HasCredentials() {
		return store.Change{}, fmt.Errorf("%w: the kubelet needs a token or other credentials to ask for its certificate", kubeconfig.ErrInvalid)
	}
	embedded, err := bootstrap.Embedded()
	if err != nil {
		return store.Change{}, fmt.Errorf("write %s: %w", store.Locate(root, BootstrapKubeconfigPath), err)
	}
	return putKubeconfig(ctx, root, BootstrapKubeconfigPath, embedded)
}

func putKubeconfig(ctx context.Context, root store.Store, name string, config *kubeconfig.Config) (store.Change, error) {
	data, err := config.Marshal()
	if err != nil {
		return store.Change{}, err
	}
	return store.Put(ctx, root, name, data, store.Private)
}

// RemoveBootstrap takes the bootstrap credentials off the node.
func RemoveBootstrap(ctx context.Context, root store.Store) (store.Change, error) {
	return store.Delete(ctx, root, BootstrapKubeconfigPath)
}

// Bootstrapped is the condition that [LoadKubeconfig] succeeds. That the file
// exists is not enough: a kubelet writes it before it has a certificate.
func Bootstrapped(root store.Store) wait.Condition {
	return func(ctx context.Context) error {
		_, err := LoadKubeconfig(ctx, root)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, kubeconfig.ErrUnreadPath) {
			return fmt.Errorf("the kubelet has no certificate yet: %w", err)
		}
		return err
	}
}

// LoadKubeconfig returns the node's identity, if it is usable: its certificate
// matches its key, has not expired, and is from the CA that it trusts. If there
// is no kubelet.conf, the error matches [fs.ErrNotExist].
func LoadKubeconfig(ctx context.Context, root store.Store) (*kubeconfig.Config, error) {
	config, err := kubeconfig.Load(ctx, root, KubeconfigPath)
	if err != nil {
		return nil, err
	}
	pair, err := config.Pair()
	if errors.Is(err, kubeconfig.ErrNoCertificate) && config.HasCredentials() {
		return config, nil // such as an exec plugin, which only the server can judge
	}
	if err == nil {
		err = checkPair(config, pair, pki.Request{Usage: pki.ClientAuth})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", store.Locate(root, KubeconfigPath), err)
	}
	return config, nil
}

// checkPair checks a client certificate against the CA that a kubeconfig trusts.
func checkPair(config *kubeconfig.Config, pair *pki.Pair, want pki.Request) error {
	bundle, err := config.CA()
	if err != nil {
		return err
	}
	// Whether it has begun is for the server's clock to say, and ours may be behind.
	if time.Now().Before(pair.Cert.NotBefore) {
		want.Now = func() time.Time { return pair.Cert.NotBefore }
	}
	return (&pki.CA{Cert: bundle[0], Others: bundle[1:]}).Check(pair, want)
}
