package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func upgradeCommand() *cobra.Command {
	return group("upgrade", "Move the cluster to another version or configuration", upgradePlanCommand(), upgradeApplyCommand(), upgradeNodeCommand())
}

// upgradeFlags lays flags over the file's UpgradeConfiguration. One that is not given changes nothing.
type upgradeFlags struct {
	*pflag.FlagSet
	file   string
	cfg    kubeadmconfig.UpgradeConfiguration
	layers []func()
}

func newUpgradeFlags(cmd *cobra.Command) *upgradeFlags {
	f := &upgradeFlags{FlagSet: cmd.Flags()}
	f.StringVar(&f.file, "config", "", "a kubeadm configuration file")
	return f
}

func (f *upgradeFlags) given(name string, lay func()) {
	f.layers = append(f.layers, func() {
		if f.Changed(name) {
			lay()
		}
	})
}

func (f *upgradeFlags) toggle(into **bool, name, short string, byDefault bool, usage string) {
	value := f.BoolP(name, short, byDefault, usage)
	f.given(name, func() { *into = value })
}

func (f *upgradeFlags) names(into *[]string, name, usage string) {
	value := f.StringSlice(name, nil, usage)
	f.given(name, func() { *into = append(*into, *value...) })
}

func (f *upgradeFlags) common(etcd **bool, ignored *[]string, patches **kubeadmconfig.Patches) {
	f.toggle(etcd, "etcd-upgrade", "", true, "upgrade this node's etcd")
	f.names(ignored, "ignore-preflight-errors", `checks whose failures become warnings, or "all"`)
	dir := f.String("patches", "", "a folder of patches (default: those of the last upgrade)")
	f.given("patches", func() { *patches = &kubeadmconfig.Patches{Directory: *dir} })
}

func (f *upgradeFlags) choosing(experimental, candidates, printConfig **bool) {
	f.toggle(experimental, "allow-experimental-upgrades", "", false, "allow an alpha, a beta or a release candidate")
	f.toggle(candidates, "allow-release-candidate-upgrades", "", false, "allow a release candidate")
	f.toggle(printConfig, "print-config", "", false, "print the ClusterConfiguration to apply")
}

func (f *upgradeFlags) changing(dryRun, renewal **bool, skipped *[]string) {
	f.toggle(dryRun, "dry-run", "", false, "print what would change, and change nothing")
	f.toggle(renewal, "certificate-renewal", "", true, "renew the certificates of the components that are replaced")
	f.names(skipped, "skip-phases", "phases to leave out")
}

func (f *upgradeFlags) load(cmd *cobra.Command, args []string, version *string) (*kubeadmconfig.Config, error) {
	cfg, err := readConfig(cmd, f.file)
	if err != nil {
		return nil, err
	}
	if cfg, err = cfg.ForUpgrade(); err != nil {
		return nil, err
	}
	f.cfg, cfg.Upgrade = *cfg.Upgrade, &f.cfg
	for _, lay := range f.layers {
		lay()
	}
	if len(args) > 0 {
		*version = args[0]
	}
	return cfg, nil
}

func upgradePlanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plan [VERSION]", Short: "Show what an upgrade would do; exit 1 if it would be refused", Args: cobra.MaximumNArgs(1)}
	f := newUpgradeFlags(cmd)
	plan := &f.cfg.Plan
	f.common(&plan.EtcdUpgrade, &plan.IgnorePreflightErrors, &f.cfg.Apply.Patches)
	f.choosing(&plan.AllowExperimentalUpgrades, &plan.AllowRCUpgrades, &plan.PrintConfig)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.load(cmd, args, &plan.KubernetesVersion)
		if err != nil {
			return err
		}
		report, err := upgrade.Preview(cmd.Context(), cfg, cluster.LocalHost())
		if err != nil {
			return err
		}
		if fmt.Fprintln(cmd.OutOrStdout(), report); len(report.Problems) > 0 {
			return exitCode(1)
		}
		return nil
	}
	return cmd
}

func upgradeApplyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "apply [VERSION]", Short: "Upgrade the first control plane, or apply a changed configuration", Args: cobra.MaximumNArgs(1)}
	f := newUpgradeFlags(cmd)
	apply := &f.cfg.Apply
	f.common(&apply.EtcdUpgrade, &apply.IgnorePreflightErrors, &apply.Patches)
	f.choosing(&apply.AllowExperimentalUpgrades, &apply.AllowRCUpgrades, &apply.PrintConfig)
	f.changing(&apply.DryRun, &apply.CertificateRenewal, &apply.SkipPhases)
	f.toggle(&apply.ForceUpgrade, "force", "f", false, "do not ask first, and allow pre-releases and kubelets out of skew")
	yes := f.BoolP("yes", "y", false, "do not ask first")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.load(cmd, args, &apply.KubernetesVersion)
		if err != nil {
			return err
		}
		plan, err := upgrade.Apply(cfg, cluster.LocalHost())
		if err != nil {
			return err
		}
		on := func(setting *bool) bool { return setting != nil && *setting }
		if !*yes && !on(apply.ForceUpgrade) && !on(apply.DryRun) && !confirm(cmd, "This restarts the components of this control plane that change.") {
			return errors.New("nothing was upgraded; answer y, or pass --yes")
		}
		return runUpgrade(cmd, plan, `Run "upgrade node" on each other control plane, one at a time, and then on the workers.`)
	}
	return cmd
}

func upgradeNodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Bring this node to what apply has stored in the cluster", Args: cobra.NoArgs}
	f := newUpgradeFlags(cmd)
	node := &f.cfg.Node
	f.common(&node.EtcdUpgrade, &node.IgnorePreflightErrors, &node.Patches)
	f.changing(&node.DryRun, &node.CertificateRenewal, &node.SkipPhases)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := f.load(cmd, nil, nil)
		if err != nil {
			return err
		}
		plan, err := upgrade.Node(cfg, cluster.LocalHost())
		if err != nil {
			return err
		}
		return runUpgrade(cmd, plan)
	}
	return cmd
}

func runUpgrade(cmd *cobra.Command, plan cluster.Plan, next ...any) error {
	result, err := new(flowFlags).run(cmd, plan)
	if err == nil && result.DryRun == nil {
		fmt.Fprintln(cmd.OutOrStdout(), append([]any{"\nThis node is done."}, next...)...)
	}
	return exitIfWaiting(cmd, result, err)
}
