package main

import (
	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
)

func issuerCommand() *cobra.Command {
	set := &cobra.Command{
		Use:   "set URL",
		Short: "Do this control plane's part in changing the issuer; exit 3 while others have theirs to do",
		Args:  cobra.ExactArgs(1),
	}
	dryRun := dryRunFlag(set)
	set.RunE = func(cmd *cobra.Command, args []string) error {
		return runRepair(cmd, repair.SetIssuer(cluster.LocalHost(), args[0]), *dryRun)
	}
	return group("issuer", "Change the issuer of service-account tokens", set)
}
