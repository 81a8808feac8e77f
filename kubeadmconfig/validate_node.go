package kubeadmconfig

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

func (v validator) init(at field, c *InitConfiguration) {
	ids := map[string]int{}
	for i, t := range c.BootstrapTokens {
		at := at.child("bootstrapTokens").index(i)
		if first, doubled := ids[t.Token.ID()]; doubled && !t.Token.IsZero() {
			v.add(at.child("token"), "has the id of bootstrapTokens[%d]; each token needs its own", first)
		}
		ids[t.Token.ID()] = i
		v.bootstrapToken(at, t)
	}
	v.registration(at.child("nodeRegistration"), c.NodeRegistration)
	v.advertiseAddress(at+".localAPIEndpoint.advertiseAddress", c.LocalAPIEndpoint.AdvertiseAddress)
	v.timeouts(at.child("timeouts"), c.Timeouts)
}

func (v validator) bootstrapToken(at field, t BootstrapToken) {
	switch {
	case t.TTL != nil && !t.Expires.IsZero():
		v.add(at.child("expires"), "cannot be combined with ttl; keep one")
	case t.TTL != nil && *t.TTL < 0:
		v.add(at.child("ttl"), "cannot be negative; 0s is a token that never expires")
	}
	for i, usage := range t.Usages {
		v.addError(at.child("usages").index(i), token.Options{Usages: []token.Usage{token.Usage(usage)}, Groups: []string{}}.Validate())
	}
	for i, group := range t.Groups {
		v.addError(at.child("groups").index(i), token.Options{Groups: []string{group}}.Validate())
	}
	if len(t.Groups) > 0 && len(t.Usages) > 0 && !slices.Contains(t.Usages, string(token.Authentication)) {
		v.add(at.child("groups"), "have no effect unless usages include %s", token.Authentication)
	}
}

func (v validator) registration(at field, n NodeRegistrationOptions) {
	name := cleanName(n.Name)
	v.require(at.child("name"), name != "", "set it, or pass the host name to WithDefaults")
	if name != "" {
		v.syntax(at.child("name"), name, validation.IsDNS1123Subdomain)
	}
	if override := cleanName(lastValue(n.KubeletExtraArgs, "hostname-override")); name != "" && override != "" && override != name {
		v.add(at.child("kubeletExtraArgs"), "hostname-override is %.100q, but the node's certificate is for %.100q; set the name alone", override, name)
	}
	v.socket(at.child("criSocket"), n.CRISocket)
	v.kubeletArgs(at.child("kubeletExtraArgs"), n.KubeletExtraArgs)
	v.pullPolicy(at, n.ImagePullPolicy)
	seen := map[[2]string]bool{}
	for i, taint := range n.Taints {
		at, identity := at.child("taints").index(i), [2]string{taint.Key, string(taint.Effect)}
		v.syntax(at.child("key"), taint.Key, validation.IsQualifiedName)
		v.syntax(at.child("value"), taint.Value, validation.IsValidLabelValue)
		v.require(at.child("effect"), taint.Effect != "", "give NoSchedule, PreferNoSchedule or NoExecute")
		oneOf(v, at.child("effect"), taint.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
		if seen[identity] {
			v.add(at, "repeats the key and effect of an earlier taint")
		}
		seen[identity] = true
	}
}

func (v validator) advertiseAddress(at field, addr netip.Addr) {
	switch addr = addr.Unmap(); {
	case !addr.IsValid() || addr.IsUnspecified():
		v.require(at, false, "set it, or pass the node's address to WithDefaults")
	case !addr.IsGlobalUnicast() && !addr.IsLoopback() || addr.Zone() != "":
		v.add(at, "%s is link-local or multicast; give an address that other nodes reach", addr)
	case v.complete && v.cfg.Cluster != nil:
		// The API server exits if the two families differ, unless told to leave its Service alone.
		args, services := v.cfg.Cluster.APIServer.ExtraArgs, v.cfg.Cluster.network().Services.Primary()
		exempt := lastValue(args, "endpoint-reconciler-type") == "none" ||
			lastValue(args, "advertise-address") != "" || lastValue(args, "service-cluster-ip-range") != ""
		if !exempt && addr.Is4() != services.Addr().Is4() {
			v.add(at, "%s is not in the IP family of the first networking.serviceSubnet, %s; change one of them", addr, services)
		}
	}
}

func (v validator) join(at field, c *JoinConfiguration) {
	v.registration(at.child("nodeRegistration"), c.NodeRegistration)
	v.absolutePath(at.child("caCertPath"), c.CACertPath)
	if c.CACertPath != "" && !strings.HasSuffix(c.CACertPath, ".crt") {
		v.add(at.child("caCertPath"), "%.200q must end in .crt", c.CACertPath)
	}
	v.discovery(at.child("discovery"), c.Discovery)
	if c.ControlPlane != nil {
		v.advertiseAddress(at+".controlPlane.localAPIEndpoint.advertiseAddress", c.ControlPlane.LocalAPIEndpoint.AdvertiseAddress)
		if cluster := v.cfg.Cluster; cluster != nil {
			v.require(ClusterKind+".controlPlaneEndpoint", !cluster.ControlPlaneEndpoint.IsZero(), "a further control plane needs an address that all of them share")
		}
	}
	v.timeouts(at.child("timeouts"), c.Timeouts)
}

func (v validator) discovery(at field, d Discovery) {
	v.require(at, d.BootstrapToken != nil || d.File != nil, "give bootstrapToken or file")
	if d.BootstrapToken != nil && d.File != nil {
		v.add(at, "has both bootstrapToken and file; keep one")
	}
	if t := d.BootstrapToken; t != nil {
		at := at.child("bootstrapToken")
		v.require(at.child("token"), !t.Token.IsZero(), "create one on a control plane")
		v.require(at.child("apiServerEndpoint"), !t.APIServerEndpoint.IsZero(), "give the cluster's host and port")
		v.require(at.child("caCertHashes"), len(t.CACertHashes) > 0 || t.UnsafeSkipCAVerification,
			"give the pin of the cluster's CA, or accept any cluster that knows the token with unsafeSkipCAVerification")
		if i := slices.Index(t.CACertHashes, pki.Pin{}); i >= 0 {
			v.add(at.child("caCertHashes").index(i), "the pin is empty")
		}
	}
	if d.File != nil {
		at, source := at+".file.kubeConfigPath", d.File.KubeConfigPath
		v.require(at, source != "", "give a path or an https URL")
		// The URL is not quoted: it may hold a password.
		if u, err := url.Parse(source); strings.Contains(source, "://") && !strings.HasPrefix(source, "file://") && (err != nil || u.Scheme != "https" || u.Host == "") {
			v.add(at, "must be a path or an https URL")
		}
	}
}
