package main

import (
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func renderCommand() *cobra.Command {
	var file, out string
	cmd := &cobra.Command{Use: "render --config FILE --out DIR", Short: "Write a control plane's certificates, kubeconfigs and manifests to a folder", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&file, "config", "", "a kubeadm configuration file")
	cmd.Flags().StringVar(&out, "out", "", "the folder that stands for /etc/kubernetes")
	_ = cmd.MarkFlagRequired("out") // fails only for a flag that does not exist
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := readConfig(cmd, file)
		if err != nil {
			return err
		}
		// This machine stands in for the node. Validation names what it cannot supply.
		host := cluster.LocalHost()
		opts := cluster.RenderOptions{Source: host.Files}
		opts.Node.Name, _ = host.Hostname()
		opts.Node.Address, _ = host.Address(netip.Addr{})
		opts.CADirs, _ = staticpod.FindCADirs(cmd.Context(), host.Files)
		if dir := cfg.PatchesDir(); dir != "" && cfg.Init != nil {
			opts.Source, cfg.Init.Patches.Directory = store.Dir(filepath.FromSlash(dir)), "."
		}
		changes, err := cluster.Render(cmd.Context(), cfg, store.Dir(out), opts)
		for _, change := range changes {
			fmt.Fprintln(cmd.OutOrStdout(), "[render]", change)
		}
		return err
	}
	return cmd
}
