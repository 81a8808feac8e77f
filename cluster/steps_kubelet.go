package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

func startKubelet(ctx context.Context, n *Node) error {
	config, opts, err := n.kubeletSetup(ctx)
	if err != nil {
		return err
	}
	settings, err := n.plannedKubelet(ctx)
	if err != nil {
		return err
	}
	if err := n.adoptSettings(ctx); err != nil {
		return err
	}
	if err := errors.Join(n.Host.Disk.MakePrivateDir(ctx, staticpod.DefaultManifestsDir), n.giveIdentity(ctx, settings)); err != nil {
		return err
	}
	if err := n.did(kubelet.Ensure(ctx, n.Host.Files, config, opts)); err != nil {
		return err
	}
	if err := n.Host.Services.Restart(ctx, kubelet.Service); err != nil {
		return err
	}
	n.note("kubelet started")
	return n.enableService(ctx, kubelet.Service)
}

// giveIdentity leaves the kubelet a certificate or, failing that, the means to
// ask for one. With a certificate in place, nothing waits for the controller manager.
func (n *Node) giveIdentity(ctx context.Context, settings kubelet.Settings) error {
	if n.Config.Join != nil {
		if err := n.writeJoinerIdentity(ctx); err != nil {
			return err
		}
	}
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil || !settings.RotateCertificates || !n.exists(ctx, kubelet.KubeconfigPath) || n.exists(ctx, kubelet.BootstrapKubeconfigPath) {
		return err
	}
	name := n.Config.Registration().Name
	err = n.didOne(kubelet.SeedCertificate(ctx, n.Host.Files, ca, name, kubelet.SeedOptions{CertDir: settings.CertDir}))
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // finalizeKubelet switches over once the kubelet has made its own
	}
	if err != nil {
		return err
	}
	return n.didOne(kubelet.UseRotatingCertificate(ctx, n.Host.Files, settings.CertDir))
}

func (n *Node) writeJoinerIdentity(ctx context.Context) error {
	own := path.Join(n.Config.CertificatesDir(), pki.CertFile(pki.ClusterCA))
	for _, file := range slices.Compact([]string{own, path.Clean(n.Config.Join.CACertPath)}) {
		// A control plane's is one of a pair with the CA's key, and is left as it is.
		if file == own && n.Config.IsControlPlane() && n.exists(ctx, file) {
			continue
		}
		if err := n.didOne(store.Put(ctx, n.Host.Files, file, pki.EncodeCertificates(n.joined.CA...), store.Public)); err != nil {
			return err
		}
	}
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	features, err := n.Config.Features()
	if err != nil {
		return err
	}
	server := n.joined.Endpoint
	if n.Config.IsControlPlane() && features.ControlPlaneKubeletLocalMode {
		server = n.Config.LocalEndpoint()
	}
	if _, err := kubelet.LoadKubeconfig(ctx, n.Host.Files); err == nil {
		return nil
	}
	if !ca.External() && store.CanLink(n.Host.Files) {
		user := kubeconfig.Kubelet(n.Config.Registration().Name)
		opts := n.Config.KubeconfigOptions()
		opts.KeyType = pki.ECDSAP256 // as a kubelet that asks for its certificate has
		return n.writeKubeconfigs(ctx, opts, kubeconfig.File{Name: kubeconfig.KubeletFile, Server: server, User: user})
	}
	return n.didOne(kubelet.WriteBootstrap(ctx, n.Host.Files, n.joined.Kubeconfig.WithServer(server)))
}

// waitOptions probes the kubelet as it is set up on the node, patches and all.
func (n *Node) waitOptions(ctx context.Context) (wait.Options, error) {
	settings, err := kubelet.ReadSettings(ctx, n.Host.Files)
	opts := wait.Options{
		Dial: n.Host.Dial, Kubelet: settings.Health, IgnoreKubelet: err == nil && settings.Health.IsZero(),
		OnWait: func(reason error) { n.waitingFor(reason.Error()) },
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // someone else's step set it up, so the defaults are all that is known
	}
	return opts, err
}

func (n *Node) waitForHealthyKubelet(ctx context.Context) error {
	opts, err := n.waitOptions(ctx)
	if err != nil || opts.IgnoreKubelet {
		return err
	}
	return n.Wait(ctx, n.Config.Timeouts().KubeletHealthCheck, func(ctx context.Context) error { return wait.Kubelet(ctx, opts) })
}

func waitForControlPlane(ctx context.Context, n *Node) error {
	opts, err := n.waitOptions(ctx)
	if err != nil {
		return err
	}
	// Whatever API server answers must be this cluster's, and may take no anonymous calls.
	if admin, err := kubeconfig.Load(ctx, n.Host.Files, kubeconfig.DefaultDir+"/"+kubeconfig.AdminFile); err == nil {
		opts.CA, _ = admin.CA()
		if pair, err := admin.Pair(); err == nil {
			opts.ClientCertificate = &tls.Certificate{PrivateKey: pair.Key}
			for _, cert := range pair.Certificates() {
				opts.ClientCertificate.Certificate = append(opts.ClientCertificate.Certificate, cert.Raw)
			}
		}
	}
	components := staticpod.Components()
	if features, err := n.Config.Features(); err == nil && !features.WaitForAllControlPlaneComponents {
		components = []staticpod.Component{staticpod.APIServer}
	}
	var pods []*corev1.Pod
	var names []string
	for _, component := range components {
		pod, err := n.manifest(ctx, component)
		if err != nil {
			return err
		}
		if pod != nil {
			pods, names = append(pods, pod), append(names, pod.Name)
		}
	}
	if len(pods) == 0 {
		return errors.New(staticpod.DefaultManifestsDir + " holds no control plane to wait for")
	}
	if err := n.waitForHealthyKubelet(ctx); err != nil {
		return err
	}
	n.note("waited for %s", strings.Join(names, ", "))
	return n.Wait(ctx, n.Config.Timeouts().ControlPlaneComponentHealthCheck, func(ctx context.Context) error {
		return wait.ControlPlane(ctx, pods, opts)
	})
}

// waitForKubelet waits until the kubelet has an identity and a Node, and then
// takes the bootstrap token off the machine.
func waitForKubelet(ctx context.Context, n *Node) error {
	if err := n.hurryKubelet(ctx); err != nil {
		return err
	}
	if err := n.waitForHealthyKubelet(ctx); err != nil {
		return err
	}
	n.waitingFor("waiting for the cluster to sign the kubelet's certificate")
	if err := n.awaitCertificate(ctx); err != nil {
		return err
	}
	if !n.Config.IsControlPlane() {
		if err := markNode(ctx, n); err != nil {
			return err
		}
	}
	n.note("the kubelet has its certificate")
	return n.removeFiles(ctx, kubeconfig.DefaultDir, kubeconfig.BootstrapKubeletFile)
}

func markNode(ctx context.Context, n *Node) error {
	opts, err := n.Config.KubeletNodeOptions()
	if err != nil {
		return err
	}
	// kubeadm's join leaves these to init, and a newer control plane then has no logs or exec.
	if rbac := kubelet.APIServerRBAC(opts.Version); n.Config.Join != nil && opts.ControlPlane && len(rbac) > 0 {
		if err := n.ensureObjects(ctx, rbac...); err != nil {
			return err
		}
	}
	client, err := n.nodeClient(n, ctx)
	if err != nil {
		return err
	}
	timeouts := n.Config.Timeouts()
	waitOpts := wait.Options{OnWait: func(reason error) { n.waitingFor(reason.Error()) }}
	err = n.Wait(ctx, timeouts.TLSBootstrap, func(ctx context.Context) error { return wait.NodeRegistered(ctx, client, opts.Name, waitOpts) })
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeouts.KubernetesAPICall)
	defer cancel()
	return n.didOne(kubelet.Mark(ctx, client, opts))
}

// finalizeKubelet has nothing left to do where startKubelet could seed the
// rotating certificate.
func finalizeKubelet(ctx context.Context, n *Node) error {
	settings, err := kubelet.ReadSettings(ctx, n.Host.Files)
	if err != nil || !settings.RotateCertificates {
		return err
	}
	change, err := kubelet.UseRotatingCertificate(ctx, n.Host.Files, settings.CertDir)
	if err := n.didOne(change, err); err != nil || change.Action == store.Unchanged {
		return err
	}
	n.note("kubelet restarted")
	return n.Host.Services.Restart(ctx, kubelet.Service)
}
