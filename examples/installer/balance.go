package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/store"
)

func balanceCommand() *cobra.Command {
	opts := balancer.Options{Node: store.Dir("/")}
	var servers []string
	cmd := &cobra.Command{Use: "balance", Short: "Run this node's API balancer until it is stopped", Args: cobra.NoArgs}
	cmd.PersistentFlags().Uint16Var(&opts.Port, "port", balancer.DefaultPort, "the balancer's loopback port")
	cmd.Flags().StringSliceVar(&servers, "server", nil, "an API server to use besides those that are learnt: HOST:PORT")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, text := range servers {
			server, err := endpoint.Parse(text)
			if err != nil {
				return fmt.Errorf("--server: %w", err)
			}
			opts.Servers = append(opts.Servers, server)
		}
		opts.OnChange = func(server balancer.Server) { fmt.Fprintln(cmd.OutOrStdout(), server) }
		opts.OnError = func(err error) { fmt.Fprintln(cmd.OutOrStdout(), err) }
		running, err := balancer.Start(cmd.Context(), opts)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "listening on", running.Address())
		<-cmd.Context().Done()
		return running.Close()
	}
	install := serviceCommand("install", "Have systemd run the balancer, now and at boot", cluster.BalancerService, func() []string {
		args := []string{"balance", fmt.Sprint("--port=", opts.Port)}
		for _, server := range servers {
			args = append(args, "--server="+server)
		}
		return args
	})
	install.Flags().AddFlag(cmd.Flags().Lookup("server"))
	cmd.AddCommand(install, balanceEnableCommand(&opts.Port))
	return cmd
}

func balanceEnableCommand(port *uint16) *cobra.Command {
	var skip []string
	cmd := &cobra.Command{Use: "enable", Short: "Make this node use its balancer; exit 3 while other nodes are left", Args: cobra.NoArgs}
	dryRun := dryRunFlag(cmd)
	cmd.Flags().StringSliceVar(&skip, "skip-phases", nil, "phases to leave out: certs, balancer or check")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan := repair.EnableBalancer(cluster.LocalHost(), repair.BalancerOptions{Port: *port}).Skip(skip...)
		return runRepair(cmd, plan, *dryRun)
	}
	return cmd
}
