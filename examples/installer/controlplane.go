package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/controlplane"
)

func controlPlaneCommand() *cobra.Command {
	settings := &cobra.Command{Use: "settings", Short: "Print this control plane's settings, with no secrets, for compare", Args: cobra.NoArgs, RunE: printSettings}
	compare := &cobra.Command{
		Use:   "compare [FILE...]",
		Short: "Name what differs between the control planes and the settings in files; exit 1 if anything does, or 3 if one does not answer",
		RunE:  compareControlPlanes,
	}
	compare.Flags().Bool("offline", false, "compare only the files, with no node and no cluster")
	return group("control-plane", "Compare control planes", settings, compare)
}

func inspectControlPlanes(cmd *cobra.Command) (*controlplane.Survey, error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 30*time.Second)
	defer cancel()
	return controlplane.Inspect(ctx, cluster.LocalHost().Files, controlplane.Options{})
}

func printSettings(cmd *cobra.Command, _ []string) error {
	survey, err := inspectControlPlanes(cmd)
	if err != nil {
		return err
	}
	text, err := survey.Local.Marshal()
	fmt.Fprint(cmd.OutOrStdout(), string(text))
	return err
}

func compareControlPlanes(cmd *cobra.Command, files []string) error {
	var all []controlplane.Settings
	for _, file := range files {
		settings, err := parseFile(cmd, file, controlplane.Parse)
		if err != nil {
			return err
		}
		all = append(all, settings...)
	}
	out, differences := cmd.OutOrStdout(), controlplane.Compare(all...)
	var silent []string
	if offline, _ := cmd.Flags().GetBool("offline"); !offline {
		survey, err := inspectControlPlanes(cmd)
		if err != nil {
			return err
		}
		for _, other := range survey.Others {
			if other.Err != nil && !slices.ContainsFunc(all, func(s controlplane.Settings) bool { return s.Name == other.Name }) {
				fmt.Fprintf(out, "%s cannot be asked: %v\n", other.Name, other.Err)
				silent = append(silent, other.Name)
			}
		}
		all, differences = survey.Settings(all...), survey.Differences(all...)
	} else if len(all) < 2 {
		return fmt.Errorf("--offline needs the settings of two control planes, and has %d", len(all))
	}
	for _, settings := range all {
		if unknown := settings.Unknown(); len(unknown) > 0 {
			fmt.Fprintf(out, "not compared for %s: %q\n", settings.Name, unknown)
		}
	}
	for _, difference := range differences {
		fmt.Fprintln(out, difference)
	}
	switch {
	case len(differences) > 0:
		return exitCode(1)
	case len(silent) > 0:
		fmt.Fprintln(out, "waiting for", strings.Join(silent, ", "))
		return exitWaiting
	}
	fmt.Fprintf(out, "No differences among %d.\n", len(all))
	return nil
}
