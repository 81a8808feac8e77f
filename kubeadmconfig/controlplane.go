package kubeadmconfig

import (
	"cmp"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Certificates describes a control plane's certificates, for pki.Ensure. A
// joining node's set expects the CAs to be there already.
func (c *Config) Certificates() (pki.Set, error) {
	version, err := c.Version()
	if err != nil {
		return pki.Set{}, err
	}
	cluster := c.cluster()
	local := cmp.Or(cluster.Etcd.Local, &LocalEtcd{})
	set, err := pki.ClusterSet(pki.ClusterOptions{
		Version:         version,
		NodeName:        c.Registration().Name,
		Address:         c.localAPIEndpoint().AdvertiseAddress,
		Endpoint:        cluster.ControlPlaneEndpoint,
		Network:         cluster.network(),
		APIServerNames:  cluster.APIServer.CertSANs,
		EtcdServerNames: local.ServerCertSANs,
		EtcdPeerNames:   local.PeerCertSANs,
		ExternalEtcd:    cluster.Etcd.External != nil,
		KeyType:         c.KeyType(),
		CAValidity:      cluster.CACertificateValidityPeriod,
		Validity:        cluster.CertificateValidityPeriod,
	})
	set.Joining = c.joining()
	return set, err
}

// KubeconfigOptions returns the options for kubeconfig.Ensure.
func (c *Config) KubeconfigOptions() kubeconfig.Options {
	cluster := c.cluster()
	return kubeconfig.Options{ClusterName: cluster.ClusterName, KeyType: c.KeyType(), Validity: cluster.CertificateValidityPeriod}
}

// KubeconfigFiles describes a control plane's kubeconfigs, or only the named
// ones: five for init, and three for a join.
func (c *Config) KubeconfigFiles(only ...string) ([]kubeconfig.File, error) {
	features, err := c.Features()
	if err != nil {
		return nil, err
	}
	api := c.localAPIEndpoint()
	return kubeconfig.ClusterFiles(kubeconfig.ClusterOptions{
		NodeName:         c.Registration().Name,
		Address:          api.AdvertiseAddress,
		BindPort:         api.BindPort,
		Endpoint:         c.Cluster.ControlPlaneEndpoint,
		KubeletLocalMode: &features.ControlPlaneKubeletLocalMode,
		Joining:          c.joining(),
	}, only...)
}

// StaticPodOptions describes a control plane's pods, for staticpod.Build. What
// must be read from the node or from etcd is for the caller to add: Patches,
// ExternalCA, SignerCertFile, CADirs, ProxyEnv and Etcd.InitialCluster.
func (c *Config) StaticPodOptions() (staticpod.Options, error) {
	images, err := c.Images()
	cluster, api := c.cluster(), c.localAPIEndpoint()
	opts := staticpod.Options{
		Version:           images.Version,
		NodeName:          c.Registration().Name,
		Address:           api.AdvertiseAddress,
		BindPort:          api.BindPort,
		Network:           cluster.network(),
		ClusterName:       cluster.ClusterName,
		ImageRepository:   cluster.ImageRepository,
		CertificatesDir:   cluster.CertificatesDir,
		StartupTimeout:    c.Timeouts().ControlPlaneComponentHealthCheck,
		APIServer:         cluster.APIServer.podOptions(),
		ControllerManager: cluster.ControllerManager.podOptions(),
		Scheduler:         cluster.Scheduler.podOptions(),
	}
	if e := cluster.Etcd.External; e != nil {
		opts.Etcd.External = &staticpod.ExternalEtcd{Endpoints: e.Endpoints, CAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}
	} else {
		local := cluster.Etcd.Local
		opts.Etcd.ComponentOptions = staticpod.ComponentOptions{Image: images.Etcd(), Args: podArgs(local.ExtraArgs), Env: local.ExtraEnvs}
		opts.Etcd.DataDir = local.DataDir
	}
	return opts, err
}

func (c ControlPlaneComponent) podOptions() staticpod.ComponentOptions {
	opts := staticpod.ComponentOptions{Args: podArgs(c.ExtraArgs), Env: c.ExtraEnvs}
	for _, v := range c.ExtraVolumes {
		opts.Volumes = append(opts.Volumes, staticpod.Volume{Name: v.Name, HostPath: v.HostPath, MountPath: v.MountPath, ReadOnly: v.ReadOnly, Type: v.PathType})
	}
	return opts
}

func podArgs(args []Arg) (converted []staticpod.Arg) {
	for _, arg := range args {
		converted = append(converted, staticpod.Arg(arg))
	}
	return converted
}

// CertShareOptions returns the options for certshare.Upload and Download. root
// is the node's root folder, in which an external etcd's files are found.
func (c *Config) CertShareOptions(root store.Store) certshare.Options {
	e := c.cluster().Etcd.External
	if e == nil {
		return certshare.Options{}
	}
	return certshare.Options{ExternalEtcd: &certshare.ExternalEtcd{Store: root, CAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}}
}
