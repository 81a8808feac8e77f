package selfhosted

import (
	"cmp"
	"context"
	"time"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Credentials describes the control plane's certificates and kubeconfigs, for
// [pki.Ensure] and [kubeconfig.Ensure]. It generates nothing.
func Credentials(opts Options) (pki.Set, []kubeconfig.File, error) {
	o, err := opts.withDefaults()
	if err != nil {
		return pki.Set{}, nil, err
	}
	given, inside := o.Certificates, o.service(staticpod.APIServer)
	set, err := pki.ClusterSet(pki.ClusterOptions{
		Version: o.Components.Version, Network: o.Components.Network, ExternalEtcd: o.Components.Etcd.External != nil,
		NodeName: o.Name, Address: o.Components.Address, Endpoint: o.Endpoint,
		APIServerNames: append([]string{inside.Host().String()}, given.APIServerNames...),
		KeyType:        given.KeyType, CAValidity: given.CAValidity, Validity: given.Validity, RenewBefore: given.renewBefore(), Now: given.Now,
	})
	if err != nil {
		return pki.Set{}, nil, err
	}
	// Without the API server's address in them, a new one does not roll etcd.
	for i, leaf := range set.Leaves {
		if leaf.Name == pki.EtcdServer || leaf.Name == pki.EtcdPeer {
			set.Leaves[i].Request.Names = []string{o.service(staticpod.Etcd).Host().String(), "localhost", "127.0.0.1", "::1"}
		}
	}
	for name, signer := range given.Signers {
		set = set.WithSigner(name, signer)
	}
	set.Joining = given.Existing
	return set, []kubeconfig.File{
		{Name: kubeconfig.AdminFile, Server: o.Endpoint, User: given.Admin},
		{Name: kubeconfig.SuperAdminFile, Server: o.Endpoint, User: kubeconfig.SuperAdmin},
		{Name: kubeconfig.ControllerManagerFile, Server: inside, User: kubeconfig.ControllerManager},
		{Name: kubeconfig.SchedulerFile, Server: inside, User: kubeconfig.Scheduler},
	}, nil
}

func (o CertificateOptions) renewBefore() time.Duration {
	return cmp.Or(o.Validity, pki.DefaultValidity) / 3
}

// EnsureCredentials makes a store hold the [Credentials], and renews those that
// are due. Call it again at the changes' [store.Changes.Due].
func EnsureCredentials(ctx context.Context, s store.Store, opts Options) (store.Changes, error) {
	set, files, err := Credentials(opts)
	if err != nil {
		return nil, err
	}
	changes, err := pki.Ensure(ctx, s, set)
	if err != nil {
		return changes, err
	}
	ca, err := set.LoadCA(ctx, s, pki.ClusterCA)
	if err != nil {
		return changes, err
	}
	given := opts.Certificates
	more, err := kubeconfig.Ensure(ctx, s, ca, kubeconfig.Options{
		ClusterName: opts.Components.ClusterName, KeyType: given.KeyType, Validity: given.Validity, RenewBefore: given.renewBefore(), Now: given.Now,
	}, files...)
	return append(changes, more...), err
}
