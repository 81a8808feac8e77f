package upgrade

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

// renew renews the certificates of a component that is about to be replaced.
func (u *run) renew(ctx context.Context, n *cluster.Node, component staticpod.Component) error {
	if !onByDefault(u.CertificateRenewal) {
		return nil
	}
	ofEtcd := []string{pki.EtcdServer, pki.EtcdPeer, pki.EtcdHealthcheckClient}
	names := map[staticpod.Component][]string{
		staticpod.Etcd:              ofEtcd,
		staticpod.APIServer:         {pki.APIServer, pki.APIServerKubeletClient, pki.FrontProxyClient, kubeconfig.AdminFile, kubeconfig.SuperAdminFile},
		staticpod.ControllerManager: {kubeconfig.ControllerManagerFile},
		staticpod.Scheduler:         {kubeconfig.SchedulerFile},
	}[component]
	if member := u.pod(staticpod.Etcd); component == staticpod.APIServer && member != nil {
		names = append(names, pki.APIServerEtcdClient)
		// Most patch releases keep etcd's image, and its certificates would run out unseen. It reloads them.
		if !member.changes() && onByDefault(u.EtcdUpgrade) {
			names = append(names, ofEtcd...)
		}
	}
	for i := range names {
		names[i] = strings.ReplaceAll(names[i], "/", "-")
	}
	_, err := rotate.RenewNode(ctx, n, rotate.RenewOptions{Names: names, Validity: u.target.CertificateValidityPeriod})
	return err
}

// addNames gives the serving certificates the configured names that they lack.
// Their servers notice by themselves.
func (u *run) addNames(ctx context.Context, n *cluster.Node) error {
	local := cmp.Or(u.target.Etcd.Local, &kubeadmconfig.LocalEtcd{})
	var lacking []string
	for leaf, names := range map[string][]string{
		pki.APIServer: u.target.APIServer.CertSANs, pki.EtcdServer: local.ServerCertSANs, pki.EtcdPeer: local.PeerCertSANs,
	} {
		certs, err := pki.LoadCertificates(ctx, n.PKI(), leaf)
		if err == nil && slices.ContainsFunc(names, func(name string) bool { return certs[0].VerifyHostname(name) != nil }) {
			lacking = append(lacking, leaf)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	set, err := configOf(n, u.target, u.version).Certificates()
	if err != nil {
		return err
	}
	set.Joining = true // which makes no CA
	changes, err := pki.Ensure(ctx, n.PKI(), set.Only(lacking...))
	for _, change := range changes {
		change.Name = path.Join(n.Config.CertificatesDir(), change.Name)
		n.Report(change)
	}
	return err
}
