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
	var names []string
	for _, name := range map[staticpod.Component][]string{
		staticpod.Etcd: {pki.EtcdServer, pki.EtcdPeer, pki.EtcdHealthcheckClient},
		staticpod.APIServer: {
			pki.APIServer, pki.APIServerKubeletClient, pki.FrontProxyClient, pki.APIServerEtcdClient,
			kubeconfig.AdminFile, kubeconfig.SuperAdminFile,
		},
		staticpod.ControllerManager: {kubeconfig.ControllerManagerFile},
		staticpod.Scheduler:         {kubeconfig.SchedulerFile},
	}[component] {
		file := path.Join(n.Config.CertificatesDir(), pki.CertFile(name))
		if path.Ext(name) == ".conf" {
			file = path.Join(kubeconfig.DefaultDir, name)
		}
		_, err := n.Host.Files.Read(ctx, file)
		if err == nil && (name != pki.APIServerEtcdClient || u.target.Etcd.External == nil) {
			names = append(names, strings.ReplaceAll(name, "/", "-"))
		}
	}
	if len(names) == 0 {
		return nil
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
