package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func TestOnlyTheUpgradeFlagsThatAreGivenWinOverTheFile(t *testing.T) {
	file := write(t, "upgrade.yaml", `{apiVersion: kubeadm.k8s.io/v1beta4, kind: UpgradeConfiguration,
  apply: {kubernetesVersion: v1.33.4, dryRun: true, etcdUpgrade: false, certificateRenewal: true, skipPhases: [addon]}}`)
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	f := newUpgradeFlags(cmd)
	apply := &f.cfg.Apply
	f.common(&apply.EtcdUpgrade, &apply.IgnorePreflightErrors, &apply.Patches)
	f.changing(&apply.DryRun, &apply.CertificateRenewal, &apply.SkipPhases)
	require.NoError(t, f.Parse([]string{"--config", file, "--certificate-renewal=false", "--skip-phases=preflight", "--patches=p", "v1.34.3"}))

	cfg, err := f.load(cmd, f.Args(), &apply.KubernetesVersion)
	require.NoError(t, err)
	assert.Equal(t, kubeadmconfig.UpgradeApplyConfiguration{
		KubernetesVersion: "v1.34.3", DryRun: new(true), EtcdUpgrade: new(false), CertificateRenewal: new(false),
		SkipPhases: []string{"addon", "preflight"}, Patches: &kubeadmconfig.Patches{Directory: "p"},
	}, cfg.Upgrade.Apply)
}
