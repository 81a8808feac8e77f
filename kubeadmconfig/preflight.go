package kubeadmconfig

import (
	"cmp"
	"slices"

	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Images names each image of the cluster, with its overrides.
func (c *Config) Images() (release.Images, error) {
	version, err := c.Version()
	cluster := c.cluster()
	etcd := cmp.Or(cluster.Etcd.Local, &LocalEtcd{})
	return release.Images{
		Version:           version,
		Repository:        cluster.ImageRepository,
		EtcdRepository:    etcd.ImageRepository,
		EtcdTag:           etcd.ImageTag,
		CoreDNSRepository: cluster.DNS.ImageRepository,
		CoreDNSTag:        cluster.DNS.ImageTag,
	}, err
}

// ImageList returns the images to pull before this node starts. A worker needs
// only the sandbox image and kube-proxy's.
func (c *Config) ImageList() ([]string, error) {
	images, err := c.Images()
	if err != nil {
		return nil, err
	}
	var list []string
	add := func(wanted bool, image string) {
		if wanted {
			list = append(list, image)
		}
	}
	plane := !c.joining() || c.IsControlPlane()
	for _, component := range []staticpod.Component{staticpod.APIServer, staticpod.ControllerManager, staticpod.Scheduler} {
		add(plane, images.Kubernetes(string(component)))
	}
	add(!c.Cluster.Proxy.Disabled, images.KubeProxy())
	add(plane && !c.Cluster.DNS.Disabled, images.CoreDNS())
	add(true, images.Pause())
	add(plane && c.Cluster.Etcd.External == nil, images.Etcd())
	return list, nil
}

// PullOptions says how [Config.ImageList] is pulled.
func (c *Config) PullOptions() preflight.PullOptions {
	node := c.Registration()
	return preflight.PullOptions{Policy: node.ImagePullPolicy, Serial: node.ImagePullSerial != nil && *node.ImagePullSerial}
}

// PreflightOptions describes the node to the preflight checks. It also serves a
// join that has no Cluster yet. Runtime, Kubelet, PassedOn and Own are for the
// caller to add.
func (c *Config) PreflightOptions() preflight.Options {
	cluster, api := c.cluster(), c.localAPIEndpoint()
	opts := preflight.Options{
		NodeName:        c.Registration().Name,
		Address:         api.AdvertiseAddress,
		BindPort:        api.BindPort,
		Endpoint:        c.Endpoint(),
		Joining:         c.joining(),
		CertificatesDir: cluster.CertificatesDir,
	}
	if c.joining() && c.Join.Discovery.BootstrapToken != nil {
		opts.Endpoint = cmp.Or(cluster.ControlPlaneEndpoint, c.Join.Discovery.BootstrapToken.APIServerEndpoint)
	}
	if images, err := c.Images(); err == nil {
		opts.Version, opts.SandboxImage, opts.Network = images.Version, images.Pause(), cluster.network()
	}
	switch e := cluster.Etcd.External; {
	case e == nil:
		opts.EtcdDataDir = cluster.Etcd.Local.DataDir
	case c.joining() && !c.CertificateKey().IsZero():
		opts.ExternalEtcd = true // the files come with the shared certificates
	default:
		opts.ExternalEtcd = true
		opts.ExternalEtcdFiles = slices.DeleteFunc([]string{e.CAFile, e.CertFile, e.KeyFile}, func(name string) bool { return name == "" })
	}
	return opts
}
