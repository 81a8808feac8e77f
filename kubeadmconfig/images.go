package kubeadmconfig

import (
	"cmp"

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

// ImageList returns the images that this node runs. For a worker they are only
// the sandbox image and kube-proxy's.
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
