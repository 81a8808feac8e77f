package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
)

// exitWaiting says that other nodes have their part to do.
const exitWaiting exitCode = 3

func dryRunFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "print what would change, and change nothing")
}

func runRepair(cmd *cobra.Command, plan cluster.Plan, dryRun bool) error {
	if dryRun {
		plan = plan.DryRun()
	}
	result, err := new(flowFlags).run(cmd, plan)
	return exitIfWaiting(cmd, result, err)
}

// exitIfWaiting names the nodes that a run waits for, and exits 3. A dry run
// only says that it would.
func exitIfWaiting(cmd *cobra.Command, result *cluster.Result, err error) error {
	waiting, waits := errors.AsType[*cluster.WaitingError](err)
	switch {
	case !waits:
		return err
	case result.DryRun != nil:
		printDryRun(cmd, result)
		fmt.Fprintln(cmd.OutOrStdout(), "It would end", waiting)
		return nil
	}
	fmt.Fprintf(cmd.OutOrStdout(), "\nNot complete: %s\nSee to them, and then run this again.\n", waiting)
	return exitWaiting
}
