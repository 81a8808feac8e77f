package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/endpoint"
)

func endpointCommand() *cobra.Command {
	var (
		flow   flowFlags
		dryRun bool
	)
	set := &cobra.Command{
		Use:   "set HOST:PORT",
		Short: "Do this node's part in moving the cluster to another endpoint",
		Long: "Do this node's part in moving the cluster to another endpoint. Run it on every node in turn,\n" +
			"control planes first, until all exit 0. It exits 3 while it waits for other nodes.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := endpoint.Parse(args[0])
			if err != nil {
				return err
			}
			plan := repair.SetEndpoint(flow.host(), to)
			if dryRun {
				plan = plan.DryRun()
			}
			result, err := flow.run(cmd, plan)
			waiting, unfinished := errors.AsType[*repair.WaitingError](err)
			switch out := cmd.OutOrStdout(); {
			case unfinished && dryRun:
				fmt.Fprintf(out, "\nThis was a dry run, and nothing was changed. A real run would do this:\n\n%s\nIt would end %s.\n", result.DryRun, waiting)
				return nil
			case unfinished:
				fmt.Fprintf(out, "\nNot complete: %s.\nRun the same command there, and then here again.\n", waiting)
				return exitCode(3)
			case err == nil && !dryRun:
				fmt.Fprintf(out, "\nThe endpoint is %s on every node.\n", to)
			}
			return err
		},
	}
	set.Flags().BoolVar(&dryRun, "dry-run", false, "print what would change, and change nothing")
	return group("endpoint", "Change the control-plane endpoint", set)
}
