package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/endpoint"
)

func endpointCommand() *cobra.Command {
	set := &cobra.Command{
		Use:   "set HOST:PORT",
		Short: "Do this node's part in moving the cluster to another endpoint",
		Long: "Do this node's part in moving the cluster to another endpoint. Run it on every node in turn,\n" +
			"control planes first, until all exit 0. It exits 3 while it waits for other nodes.",
		Args: cobra.ExactArgs(1),
	}
	dryRun := dryRunFlag(set)
	set.RunE = func(cmd *cobra.Command, args []string) error {
		to, err := endpoint.Parse(args[0])
		if err != nil {
			return err
		}
		if err = runRepair(cmd, repair.SetEndpoint(cluster.LocalHost(), to), *dryRun); err == nil && !*dryRun {
			fmt.Fprintf(cmd.OutOrStdout(), "\nThe endpoint is %s on every node.\n", to)
		}
		return err
	}
	return group("endpoint", "Change the control-plane endpoint", set)
}
