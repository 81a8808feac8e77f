// Package tenant is init for a control plane that runs as another cluster's
// workloads. It turns kubeadm's configuration into the options of package
// selfhosted, and once that control plane runs, opens it to nodes:
//
//	t, err := tenant.New("tenants", "blue", cfg)
//	changes, err := selfhosted.EnsureCredentials(ctx, secrets, t.Options)
//	progress, err := selfhosted.Ensure(ctx, client, secrets, t.Options)
//	if progress.Pending == "" {
//		changes, err = t.Open(ctx, secrets, invitation)
//	}
//
// Stock kubeadm, and cluster.Join, then add workers to it.
package tenant

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/token"
)

// Tenant is a hosted control plane.
type Tenant struct {
	// Options follow the configuration. Set what that has no field for: owners,
	// replicas, storage, the Service's type.
	selfhosted.Options
	// Dial opens the connections of [Tenant.Open]. Proxy variables are never read.
	Dial endpoint.Dialer

	config *kubeadmconfig.Config
}

// New describes a tenant. cfg must give the Kubernetes version and the
// controlPlaneEndpoint, and if that is a name, an advertise address. The error
// matches [kubeadmconfig.ErrInvalid].
//
// cfg cannot give the pods the hosting cluster's folders, Secrets or ConfigMaps.
// It does choose their images and flags.
func New(namespace, name string, cfg *kubeadmconfig.Config) (*Tenant, error) {
	cfg, err := cfg.ForInit()
	if err != nil {
		return nil, err
	}
	refuse := func(why string) (*Tenant, error) { return nil, fmt.Errorf("%w: %s", kubeadmconfig.ErrInvalid, why) }
	at := cfg.Cluster.ControlPlaneEndpoint
	switch {
	case at.IsZero() || cfg.Cluster.KubernetesVersion == "":
		return refuse("a tenant needs a kubernetesVersion and a controlPlaneEndpoint")
	case cfg.PatchesDir() != "":
		return refuse("a tenant has no disk for patches.directory: set Components.Patches")
	case len(cfg.Tokens()) > 1 || slices.ContainsFunc(cfg.Tokens(), func(t token.Options) bool { return !t.Token.IsZero() || !t.Expires.IsZero() }):
		return refuse("a tenant's token is generated and replaced: give bootstrapTokens one entry at most, with no token and no expires")
	}
	address, _ := at.Host().Addr()
	cfg.Init.LocalAPIEndpoint.BindPort = cmp.Or(cfg.Init.LocalAPIEndpoint.BindPort, at.Port())
	cfg = cfg.WithDefaults(kubeadmconfig.Node{Name: name, Address: address})
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	components, err := cfg.StaticPodOptions()
	if err != nil {
		return nil, err
	}
	return &Tenant{config: cfg, Options: selfhosted.Options{
		Name: name, Namespace: namespace, Endpoint: at, Components: components,
		Certificates: selfhosted.CertificateOptions{
			APIServerNames: cfg.Cluster.APIServer.CertSANs, KeyType: cfg.KeyType(),
			CAValidity: cfg.Cluster.CACertificateValidityPeriod, Validity: cfg.Cluster.CertificateValidityPeriod,
		},
	}}, nil
}
