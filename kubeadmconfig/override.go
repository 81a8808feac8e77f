package kubeadmconfig

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// ForInit returns a copy with only the documents that init reads, and with an
// Init and a Cluster even where c has none. A file that is only for other flows
// is an error.
func (c *Config) ForInit() (*Config, error) {
	c = cmp.Or(c.DeepCopy(), &Config{})
	if c.Init == nil && (c.Join != nil || c.Cluster == nil && (c.Reset != nil || c.Upgrade != nil)) {
		return nil, problem(InitKind, "missing: the documents given are for another command")
	}
	c.Join, c.Reset, c.Upgrade = nil, nil, nil
	c.completeInit()
	return c, nil
}

// ForJoin returns a copy with Join alone, an empty one for [Config.Override] to
// fill if c has no documents. Set its Cluster from [Download]. A
// joining node takes the cluster's settings, so Cluster, Kubelet and KubeProxy
// are errors unless there is an Init for them to belong to.
func (c *Config) ForJoin() (*Config, error) {
	if c = cmp.Or(c, &Config{}); !c.hasDocuments() {
		return &Config{Join: &JoinConfiguration{}}, nil
	}
	if c.Join == nil {
		return nil, problem(JoinKind, "missing: it says which cluster to join")
	}
	var r report
	if c.Init == nil && c.Cluster != nil {
		r.add(ClusterKind, "has no effect on a join, which reads the cluster's own; remove it")
	}
	validator{report: &r, cfg: c}.componentsBesideJoin()
	if err := r.err(); err != nil {
		return nil, err
	}
	return &Config{Join: c.Join.DeepCopy()}, nil
}

// ForReset returns a copy with Reset alone, an empty one if c has no documents.
func (c *Config) ForReset() (*Config, error) {
	c = cmp.Or(c, &Config{})
	if c.Reset == nil && c.hasDocuments() {
		return nil, problem(ResetKind, "missing: the documents given are for another command")
	}
	return &Config{Reset: cmp.Or(c.Reset.DeepCopy(), &ResetConfiguration{})}, nil
}

// ForUpgrade returns a copy with Upgrade, an empty one if c has none, and with
// the documents that a live cluster can take: Cluster, Kubelet and KubeProxy.
func (c *Config) ForUpgrade() (*Config, error) {
	c = cmp.Or(c.DeepCopy(), &Config{})
	own := &Config{Upgrade: c.Upgrade, Cluster: c.Cluster, Kubelet: c.Kubelet, KubeProxy: c.KubeProxy}
	if !own.hasDocuments() && c.hasDocuments() {
		return nil, problem(UpgradeKind, "missing: the documents given are for another command")
	}
	fill(&own.Upgrade, &UpgradeConfiguration{})
	return own, nil
}

func (c *Config) hasDocuments() bool {
	return slices.ContainsFunc(c.slots(), func(s slot) bool { return !s.field.IsNil() })
}

// Overrides are settings given beside a file, such as a command's flags. A
// value replaces the file's, a list of names adds to it, and a zero field
// changes nothing.
type Overrides struct {
	// For init, join and reset.
	CRISocket             string
	DryRun                bool
	SkipPhases            []string
	IgnorePreflightErrors []string

	// For init and join. Token is init's first token, or the token that a
	// joining node discovers and bootstraps with.
	NodeName string
	Token    token.Token

	// For init, and for joining as a control plane.
	AdvertiseAddress netip.Addr
	CertificateKey   certshare.Key

	// For join. Pins replace the file's.
	ControlPlane   bool
	Endpoint       endpoint.Endpoint
	Pins           []pki.Pin
	UnsafeSkipPins bool
	DiscoveryFile  string

	// For reset.
	Force bool
}

// Override returns a copy with o applied to Init, or else to Join, or else to
// Reset. Call it before [Config.WithDefaults]. An override that cannot take
// effect there is an error that names it.
func (c *Config) Override(o Overrides) (*Config, error) {
	c, o = cmp.Or(c.DeepCopy(), &Config{}), clone(o)
	// Each document takes the overrides that it can use out of o.
	var subject string
	switch {
	case c.Init == nil && c.Join != nil:
		subject = c.Join.override(&o)
	case c.Init == nil && c.Reset != nil:
		subject = "reset"
		move(&c.Reset.CRISocket, &o.CRISocket)
		move(&c.Reset.Force, &o.Force)
		o.applyCommon(&c.Reset.DryRun, &c.Reset.SkipPhases, &c.Reset.IgnorePreflightErrors)
	default:
		subject = "init"
		c.completeInit()
		c.Init.override(&o)
	}
	var r report
	for _, name := range setFields(o) {
		r.add(field("Overrides").child(name), "cannot take effect on %s; leave it out", subject)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *InitConfiguration) override(o *Overrides) {
	o.applyCommon(&c.DryRun, &c.SkipPhases, &c.NodeRegistration.IgnorePreflightErrors)
	c.NodeRegistration.override(o)
	move(&c.LocalAPIEndpoint.AdvertiseAddress, &o.AdvertiseAddress)
	move(&c.CertificateKey, &o.CertificateKey)
	if !o.Token.IsZero() {
		if len(c.BootstrapTokens) == 0 {
			c.BootstrapTokens = make([]BootstrapToken, 1)
		}
		move(&c.BootstrapTokens[0].Token, &o.Token)
	}
}

// override returns the kind of join, for the error about what is left of o.
func (c *JoinConfiguration) override(o *Overrides) string {
	o.applyCommon(&c.DryRun, &c.SkipPhases, &c.NodeRegistration.IgnorePreflightErrors)
	c.NodeRegistration.override(o)
	subject := "a worker's join"
	if o.ControlPlane || c.ControlPlane != nil {
		subject, o.ControlPlane = "a control plane's join", false
		fill(&c.ControlPlane, &JoinControlPlane{})
		move(&c.ControlPlane.LocalAPIEndpoint.AdvertiseAddress, &o.AdvertiseAddress)
		move(&c.ControlPlane.CertificateKey, &o.CertificateKey)
	}
	d := &c.Discovery
	if d.BootstrapToken == nil && (d.File != nil || o.DiscoveryFile != "") {
		fill(&d.File, &FileDiscovery{})
		move(&d.File.KubeConfigPath, &o.DiscoveryFile)
		move(&d.TLSBootstrapToken, &o.Token)
		return subject + " by discovery file"
	}
	fill(&d.BootstrapToken, &BootstrapTokenDiscovery{})
	if !o.Token.IsZero() && !d.TLSBootstrapToken.IsZero() {
		d.TLSBootstrapToken = o.Token
	}
	move(&d.BootstrapToken.Token, &o.Token)
	move(&d.BootstrapToken.APIServerEndpoint, &o.Endpoint)
	move(&d.BootstrapToken.UnsafeSkipCAVerification, &o.UnsafeSkipPins)
	if len(o.Pins) > 0 {
		d.BootstrapToken.CACertHashes, o.Pins = o.Pins, nil
	}
	return subject + " by token"
}

func (n *NodeRegistrationOptions) override(o *Overrides) {
	move(&n.Name, &o.NodeName)
	move(&n.CRISocket, &o.CRISocket)
}

func (o *Overrides) applyCommon(dryRun *bool, skip, ignore *[]string) {
	move(dryRun, &o.DryRun)
	*skip, o.SkipPhases = append(*skip, o.SkipPhases...), nil
	*ignore, o.IgnorePreflightErrors = append(*ignore, o.IgnorePreflightErrors...), nil
}

func move[T comparable](to, from *T) {
	var zero T
	*to, *from = cmp.Or(*from, *to), zero
}

func setFields(o Overrides) (names []string) {
	for f, value := range reflect.ValueOf(o).Fields() {
		if !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0) {
			names = append(names, f.Name)
		}
	}
	return names
}
