package release

// Gate is where a feature gate of kubeadm stands in a release. The stages are
// in the order of a gate's life.
type Gate int

// The stages.
const (
	// GateNotYet is a gate that a later release adds.
	GateNotYet Gate = iota
	// GateOpen can be turned on and off.
	GateOpen
	// GateLocked is on for good.
	GateLocked
	// GateRemoved may no longer be named.
	GateRemoved
)

// KubeadmGates returns the stage of each feature gate that kubeadm has in any
// known release, by name.
func (v Version) KubeadmGates() map[string]Gate {
	const never = 0
	stage := func(added, locked, removed int) Gate {
		switch {
		case removed != never && v.from(removed, 0):
			return GateRemoved
		case locked != never && v.from(locked, 0):
			return GateLocked
		case added == oldestMinor || v.from(added, 0):
			return GateOpen
		}
		return GateNotYet
	}
	return map[string]Gate{
		"ControlPlaneKubeletLocalMode":     stage(oldestMinor, 35, 36),
		"EtcdLearnerMode":                  stage(oldestMinor, 32, 33),
		"NodeLocalCRISocket":               stage(32, 36, 37),
		"PublicKeysECDSA":                  stage(oldestMinor, never, 37),
		"RootlessControlPlane":             stage(oldestMinor, never, never),
		"WaitForAllControlPlaneComponents": stage(oldestMinor, 34, 35),
	}
}
