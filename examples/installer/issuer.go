package main

import (
	"errors"
	"fmt"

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
	dryRun := set.Flags().Bool("dry-run", false, "print what would change, and change nothing")
	set.RunE = func(cmd *cobra.Command, args []string) error {
		plan, err := repair.SetIssuer(cluster.LocalHost(), args[0])
		if err != nil {
			return err
		}
		return runOrNamePending(cmd, plan, *dryRun)
	}
	return group("issuer", "Change the issuer of service-account tokens", set)
}

// runOrNamePending runs a plan, and exits 3 if it waits for other nodes.
func runOrNamePending(cmd *cobra.Command, plan cluster.Plan, dryRun bool) error {
	if dryRun {
		plan = plan.DryRun()
	}
	result, err := new(flowFlags).run(cmd, plan)
	pending, waits := errors.AsType[*repair.PendingNodesError](err)
	if !waits {
		return err
	}
	if result.DryRun != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "\nThis was a dry run, and nothing was changed. A real run would do this:\n\n%s\n", result.DryRun)
	}
	fmt.Fprintln(cmd.OutOrStdout(), pending)
	return exitCode(3)
}
