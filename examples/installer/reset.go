package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func resetCommand() *cobra.Command {
	var flags flowFlags
	var discard bool
	cmd := &cobra.Command{Use: "reset", Short: "Take this node apart", Args: cobra.NoArgs}
	flags.add(cmd)
	cmd.Flags().BoolVarP(&flags.overrides.Force, "force", "f", false, "do not ask first")
	cmd.Flags().BoolVar(&discard, "discard-etcd-data", false, "delete etcd's data even if this node cannot leave its cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.load(cmd, (*kubeadmconfig.Config).ForReset)
		if err != nil {
			return err
		}
		var options []cluster.ResetOption
		if discard {
			options = append(options, cluster.DiscardEtcdData)
		}
		plan, err := cluster.Reset(cfg, flags.host(), options...)
		if err != nil {
			return err
		}
		if !cfg.Reset.Force && !cfg.DryRun() && !confirm(cmd, "This deletes the node's pods, certificates and etcd data.") {
			return errors.New("nothing was reset; answer y, or pass --force")
		}
		_, err = flags.run(cmd, plan)
		return err
	}
	return cmd
}

func confirm(cmd *cobra.Command, what string) bool {
	fmt.Fprintf(cmd.OutOrStdout(), "%s Go on? [y/N] ", what)
	var answer string
	_, _ = fmt.Fscanln(cmd.InOrStdin(), &answer) // no answer means no
	return strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes")
}
