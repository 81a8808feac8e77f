package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
)

// serviceCommand returns a verb that has systemd run this very program with the given arguments.
func serviceCommand(use, short string, build func(command ...string) (cluster.Service, error), args func() []string) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	dryRun := dryRunFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		program, err := os.Executable()
		if err != nil {
			return err
		}
		service, err := build(append([]string{program}, args()...)...)
		if err != nil {
			return err
		}
		return runRepair(cmd, cluster.InstallServices(cluster.LocalHost(), service), *dryRun)
	}
	return cmd
}
