package main

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

func initCommand() *cobra.Command {
	var flags flowFlags
	var uploadCerts, hideSecrets bool
	cmd := &cobra.Command{Use: "init", Short: "Make this machine the first control plane of a new cluster", Args: cobra.NoArgs}
	flags.addNode(cmd)
	cmd.Flags().BoolVar(&uploadCerts, "upload-certs", false, "share the certificates with further control planes for two hours")
	cmd.Flags().BoolVar(&hideSecrets, "skip-token-print", false, "hide the token and the certificate key in the join commands")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		debug.SetGCPercent(30) // init mostly waits, beside a control plane that wants the memory
		cfg, err := flags.load(cmd, (*kubeadmconfig.Config).ForInit)
		if err != nil {
			return err
		}
		var options []cluster.InitOption
		if uploadCerts {
			options = append(options, cluster.UploadCerts)
		}
		plan, err := cluster.Init(cfg, flags.host(), options...)
		if err != nil {
			return err
		}
		result, err := flags.run(cmd, plan)
		if err == nil && result.DryRun == nil {
			printNextSteps(cmd.OutOrStdout(), result, hideSecrets)
		}
		return err
	}
	return cmd
}

func printNextSteps(out io.Writer, result *cluster.Result, hideSecrets bool) {
	show := discovery.Command.Reveal
	if hideSecrets {
		show = discovery.Command.String
	}
	key := ""
	if result.Invitation.Token.IsZero() && !hideSecrets {
		key = result.CertificateKey.Reveal()
	}
	for _, next := range [][2]string{
		{"To use kubectl, as root", result.KubectlSetup()},
		{"To join a control plane", show(result.ControlPlaneJoinCommand(os.Args[0]))},
		{"To join a worker", show(result.JoinCommand(os.Args[0]))},
		{"The key to the shared certificates", key},
	} {
		if next[1] != "" {
			fmt.Fprintf(out, "\n%s:\n\n  %s\n", next[0], next[1])
		}
	}
}
