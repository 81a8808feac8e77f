package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/store"
)

func approveServingCommand() *cobra.Command {
	cmd := clientFlag(&cobra.Command{
		Use:   "approve-serving",
		Short: "Approve the kubelets' serving certificates that you vouch for; exit 3 if any stay pending",
		Args:  cobra.NoArgs,
	})
	var policy serving.Policy
	flags := cmd.Flags()
	inventory := flags.String("inventory", "", `a file of lines such as "node1: [192.0.2.1, node1.example.com]"`)
	ranges := flags.StringSlice("allowed-ranges", nil, "CIDRs that hold the addresses of nodes outside the inventory")
	flags.StringVar(&policy.NamePattern, "name-pattern", "", "a regular expression for the names of those nodes")
	dryRun := flags.Bool("dry-run", false, "print what would be approved, and approve nothing")
	watch := flags.Bool("watch", false, "keep approving, on any machine, until stopped")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "watch")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		for _, cidr := range *ranges {
			prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr))
			if err != nil {
				return fmt.Errorf("--allowed-ranges: %w", err)
			}
			policy.Ranges = append(policy.Ranges, prefix)
		}
		if *inventory != "" {
			if policy.Inventory, err = parseFile(cmd, *inventory, serving.ParseInventory); err != nil {
				return err
			}
		}
		if *watch {
			return watchServing(cmd, policy)
		}
		if flags.Changed("kubeconfig") {
			return errors.New("--kubeconfig needs --watch: a single run uses this control plane's credentials")
		}
		return runRepair(cmd, repair.ApproveServing(cluster.LocalHost(), policy), *dryRun)
	}
	return cmd
}

func watchServing(cmd *cobra.Command, policy serving.Policy) error {
	policy, err := policy.Reserving(cmd.Context(), store.Dir(pki.DefaultDir))
	if err != nil {
		return err
	}
	client, err := connect(cmd)
	if err != nil {
		return err
	}
	err = serving.Run(cmd.Context(), client, policy, func(d serving.Decision) { fmt.Fprintln(cmd.OutOrStdout(), "[approve]", d) })
	if cmd.Context().Err() != nil {
		return nil
	}
	return err
}
