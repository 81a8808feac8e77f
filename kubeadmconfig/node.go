package kubeadmconfig

import (
	"cmp"
	"slices"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/token"
)

// thisNode is what Init, Join and Reset have in common.
type thisNode struct {
	registration   NodeRegistrationOptions
	api            APIEndpoint
	certificateKey certshare.Key
	dryRun         bool
	skipPhases     []string
	patches        *Patches
	timeouts       Timeouts
}

func (c *Config) node() thisNode {
	switch {
	case c.Init != nil:
		d := c.Init
		return thisNode{d.NodeRegistration, d.LocalAPIEndpoint, d.CertificateKey, d.DryRun, d.SkipPhases, d.Patches, d.Timeouts}
	case c.Join != nil:
		d, plane := c.Join, cmp.Or(c.Join.ControlPlane, &JoinControlPlane{})
		return thisNode{d.NodeRegistration, plane.LocalAPIEndpoint, plane.CertificateKey, d.DryRun, d.SkipPhases, d.Patches, d.Timeouts}
	case c.Reset != nil:
		d := c.Reset
		registration := NodeRegistrationOptions{CRISocket: d.CRISocket, IgnorePreflightErrors: d.IgnorePreflightErrors}
		return thisNode{registration: registration, dryRun: d.DryRun, skipPhases: d.SkipPhases, timeouts: d.Timeouts}
	case c.Upgrade != nil:
		return thisNode{timeouts: c.Upgrade.Timeouts}
	}
	return thisNode{}
}

// cluster returns a copy of Cluster with its defaults.
func (c *Config) cluster() *ClusterConfiguration {
	cluster := cmp.Or(c.Cluster.DeepCopy(), &ClusterConfiguration{})
	cluster.setDefaults(release.Version{})
	return cluster
}

// Version returns the cluster's Kubernetes version. It is an error if there is
// no Cluster yet, or if the version is still a label.
func (c *Config) Version() (release.Version, error) {
	const at = ClusterKind + ".kubernetesVersion"
	if c.Cluster == nil {
		return release.Version{}, problem(ClusterKind, "missing: a joining node gets it from Download")
	}
	text := c.cluster().KubernetesVersion
	if release.IsLabel(text) {
		return release.Version{}, problem(at, "%s is a label; set the version that release.Resolve gives for it", text)
	}
	var r report
	version := validator{report: &r}.version(at, text)
	return version, r.err()
}

// IsControlPlane reports whether the node is to run a control plane.
func (c *Config) IsControlPlane() bool {
	return c.Init != nil || c.Join != nil && c.Join.ControlPlane != nil
}

func (c *Config) joining() bool { return c.Init == nil && c.Join != nil }

// Registration returns a copy of the node's registration. For a reset it holds
// the socket and the ignored checks.
func (c *Config) Registration() NodeRegistrationOptions { return clone(c.node().registration) }

func (c *Config) localAPIEndpoint() APIEndpoint {
	api := c.node().api
	api.setDefaults(Node{})
	return api
}

// LocalEndpoint returns the address of this node's own API server, which is
// zero for a worker.
func (c *Config) LocalEndpoint() endpoint.Endpoint {
	api := c.localAPIEndpoint()
	if !api.AdvertiseAddress.IsValid() {
		return endpoint.Endpoint{}
	}
	return endpoint.FromAddr(api.AdvertiseAddress, api.BindPort)
}

// Endpoint returns where clients reach the cluster: the control-plane endpoint,
// or else [Config.LocalEndpoint].
func (c *Config) Endpoint() endpoint.Endpoint {
	return cmp.Or(c.cluster().ControlPlaneEndpoint, c.LocalEndpoint())
}

// Network returns the cluster's internal addressing.
func (c *Config) Network() endpoint.Network { return c.cluster().network() }

// CertificatesDir returns the node's folder of certificates and keys.
func (c *Config) CertificatesDir() string {
	if c.Reset != nil && c.Init == nil && c.Join == nil {
		return cmp.Or(c.Reset.CertificatesDir, defaultCertificatesDir)
	}
	return c.cluster().CertificatesDir
}

// CertificateKey returns the key to the shared certificates, which may be zero.
func (c *Config) CertificateKey() certshare.Key { return c.node().certificateKey }

// DryRun reports whether the configuration asks for a dry run.
func (c *Config) DryRun() bool { return c.node().dryRun }

// PatchesDir returns the node's folder of patches, or "".
func (c *Config) PatchesDir() string { return cmp.Or(c.node().patches, &Patches{}).Directory }

// Timeouts returns the time limits, none of them zero.
func (c *Config) Timeouts() Timeouts {
	timeouts := c.node().timeouts
	timeouts.setDefaults()
	return timeouts
}

// SkipPhases returns the phases to leave out. For init they include the add-ons
// that Cluster disables.
func (c *Config) SkipPhases() []string {
	phases := slices.Clone(c.node().skipPhases)
	skip := func(disabled bool, phase string) {
		if c.Init != nil && disabled && !skipsAddon(phases, phase) {
			phases = append(phases, phase)
		}
	}
	cluster := c.cluster()
	skip(cluster.DNS.Disabled, coreDNSPhase)
	skip(cluster.Proxy.Disabled, kubeProxyPhase)
	return phases
}

func skipsAddon(skipped []string, phase string) bool {
	return slices.ContainsFunc(skipped, func(name string) bool {
		return name == phase || name == addonPhase || name == addonPhase+"/all"
	})
}

// Tokens describes the tokens that init creates, for token.Ensure. An entry
// whose Token is zero is for the caller to generate, and to remember for a rerun.
func (c *Config) Tokens() []token.Options {
	if c.Init == nil {
		return nil
	}
	given := c.Init.DeepCopy()
	given.setDefaults(Node{})
	tokens := make([]token.Options, len(given.BootstrapTokens))
	for i, t := range given.BootstrapTokens {
		// Groups is never nil, which would bring back the default.
		opts := token.Options{Token: t.Token, Description: t.Description, Expires: t.Expires, Groups: append([]string{}, t.Groups...)}
		if t.TTL != nil {
			opts.TTL = cmp.Or(*t.TTL, token.Never)
		}
		for _, usage := range t.Usages {
			opts.Usages = append(opts.Usages, token.Usage(usage))
		}
		tokens[i] = opts
	}
	return tokens
}
