package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/preflight"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Name what is wrong with this node and its cluster, and exit 1 if anything is",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, err := diagnose.Examine(cmd.Context(), diagnose.Node{Machine: preflight.Local()})
			if err != nil {
				return err
			}
			if len(findings) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing is wrong.")
				return nil
			}
			fmt.Fprintln(cmd.OutOrStdout(), findings.Err())
			return exitCode(1)
		},
	}
}
