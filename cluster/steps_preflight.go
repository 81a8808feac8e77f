package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Check adds checks of your own to the preflight step. They are reported, and
// can be ignored, as the others are.
func (p Plan) Check(checks ...preflight.Check) Plan {
	p.checks = slices.Concat(p.checks, checks)
	return p
}

func runPreflight(ctx context.Context, n *Node) error {
	opts, err := n.preflightOptions(ctx)
	if err != nil {
		return err
	}
	checks := preflight.Worker
	if n.Config.IsControlPlane() {
		checks = preflight.ControlPlane
	}
	if err := n.runChecks(ctx, slices.Concat(checks(n.Host.Machine, opts), []preflight.Check{n.checkKubeletService()}, n.plan.checks)...); err != nil {
		return err
	}
	// A worker joins without running a pod, and its kubelet may have registry credentials that the runtime lacks.
	if !n.Config.IsControlPlane() {
		n.note("the checks pass")
		return nil
	}

	images, err := n.Config.ImageList()
	if err != nil {
		return err
	}
	node := n.Config.Registration()
	pull := preflight.PullOptions{Policy: node.ImagePullPolicy, Serial: node.ImagePullSerial != nil && *node.ImagePullSerial}
	pull.OnProgress = func(p preflight.Pull) {
		if p.State != preflight.Present {
			n.Progress("%s", p)
		}
	}
	n.waitingFor("pulling images")
	n.note("the checks pass, and %d images are in place", len(images))
	return n.runChecks(ctx, preflight.ImagePull(opts.Runtime, images, pull))
}

func (n *Node) runChecks(ctx context.Context, checks ...preflight.Check) error {
	warnings, err := preflight.Run(ctx, checks, n.Config.Registration().IgnorePreflightErrors...)
	for _, warning := range warnings {
		n.Warn("%s", warning)
	}
	return err
}

func (n *Node) preflightOptions(ctx context.Context) (preflight.Options, error) {
	opts, err := describeNode(n.Config)
	if err != nil {
		return opts, err
	}
	settings, err := n.plannedKubelet(ctx)
	if err != nil {
		return opts, err
	}
	opts.Kubelet = preflight.KubeletOptions{
		CgroupDriver:  settings.CgroupDriver,
		AllowSwap:     !settings.FailSwapOn,
		AllowCgroupV1: settings.AllowCgroupV1,
		Port:          settings.Port,
	}
	for _, variable := range slices.Concat(n.Host.ProxyEnv, n.Config.Cluster.APIServer.ExtraEnvs) {
		opts.PassedOn = append(opts.PassedOn, variable.Name)
	}
	opts.Own, opts.ChecksKubeletService = n.leftovers(ctx), true
	if active, _ := n.Host.Services.Active(ctx, kubelet.Service); active && n.runsBareKubelet(ctx) {
		// The kubelet's package has started it, and kubelet-start will replace it.
		opts.Own.Ports = append(opts.Own.Ports, endpoint.KubeletPort)
	}
	opts.Runtime, err = n.Runtime()
	return opts, err
}

// describeNode gives the checks what the configuration says.
func describeNode(cfg *kubeadmconfig.Config) (preflight.Options, error) {
	images, err := cfg.Images()
	address, _ := cfg.LocalEndpoint().Host().Addr()
	opts := preflight.Options{
		Version: images.Version, SandboxImage: images.Pause(),
		NodeName: cfg.Registration().Name, Address: address, BindPort: cfg.LocalEndpoint().Port(),
		Endpoint: cfg.Endpoint(), Network: cfg.Network(), Joining: cfg.Join != nil, CertificatesDir: cfg.CertificatesDir(),
	}
	if opts.Joining && cfg.Join.Discovery.BootstrapToken != nil {
		opts.Endpoint = cmp.Or(cfg.Cluster.ControlPlaneEndpoint, cfg.Join.Discovery.BootstrapToken.APIServerEndpoint)
	}
	external := cfg.Cluster.Etcd.External
	if opts.ExternalEtcd = external != nil; external == nil {
		opts.EtcdDataDir = cfg.Cluster.Etcd.Local.DataDir
	} else if !opts.Joining || cfg.CertificateKey().IsZero() { // otherwise they come with the shared certificates
		files := []string{external.CAFile, external.CertFile, external.KeyFile}
		opts.ExternalEtcdFiles = slices.DeleteFunc(files, func(file string) bool { return file == "" })
	}
	return opts, err
}

// leftovers returns what an earlier run put on the node. Before the first step,
// the node was found to belong to no other cluster.
func (n *Node) leftovers(ctx context.Context) preflight.Own {
	own := preflight.Own{All: n.finished || n.record.Settings != nil}
	if n.Config.Join != nil {
		own.Paths = []string{n.Config.Join.CACertPath, n.Config.CertificatesDir(), kubelet.KubeconfigPath, kubelet.BootstrapKubeconfigPath}
		if n.record.Flow == joinFlow {
			own.Paths = append(own.Paths, staticpod.DefaultManifestsDir)
		}
		return own
	}
	// Manifests come after the CA. With it, they are from a run that got that far.
	if !n.exists(ctx, n.Config.CertificatesDir()+"/ca.crt") {
		return own
	}
	own.Paths = []string{staticpod.DefaultManifestsDir}
	if pod, _ := n.manifest(ctx, staticpod.APIServer); pod != nil && n.exists(ctx, kubelet.ConfigPath) {
		own.All = true // and a kubelet may have started them
	}
	return own
}
