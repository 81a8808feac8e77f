package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
)

func joinCommand() *cobra.Command {
	var flags flowFlags
	var pins []string
	var evict, balance bool
	cmd := &cobra.Command{Use: "join [HOST:PORT]", Short: "Add this machine to a cluster", Args: cobra.MaximumNArgs(1)}
	flags.addNode(cmd)
	cmd.Flags().StringSliceVar(&pins, "discovery-token-ca-cert-hash", nil, "a pin of the cluster's CA: sha256:HEX")
	cmd.Flags().BoolVar(&flags.overrides.UnsafeSkipPins, "discovery-token-unsafe-skip-ca-verification", false, "join with no pin, trusting anyone who knows the token")
	cmd.Flags().StringVar(&flags.overrides.DiscoveryFile, "discovery-file", "", "a kubeconfig that describes the cluster, as a path or an https URL")
	cmd.Flags().BoolVar(&flags.overrides.ControlPlane, "control-plane", false, "join as a control plane")
	cmd.Flags().BoolVar(&balance, "balancer", false, `point the kubelet and kube-proxy at this node's balancer, from "balance install"`)
	cmd.Flags().BoolVar(&evict, "evict-stuck-learner", false, "remove another node's idle etcd learner without waiting for its join deadline")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		for _, arg := range args {
			if flags.overrides.Endpoint, err = endpoint.Parse(arg); err != nil {
				return err
			}
		}
		for _, text := range pins {
			pin, err := pki.ParsePin(text)
			if err != nil {
				return fmt.Errorf("--discovery-token-ca-cert-hash: %w", err)
			}
			flags.overrides.Pins = append(flags.overrides.Pins, pin)
		}
		cfg, err := flags.load(cmd, (*kubeadmconfig.Config).ForJoin)
		if err != nil {
			return err
		}
		var options []cluster.JoinOption
		if evict {
			options = append(options, cluster.EvictStuckLearner)
		}
		if balance {
			options = append(options, cluster.UseBalancer)
		}
		plan, err := cluster.Join(cfg, flags.host(), options...)
		if err != nil {
			return err
		}
		result, err := flags.run(cmd, plan)
		if err == nil && result.DryRun == nil {
			printNextSteps(cmd.OutOrStdout(), result, true)
		}
		return err
	}
	return cmd
}
