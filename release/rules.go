package release

const (
	oldestMinor = 31
	newestMinor = 37
)

// from reports whether v is 1.minor.patch or later. A pre-release has the
// rules of the release that it leads to.
func (v Version) from(minor, patch int) bool {
	return v.Minor() > minor || v.Minor() == minor && v.Patch() >= patch
}

// First returns the oldest known minor, as its .0 release, for which a predicate
// holds, or the zero value if there is none.
func First(holds func(Version) bool) Version {
	for v := Oldest(); v.minor <= newestMinor; v.minor++ {
		if holds(v) {
			return v
		}
	}
	return Version{}
}

// KubeletClientHasOwnBinding reports whether the API server's certificate for
// kubelets has no group and gets its rights from a ClusterRoleBinding of its
// own: from 1.33.12, 1.34.8, 1.35.5, 1.36.1 and 1.37.
func (v Version) KubeletClientHasOwnBinding() bool {
	first, backported := map[int]int{33: 12, 34: 8, 35: 5, 36: 1}[v.Minor()]
	return v.from(37, 0) || backported && v.Patch() >= first
}

// KubeletLocalMode reports whether a control plane's kubelet talks, by
// default, to the API server on its own node: from 1.33.
func (v Version) KubeletLocalMode() bool { return v.from(33, 0) }

// RunsResourceControllers reports whether the controllers of ResourceClaims,
// ServiceCIDRs and VolumeAttributesClasses all run by default: from 1.34.
func (v Version) RunsResourceControllers() bool { return v.from(34, 0) }

// NodeLocalCRISocket reports whether a node keeps its runtime's socket in
// instance-config.yaml, not in a flag and an annotation: from 1.34.
func (v Version) NodeLocalCRISocket() bool { return v.from(34, 0) }

// KubeletTakesPauseImage reports whether the kubelet has the flag
// --pod-infra-container-image: through 1.34.
func (v Version) KubeletTakesPauseImage() bool { return !v.from(35, 0) }

// KubeletRefusesCgroupV1 reports whether the kubelet needs failCgroupV1: false
// to start on a host with cgroup v1: from 1.35.
func (v Version) KubeletRefusesCgroupV1() bool { return v.from(35, 0) }

// KubeProxyModeExplicit reports whether kube-proxy's default mode is written
// out as "iptables": from 1.37.
func (v Version) KubeProxyModeExplicit() bool { return v.from(37, 0) }

// SchedulerHasLivez reports whether the scheduler is probed at /livez and
// /readyz, not at /healthz: from 1.32.
func (v Version) SchedulerHasLivez() bool { return v.from(32, 0) }

// NamedProbePort reports whether static pods declare the port that their
// probes use, and refer to it by name: from 1.34.
func (v Version) NamedProbePort() bool { return v.from(34, 0) }

// MountsFlexVolumes reports whether the controller manager is given the host's
// FlexVolume plugins: through 1.35.
func (v Version) MountsFlexVolumes() bool { return !v.from(36, 0) }

// CoreDNSCachesClusterNames reports whether the default Corefile caches answers
// about the cluster's own names: through 1.31.
func (v Version) CoreDNSCachesClusterNames() bool { return !v.from(32, 0) }

// KubeletHasCrashLoopBackOff reports whether the kubelet's configuration has
// the field crashLoopBackOff: from 1.32.
func (v Version) KubeletHasCrashLoopBackOff() bool { return v.from(32, 0) }

// MultiCIDRServiceAllocator reports whether the API server's feature gate of
// that name is on by default: from 1.33.
func (v Version) MultiCIDRServiceAllocator() bool { return v.from(33, 0) }

// DisableAllocatorDualWrite reports whether the API server's feature gate of
// that name is on by default: from 1.34.
func (v Version) DisableAllocatorDualWrite() bool { return v.from(34, 0) }

// KubeadmTakesECDSAP384 reports whether kubeadm knows the encryptionAlgorithm
// ECDSA-P384: from 1.34.
func (v Version) KubeadmTakesECDSAP384() bool { return v.from(34, 0) }

// KubeadmTakesEtcdHTTPEndpoints reports whether kubeadm knows the field
// etcd.external.httpEndpoints: from 1.35.
func (v Version) KubeadmTakesEtcdHTTPEndpoints() bool { return v.from(35, 0) }

// EtcdTakesExperimentalFlags reports whether the etcd with the given image tag
// is older than 3.6, which renamed those flags. A tag that is no version, such
// as "latest" or "", is taken to be [Version.EtcdTag].
func (v Version) EtcdTakesExperimentalFlags(tag string) bool {
	if etcd := ParseEtcd(tag); !etcd.IsZero() {
		return etcd.Minor < 6
	}
	return v.EtcdTakesExperimentalFlags(v.EtcdTag())
}
