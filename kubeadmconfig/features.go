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

// AtVersion returns a copy for another Kubernetes version, and names the feature
// gates that it has left out because that version no longer has them. A gate is
// left out only if that changes nothing; Validate names any other.
func (c *ClusterConfiguration) AtVersion(version release.Version) (_ *ClusterConfiguration, dropped []string) {
	c = c.DeepCopy()
	c.KubernetesVersion = version.String()
	for _, name := range slices.Sorted(maps.Keys(c.FeatureGates)) {
		if version.KubeadmGates()[name] != release.GateRemoved || !c.FeatureGates[name] && name != ecdsaGate {
			continue
		}
		c.EncryptionAlgorithm = (&Config{Cluster: c}).KeyType()
		delete(c.FeatureGates, name)
		dropped = append(dropped, name)
	}
	return c, dropped
}

// featureGates checks the gates. version is zero if their lifetimes do not matter.
func (v validator) featureGates(at field, given map[string]bool, version release.Version) {
	gates := version.KubeadmGates()
	for _, name := range slices.Sorted(maps.Keys(given)) {
		stage, known := gates[name]
		reached := func(stage release.Gate) func(release.Version) bool {
			return func(v release.Version) bool { return v.KubeadmGates()[name] >= stage }
		}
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
		case version.IsZero():
		case stage == release.GateRemoved:
			v.add(at, "was removed in Kubernetes 1.%d; leave it out", release.First(reached(stage)).Minor())
		case stage == release.GateLocked && !on:
			v.add(at, "cannot be turned off from Kubernetes 1.%d; leave it out", release.First(reached(stage)).Minor())
		default:
			v.since(at, version, reached(release.GateOpen))
		}
	}
}
