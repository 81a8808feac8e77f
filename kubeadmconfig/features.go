package kubeadmconfig

import (
	"maps"
	"slices"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
)

// The names of kubeadm's feature gates.
const (
	localModeGate   = "ControlPlaneKubeletLocalMode"
	learnerGate     = "EtcdLearnerMode"
	localSocketGate = "NodeLocalCRISocket"
	ecdsaGate       = "PublicKeysECDSA"
	rootlessGate    = "RootlessControlPlane"
	waitForAllGate  = "WaitForAllControlPlaneComponents"
)

// gate holds the minors in which a feature gate was added, locked on and
// removed. Zero is "before the oldest" for the first, and "not yet" for the others.
type gate struct{ added, locked, removed int }

var gates = map[string]gate{
	localModeGate:   {locked: 35, removed: 36},
	learnerGate:     {locked: 32, removed: 33},
	localSocketGate: {added: 32, locked: 36, removed: 37},
	ecdsaGate:       {removed: 37},
	rootlessGate:    {},
	waitForAllGate:  {locked: 34, removed: 35},
}

// Features is what kubeadm's feature gates come to in a cluster's version.
type Features struct {
	// ControlPlaneKubeletLocalMode points a control plane's kubelet at the API
	// server on its own node.
	ControlPlaneKubeletLocalMode bool
	// NodeLocalCRISocket keeps the runtime's socket in a file on the node.
	NodeLocalCRISocket bool
	// WaitForAllControlPlaneComponents also waits for the controller manager and
	// the scheduler. It is true in every version unless the gate turns it off.
	WaitForAllControlPlaneComponents bool
}

// Features returns the feature gates, with the defaults of the version.
func (c *Config) Features() (Features, error) {
	version, err := c.Version()
	enabled := func(name string, byDefault bool) bool {
		on, set := c.cluster().FeatureGates[name]
		return on || !set && byDefault
	}
	return Features{
		ControlPlaneKubeletLocalMode:     enabled(localModeGate, version.KubeletLocalMode()),
		NodeLocalCRISocket:               enabled(localSocketGate, version.NodeLocalCRISocket()),
		WaitForAllControlPlaneComponents: enabled(waitForAllGate, true),
	}, err
}

// KeyType returns the type of new keys. As in kubeadm, the PublicKeysECDSA gate
// decides where it is set.
func (c *Config) KeyType() pki.KeyType {
	cluster := c.cluster()
	switch ecdsa, set := cluster.FeatureGates[ecdsaGate]; {
	case ecdsa:
		return pki.ECDSAP256
	case set:
		return pki.RSA2048
	}
	return cluster.EncryptionAlgorithm
}

// featureGates checks the gates. version is zero if their lifetimes do not matter.
func (v validator) featureGates(at field, given map[string]bool, version release.Version) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		g, known := gates[name]
		reached := func(minor int) bool { return !version.IsZero() && minor != 0 && version.Minor() >= minor }
		switch at, on := at.child(name), given[name]; {
		case name == rootlessGate && on:
			v.add(at, "not supported: the control plane runs as root; remove it, or set a securityContext with patches")
		case v.cfg.joining():
			// The cluster runs with the other gates already, whichever they are.
		case !known && version.Warning() != "":
			// A release newer than any known may have gates of its own.
		case !known:
			v.add(at, "not a feature gate of kubeadm (a component's gates go in its extraArgs)%s", suggest(name, maps.Keys(gates)))
		case name == learnerGate && !on:
			v.add(at, "cannot be turned off: members join as learners, so that a failed join cannot cost the quorum")
		case reached(g.removed):
			v.add(at, "was removed in Kubernetes 1.%d; leave it out", g.removed)
		case reached(g.locked) && !on:
			v.add(at, "cannot be turned off from Kubernetes 1.%d; leave it out", g.locked)
		default:
			v.since(at, version, g.added)
		}
	}
}
