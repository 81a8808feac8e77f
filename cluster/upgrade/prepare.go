package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// run is one run of a request: what it has found, and what it means to do.
type run struct {
	request
	journal *journal
	patches []staticpod.Patch

	history history
	// stored is the cluster's configuration, and target the one to move to, at version.
	stored, target *kubeadmconfig.ClusterConfiguration
	version        release.Version
	// earlier is stored, and then those from before it.
	earlier []*kubeadmconfig.ClusterConfiguration

	// pods are the node's control plane, in the order of their replacing.
	pods    []*podChange
	kubelet *kubeletChange
	// others are the other control planes' API servers, as found before the first step.
	others []apiServer
}

func (u *run) patchesGiven() bool { return u.Patches != nil && u.Patches.Directory != "" }

// prepare settles all that the steps will do, or refuses. It changes nothing,
// but for finishing a restart that a killed run had begun.
func (u *run) prepare(ctx context.Context, n *cluster.Node) (err error) {
	if !u.follows && !n.Config.IsControlPlane() {
		return fmt.Errorf(`%w on a worker: begin on a control plane, and then run "upgrade node" here`, ErrUnsupportedChange)
	}
	u.adjustConfig(n.Config)
	if u.journal, err = readJournal(ctx, n.Host.Files); err != nil {
		return err
	}
	if u.patchesGiven() {
		dir := u.Patches.Directory
		if !path.IsAbs(dir) {
			dir = path.Join("/", n.Host.WorkDir, dir)
		}
		if u.patches, err = staticpod.LoadPatches(ctx, store.Sub(n.Host.Files, dir)); err != nil {
			return err
		}
	}
	if err := u.resume(ctx, n); err != nil {
		return err
	}
	for _, stage := range []func(context.Context, *cluster.Node) error{
		u.download, u.readControlPlane, u.chooseTarget, u.planPods, u.planKubelet, u.refuseUnsafe,
	} {
		if err := stage(ctx, n); err != nil {
			return err
		}
	}
	if on(u.PrintConfig) {
		text, err := u.target.Marshal()
		if err != nil {
			return err
		}
		n.Progress("the configuration to apply is:\n%s", text)
	}
	u.describe(n)
	return nil
}

// adjustConfig gives the node's configuration the caller's timeouts and ignored checks.
func (u *run) adjustConfig(cfg *kubeadmconfig.Config) {
	ignored := slices.Clone(u.IgnorePreflightErrors)
	if on(u.ForceUpgrade) {
		ignored = append(ignored, kubeletSkewCheck)
	}
	if cfg.Init != nil {
		cfg.Init.Timeouts, cfg.Init.NodeRegistration.IgnorePreflightErrors = u.timeouts, ignored
	} else {
		cfg.Join.Timeouts, cfg.Join.NodeRegistration.IgnorePreflightErrors = u.timeouts, ignored
	}
}

// allowing returns the node with another time for a program to come up.
func allowing(n *cluster.Node, timeout time.Duration) *cluster.Node {
	own := *n
	if own.Config = n.Config.DeepCopy(); own.Config.Init != nil {
		own.Config.Init.Timeouts.ControlPlaneComponentHealthCheck = timeout
	} else {
		own.Config.Join.Timeouts.ControlPlaneComponentHealthCheck = timeout
	}
	return &own
}

// askAPI is Node.CallAPI for calls that change nothing.
func askAPI(ctx context.Context, n *cluster.Node, ask func(context.Context, kubernetes.Interface) error) error {
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return nil, ask(ctx, client)
	})
}

func (u *run) download(ctx context.Context, n *cluster.Node) error {
	err := askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (err error) {
		if u.stored, err = kubeadmconfig.Download(ctx, client); err == nil {
			u.history, err = readHistory(ctx, client)
		}
		return err
	})
	if err != nil {
		return err
	}
	u.stored = withDefaults(u.stored)
	u.earlier = []*kubeadmconfig.ClusterConfiguration{u.stored}
	for _, text := range u.history.Cluster {
		if earlier, err := kubeadmconfig.FromConfigMap(&corev1.ConfigMap{Data: map[string]string{kubeadmconfig.ConfigMapKey: text}}); err == nil {
			u.earlier = append(u.earlier, withDefaults(earlier))
		}
	}
	if unknown := u.stored.UnknownFields(); len(unknown) > 0 && n.Config.IsControlPlane() {
		n.Warn("these stored fields are kept, but this program cannot act on them: %s", strings.Join(unknown, ", "))
	}
	return nil
}

func withDefaults(c *kubeadmconfig.ClusterConfiguration) *kubeadmconfig.ClusterConfiguration {
	return (&kubeadmconfig.Config{Cluster: c}).WithDefaults(kubeadmconfig.Node{}).Cluster
}

// configOf describes this node in a cluster with a configuration and a version.
func configOf(n *cluster.Node, c *kubeadmconfig.ClusterConfiguration, version release.Version) *kubeadmconfig.Config {
	cfg := n.Config.DeepCopy()
	cfg.Cluster = c.DeepCopy()
	cfg.Cluster.KubernetesVersion = version.String()
	if cfg.Init != nil {
		// A pod's startup probe follows these, and a wait's length is no reason to restart it.
		cfg.Init.Timeouts = kubeadmconfig.Timeouts{}
	}
	return cfg
}

func (u *run) chooseTarget(ctx context.Context, n *cluster.Node) (err error) {
	if u.version, err = u.chooseVersion(ctx, n); err != nil || u.follows {
		u.target = u.stored
		return err
	}
	var dropped []string
	u.target, dropped = withDefaults(cmp.Or(u.given.Cluster, u.stored)).AtVersion(u.version)
	for _, gate := range dropped {
		n.Warn("featureGates.%s is left out of the configuration: %s has no such gate, and behaves as it asks", gate, u.version)
	}
	// A file for init need not name the add-ons that its flags left out.
	u.target.DNS.Disabled = u.target.DNS.Disabled || u.stored.DNS.Disabled
	u.target.Proxy.Disabled = u.target.Proxy.Disabled || u.stored.Proxy.Disabled
	if fixed := fixedFields(u.stored, u.target); len(fixed) > 0 {
		return fmt.Errorf(`%w: %s must stay as the cluster has it; start from what "config view" prints, and move the endpoint with "endpoint set"`,
			ErrUnsupportedChange, strings.Join(fixed, ", "))
	}
	whole := &kubeadmconfig.Config{Cluster: u.target, Kubelet: u.given.Kubelet, KubeProxy: u.given.KubeProxy}
	return u.refuse("Configuration", whole.Validate())
}

// fixedFields names those that differ, and that certificates, data or every pod depend on.
func fixedFields(a, b *kubeadmconfig.ClusterConfiguration) (names []string) {
	dataDir := func(c *kubeadmconfig.ClusterConfiguration) string {
		return cmp.Or(c.Etcd.Local, &kubeadmconfig.LocalEtcd{}).DataDir
	}
	for _, field := range []struct {
		name string
		same bool
	}{
		{"controlPlaneEndpoint", a.ControlPlaneEndpoint == b.ControlPlaneEndpoint},
		{"networking.serviceSubnet", a.Networking.ServiceSubnet.String() == b.Networking.ServiceSubnet.String()},
		{"networking.podSubnet", a.Networking.PodSubnet.String() == b.Networking.PodSubnet.String()},
		{"networking.dnsDomain", a.Networking.DNSDomain == b.Networking.DNSDomain},
		{"certificatesDir", path.Clean(a.CertificatesDir) == path.Clean(b.CertificatesDir)},
		{"etcd.external", (a.Etcd.External == nil) == (b.Etcd.External == nil)},
		{"etcd.local.dataDir", path.Clean(dataDir(a)) == path.Clean(dataDir(b))},
	} {
		if !field.same {
			names = append(names, field.name)
		}
	}
	return names
}

func (u *run) chooseVersion(ctx context.Context, n *cluster.Node) (release.Version, error) {
	stored, err := (&kubeadmconfig.Config{Cluster: u.stored}).Version()
	asked := u.asked()
	switch {
	case asked == "" && u.report != nil && len(u.documents()) == 0 && err == nil:
		return u.suggestVersion(ctx, n, stored), nil
	case asked == "":
		return stored, err
	}
	transport := &http.Transport{Proxy: n.Host.Proxy, DialContext: n.Host.Dial}
	defer transport.CloseIdleConnections()
	resolved, err := release.Resolve(ctx, asked, release.ResolveOptions{Client: &http.Client{Transport: transport}})
	if resolved.Fallback != nil {
		n.Warn("%v", resolved.Fallback)
	}
	return resolved.Version, errors.Join(err, resolved.Version.Validate())
}
