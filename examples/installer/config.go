package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func configCommand() *cobra.Command {
	view := &cobra.Command{Use: "view", Short: "Print the configuration that the cluster holds", Args: cobra.NoArgs, RunE: viewConfig}
	upload := &cobra.Command{Use: "upload --config FILE", Short: "Store a ClusterConfiguration in the cluster", Args: cobra.NoArgs, RunE: uploadConfig}
	upload.Flags().String("config", "", "a kubeadm configuration file")
	return clientFlag(group("config", "View or upload the cluster's configuration", view, upload))
}

func viewConfig(cmd *cobra.Command, _ []string) error {
	client, err := connect(cmd)
	if err != nil {
		return err
	}
	stored, err := kubeadmconfig.Download(cmd.Context(), client)
	if err != nil {
		return err
	}
	text, err := stored.Marshal()
	fmt.Fprint(cmd.OutOrStdout(), string(text))
	return err
}

func uploadConfig(cmd *cobra.Command, _ []string) error {
	cfg, err := readConfig(cmd, cmd.Flag("config").Value.String())
	if err != nil {
		return err
	}
	if cfg.Cluster == nil {
		return errors.New("--config must name a file with a ClusterConfiguration")
	}
	client, err := connect(cmd)
	if err != nil {
		return err
	}
	changes, err := upgrade.UploadConfig(cmd.Context(), client, cfg.Cluster)
	for _, change := range changes {
		fmt.Fprintln(cmd.OutOrStdout(), "[config]", change)
	}
	return err
}
