package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/rotation"
)

func rotateCommand() *cobra.Command {
	return group("rotate", "Replace a CA or the service-account key of a running cluster",
		rotateRootCommand(rotation.ClusterCA, "the cluster's CA"),
		rotateRootCommand(rotation.EtcdCA, "etcd's CA"),
		rotateRootCommand(rotation.FrontProxyCA, "the front proxy's CA"),
		rotateRootCommand(rotation.ServiceAccount, "the service-account key"),
		rotateStatusCommand())
}

func rotateRootCommand(root rotation.Root, what string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(root),
		Short: "Do this node's part in replacing " + what,
		Long: "Do this node's part in replacing " + what + ". Run it on every node in turn, a control\n" +
			"plane first, until all exit 0. It exits 3 while it waits for other nodes, pods or Secrets.",
		Args: cobra.NoArgs,
	}
	var opts rotate.RootOptions
	var parsed parsedFlags
	parsed.add(cmd, &opts.CertificateKey, "certificate-key", "the rotation's key; a fresh one begins a rotation (default: the first run makes and prints one)")
	flags, dryRun := cmd.Flags(), dryRunFlag(cmd)
	flags.BoolVar(&opts.RestartPods, "restart-pods", false, "restart the workloads whose pods would otherwise be waited for")
	flags.BoolVar(&opts.AcceptTokenLoss, "accept-token-loss", false, "drop the old service-account key although Secrets hold its tokens")
	flags.BoolVar(&opts.Abandon, "abandon", false, "go back to the old one; possible until the last stage")
	flags.BoolVar(&opts.Again, "again", false, "begin another rotation after one has ended, and print its key")
	hold := flags.String("hold", "", "do this node's part of a stage, and do not end it: trust, sign, reissue or drop")
	cmd.MarkFlagsMutuallyExclusive("abandon", "again")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := parsed.parse(); err != nil {
			return err
		}
		opts.OnNewKey = func(key certshare.Key) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "\nKeep this secret, and until the end. It is stored nowhere. On every control plane, run:\n\n"+
				"  %s --certificate-key %s\n\n", cmd.CommandPath(), key.Reveal())
			return err
		}
		plan := rotate.Root(cluster.LocalHost(), root, opts)
		if *hold != "" {
			plan = plan.Skip(*hold + "/cluster")
		}
		if *dryRun {
			plan = plan.DryRun()
		}
		result, err := new(flowFlags).run(cmd, plan)
		if err == nil && !*dryRun && len(result.Changes.Changed()) == 0 && !opts.Abandon {
			fmt.Fprintln(cmd.OutOrStdout(), "\nNothing was left to do here. To begin another rotation, run this with --again on a control plane.")
		}
		return exitIfWaiting(cmd, result, err)
	}
	return cmd
}

func rotateStatusCommand() *cobra.Command {
	cmd := clientFlag(&cobra.Command{Use: "status", Short: "Show the latest rotation of each root, and the nodes that it waits for", Args: cobra.NoArgs})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		states, err := rotation.List(cmd.Context(), client)
		if err != nil {
			return err
		}
		census, err := rotation.TakeCensus(cmd.Context(), client)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if len(states) == 0 {
			fmt.Fprintln(out, rotation.State{})
		}
		for _, state := range states {
			fmt.Fprintf(out, "%s\n  old: %s\n  new: %s\n", state, state.Old, state.New)
			for _, obstacle := range state.Waiting(census) {
				fmt.Fprintln(out, "  waiting for", obstacle)
			}
		}
		return nil
	}
	return cmd
}
