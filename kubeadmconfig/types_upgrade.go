package kubeadmconfig

import corev1 "k8s.io/api/core/v1"

// UpgradeConfiguration holds a section for each of kubeadm's upgrade commands.
type UpgradeConfiguration struct {
	Apply    UpgradeApplyConfiguration `json:"apply,omitzero"`
	Diff     UpgradeDiffConfiguration  `json:"diff,omitzero"`
	Node     UpgradeNodeConfiguration  `json:"node,omitzero"`
	Plan     UpgradePlanConfiguration  `json:"plan,omitzero"`
	Timeouts Timeouts                  `json:"timeouts,omitzero"`
}

// UpgradeApplyConfiguration is for upgrading the first control plane.
type UpgradeApplyConfiguration struct {
	KubernetesVersion         string            `json:"kubernetesVersion,omitempty"`
	AllowExperimentalUpgrades *bool             `json:"allowExperimentalUpgrades,omitempty"`
	AllowRCUpgrades           *bool             `json:"allowRCUpgrades,omitempty"`
	CertificateRenewal        *bool             `json:"certificateRenewal,omitempty"`
	DryRun                    *bool             `json:"dryRun,omitempty"`
	EtcdUpgrade               *bool             `json:"etcdUpgrade,omitempty"`
	ForceUpgrade              *bool             `json:"forceUpgrade,omitempty"`
	IgnorePreflightErrors     []string          `json:"ignorePreflightErrors,omitempty"`
	Patches                   *Patches          `json:"patches,omitempty"`
	PrintConfig               *bool             `json:"printConfig,omitempty"`
	SkipPhases                []string          `json:"skipPhases,omitempty"`
	ImagePullPolicy           corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial           *bool             `json:"imagePullSerial,omitempty"`
}

// UpgradeDiffConfiguration is for showing how the static pods would change.
type UpgradeDiffConfiguration struct {
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	DiffContextLines  int    `json:"contextLines,omitempty"`
}

// UpgradeNodeConfiguration is for upgrading each further node.
type UpgradeNodeConfiguration struct {
	CertificateRenewal    *bool             `json:"certificateRenewal,omitempty"`
	DryRun                *bool             `json:"dryRun,omitempty"`
	EtcdUpgrade           *bool             `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors []string          `json:"ignorePreflightErrors,omitempty"`
	SkipPhases            []string          `json:"skipPhases,omitempty"`
	Patches               *Patches          `json:"patches,omitempty"`
	ImagePullPolicy       corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial       *bool             `json:"imagePullSerial,omitempty"`
}

// UpgradePlanConfiguration is for showing what an upgrade would do.
type UpgradePlanConfiguration struct {
	KubernetesVersion         string `json:"kubernetesVersion,omitempty"`
	AllowExperimentalUpgrades *bool  `json:"allowExperimentalUpgrades,omitempty"`
	AllowRCUpgrades           *bool  `json:"allowRCUpgrades,omitempty"`
	DryRun                    *bool  `json:"dryRun,omitempty"`
	// EtcdUpgrade is known to kubeadm from 1.33.
	EtcdUpgrade           *bool    `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors []string `json:"ignorePreflightErrors,omitempty"`
	PrintConfig           *bool    `json:"printConfig,omitempty"`
}
