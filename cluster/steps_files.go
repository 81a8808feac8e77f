package cluster

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

type stepFunc = func(context.Context, *Node) error

func externalEtcd(n *Node) string {
	if n.Config.Cluster != nil && n.Config.Cluster.Etcd.External != nil {
		return "etcd is external"
	}
	return ""
}

// ensureCertificates looks after the named certificates, or all of them.
func ensureCertificates(names ...string) stepFunc {
	return func(ctx context.Context, n *Node) error {
		set, err := n.Config.Certificates()
		if err != nil {
			return err
		}
		if len(names) > 0 {
			set = set.Only(names...)
		}
		changes, err := pki.Ensure(ctx, n.PKI(), set)
		return n.did(under(n.Config.CertificatesDir(), changes), err)
	}
}

// ensureKubeconfigs looks after the named kubeconfigs, or all of them.
func ensureKubeconfigs(names ...string) stepFunc {
	return func(ctx context.Context, n *Node) error {
		files, err := n.Config.KubeconfigFiles(names...)
		if err != nil {
			return err
		}
		return n.writeKubeconfigs(ctx, n.Config.KubeconfigOptions(), files...)
	}
}

func (n *Node) writeKubeconfigs(ctx context.Context, opts kubeconfig.Options, files ...kubeconfig.File) error {
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	opts.Root = n.Host.Files
	changes, err := kubeconfig.Ensure(ctx, store.Sub(n.Host.Files, kubeconfig.DefaultDir), ca, opts, files...)
	return n.did(under(kubeconfig.DefaultDir, changes), err)
}

func ensureManifests(components ...staticpod.Component) stepFunc {
	return func(ctx context.Context, n *Node) error {
		pods, err := n.pods(ctx, components...)
		if err != nil {
			return err
		}
		return n.writeManifests(ctx, pods...)
	}
}

func (n *Node) writeManifests(ctx context.Context, pods ...*corev1.Pod) error {
	err := n.Host.Disk.MakePrivateDir(ctx, staticpod.DefaultManifestsDir)
	for _, pod := range pods {
		if member := memberOf(pod); member != nil && member.DataDir != "" {
			err = errors.Join(err, n.Host.Disk.MakePrivateDir(ctx, member.DataDir))
		}
	}
	if err != nil {
		return err
	}
	changes, err := staticpod.Ensure(ctx, n.Manifests(), pods...)
	return n.did(under(staticpod.DefaultManifestsDir, changes), err)
}
