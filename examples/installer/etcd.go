package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
)

func etcdCommand() *cobra.Command {
	return group("etcd", "Look after the etcd that this control plane is part of",
		&cobra.Command{Use: "members", Short: "List the members and their health", Args: cobra.NoArgs, RunE: listEtcdMembers},
		etcdVerb("remove NAME", "Remove a member or a learner, by name, peer URL or ID", repair.RemoveEtcdMember),
		etcdVerb("snapshot FILE", "Save a verified snapshot", repair.SnapshotEtcd),
		etcdRestoreCommand(),
	)
}

// etcdVerb returns a verb that runs the plan for its argument.
func etcdVerb(use, short string, planFor func(cluster.Host, string) cluster.Plan) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1)}
	dryRun := dryRunFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return runRepair(cmd, planFor(cluster.LocalHost(), strings.Join(args, "")), *dryRun)
	}
	return cmd
}

func etcdRestoreCommand() *cobra.Command {
	var opts repair.RestoreOptions
	cmd := etcdVerb("restore FILE", "Make this node etcd's only member, from a snapshot or its surviving data", func(host cluster.Host, file string) cluster.Plan {
		opts.Snapshot = file
		return repair.RestoreEtcd(host, opts)
	})
	cmd.Flags().BoolVar(&opts.SurvivingData, "from-surviving-data", false, "restore from this node's own database, with no FILE")
	cmd.Flags().StringVar(&opts.Image, "image", "", "the image whose etcdutl or etcdctl restores (default: the member's)")
	cmd.Flags().StringVar(&opts.Etcdutl, "etcdutl", "", "an etcdutl on this node to restore with, instead of an image")
	cmd.Flags().BoolVar(&opts.Again, "again", false, "begin anew, though the last restore had the same source")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 1 || (len(args) == 1) == opts.SurvivingData {
			return errors.New("give one snapshot file, or --from-surviving-data")
		}
		return nil
	}
	return cmd
}

func listEtcdMembers(cmd *cobra.Command, _ []string) error {
	health, err := repair.EtcdHealth(cmd.Context(), cluster.LocalHost())
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tID\tPEER URLS\tROLE\tSTATE")
	for _, m := range health.Members {
		role, state := "voter", "healthy"
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		if m.Err != nil {
			state = m.Err.Error()
		} else if m.Alarms != nil {
			state = fmt.Sprint("alarms ", m.Alarms)
		}
		fmt.Fprintf(table, "%s\t%x\t%s\t%s\t%s\n", cmp.Or(m.Name, "-"), m.ID, strings.Join(m.PeerURLs, ","), role, state)
	}
	if !health.Quorum {
		fmt.Fprintln(table, "There is no quorum.")
	}
	return table.Flush()
}
