package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// completeConfig fills in the defaults that depend on the host, asking it only
// for what the configuration leaves open.
func (n *Node) completeConfig(ctx context.Context) (err error) {
	var facts kubeadmconfig.Node
	if facts.Name, err = n.Host.Hostname(); err != nil {
		return fmt.Errorf("read the host name: %w", err)
	}
	if n.Config.Registration().CRISocket == "" {
		if facts.CRISocket, err = cri.Detect(ctx, n.Host.Dial); err != nil {
			return err
		}
	}
	if given := advertiseAddress(n.Config); n.Config.IsControlPlane() && (!given.IsValid() || given.IsUnspecified()) {
		if facts.Address, err = n.Host.Address(given); err != nil {
			return err
		}
	}
	if n.Config.Init != nil {
		if err := n.settleVersion(ctx); err != nil {
			return err
		}
	}
	n.Config = n.Config.WithDefaults(facts)
	if err := n.Config.Validate(); err != nil {
		return err
	}
	if dir := n.Config.PatchesDir(); dir != "" {
		n.patches, err = staticpod.LoadPatches(ctx, n.Host.folder(dir))
	}
	return err
}

func advertiseAddress(cfg *kubeadmconfig.Config) netip.Addr {
	switch {
	case cfg.Init != nil:
		return cfg.Init.LocalAPIEndpoint.AdvertiseAddress
	case cfg.IsControlPlane():
		return cfg.Join.ControlPlane.LocalAPIEndpoint.AdvertiseAddress
	}
	return netip.Addr{}
}

// settleVersion turns a label into a version. With no version given it takes
// the kubelet's, which needs no network and cannot be out of skew.
func (n *Node) settleVersion(ctx context.Context) error {
	version := &n.Config.Cluster.KubernetesVersion
	if *version == "" {
		if out, err := n.Host.Run(ctx, "kubelet", "--version"); err == nil {
			installed, _ := release.Parse(strings.TrimPrefix(strings.TrimSpace(string(out)), "Kubernetes "))
			*version = installed.String()
		}
	}
	if !release.IsLabel(*version) {
		return nil
	}
	transport := &http.Transport{Proxy: n.Host.Proxy, DialContext: n.Host.Dial}
	defer transport.CloseIdleConnections()
	resolved, err := release.Resolve(ctx, *version, release.ResolveOptions{Client: &http.Client{Transport: transport}})
	if resolved.Fallback != nil {
		n.Warn("using %s for %s: %v", resolved.Version, *version, resolved.Fallback)
	}
	*version = resolved.Version.String()
	return err
}

// podOptions adds to the configuration what has to be read from the node.
func (n *Node) podOptions(ctx context.Context) (staticpod.Options, error) {
	opts, err := podOptions(ctx, n.Config, n.PKI(), n.patches)
	if err != nil {
		return opts, err
	}
	opts.ProxyEnv = n.Host.ProxyEnv
	opts.CADirs, err = staticpod.FindCADirs(ctx, n.Host.Files)
	return opts, err
}

func (n *Node) pods(ctx context.Context, components ...staticpod.Component) ([]*corev1.Pod, error) {
	opts, err := n.podOptions(ctx)
	if err != nil {
		return nil, err
	}
	return staticpod.Build(opts, components...)
}

// kubeletSetup returns the cluster's kubelet configuration and this node's part.
func (n *Node) kubeletSetup(ctx context.Context) (*kubelet.Config, kubelet.NodeOptions, error) {
	opts, err := n.Config.KubeletNodeOptions()
	if err != nil {
		return nil, opts, err
	}
	opts.Patches = n.patches
	if opts.Hostname, err = n.Host.Hostname(); err != nil {
		return nil, opts, err
	}
	// What cannot be asked is for preflight to report. A step of the caller's
	// may yet start the runtime, so only an answer is kept.
	opts.SystemdResolved, _ = n.resolved.get(func() (bool, error) { return n.Host.Services.Active(ctx, "systemd-resolved") })
	opts.CgroupDriver, _ = n.cgroupDriver.get(func() (string, error) {
		runtime, err := n.Runtime()
		if err != nil {
			return "", err
		}
		status, err := runtime.Status(ctx)
		return status.CgroupDriver, err
	})
	if n.sharedKubelet != nil {
		return n.sharedKubelet, opts, nil
	}
	shared, err := n.Config.KubeletConfigOptions()
	if err != nil {
		return nil, opts, err
	}
	shared.CgroupDriver = opts.CgroupDriver
	config, err := kubelet.NewConfig(shared)
	return config, opts, err
}

// plannedKubelet returns what the kubelet will run with, counting the flags that the machine's owner gives it.
func (n *Node) plannedKubelet(ctx context.Context) (kubelet.Settings, error) {
	config, opts, err := n.kubeletSetup(ctx)
	if err != nil {
		return kubelet.Settings{}, err
	}
	files, err := kubelet.Files(config, opts)
	if err != nil {
		return kubelet.Settings{}, err
	}
	planned := store.NewOverlay(n.Host.Files)
	if _, err := store.PutAll(ctx, planned, files...); err != nil {
		return kubelet.Settings{}, err
	}
	_, _ = kubelet.EnsureUnit(ctx, planned, "") // preflight reports a unit that cannot be put right
	return kubelet.ReadSettings(ctx, planned)
}

// checkBuilds makes all that patches and extra arguments bear on, and throws
// it away, so that a mistake in them is found while the node is untouched.
func (n *Node) checkBuilds(ctx context.Context) error {
	config, opts, err := n.kubeletSetup(ctx)
	if err == nil {
		_, err = kubelet.Files(config, opts)
	}
	if !n.Config.IsControlPlane() {
		return err
	}
	_, podsErr := n.pods(ctx)
	return errors.Join(err, podsErr)
}

// settings returns digests of what makes this node what it is, by the names
// that a configuration file has for them.
func (n *Node) settings() map[string]string {
	node := n.Config.Registration()
	var patches [][]string
	for _, patch := range n.patches {
		patches = append(patches, []string{string(patch.Target), string(patch.Type), string(patch.Data)})
	}
	values := map[string]any{
		nameSetting:                         node.Name,
		"nodeRegistration.criSocket":        node.CRISocket,
		"nodeRegistration.taints":           node.Taints,
		"nodeRegistration.kubeletExtraArgs": node.KubeletExtraArgs,
		addressSetting:                      n.Config.LocalEndpoint(),
		"patches":                           patches,
		kubeadmconfig.KubeletKind:           n.Config.Kubelet,
		kubeadmconfig.KubeProxyKind:         n.Config.KubeProxy,
	}
	if n.Config.Init != nil {
		values["bootstrapTokens"], values[kubeadmconfig.ClusterKind] = n.Config.Init.BootstrapTokens, n.Config.Cluster
		values[servicesSetting] = n.Config.Network().Services
	}
	digests := map[string]string{}
	for name, value := range values {
		data, _ := json.Marshal(value) // all of them came from JSON, or were validated as it
		digests[name] = fmt.Sprintf("%.8x", sha256.Sum256(data))
	}
	return digests
}

// differing returns the sorted keys under which a and b differ.
func differing[V any](a, b map[string]V, equal func(V, V) bool) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return equal(a[key], b[key]) })
}

// folder returns a folder that the configuration names.
func (h Host) folder(dir string) store.Store { return store.Sub(h.Files, h.absolute(dir)) }
