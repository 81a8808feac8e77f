package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/kubeconfig"
)

func certsCommand() *cobra.Command {
	return group("certs", "List and renew this node's certificates",
		&cobra.Command{Use: "check-expiration", Short: "List the certificates and when they expire", Args: cobra.NoArgs, RunE: listCertificates},
		certsRenewCommand(),
		serviceCommand("install-timer", "Have systemd renew what is due, once a day", cluster.RenewalService,
			func() []string { return []string{"certs", "renew", "--due"} }),
		&cobra.Command{
			Use:   "sign-kubelet NODE <kubelet.conf.csr >kubelet.conf.signed",
			Short: "On a control plane, answer the signing request of a worker whose certificate has expired",
			Args:  cobra.ExactArgs(1),
			RunE:  signKubelet,
		},
	)
}

func listCertificates(cmd *cobra.Command, _ []string) error {
	certs, err := rotate.Certificates(cmd.Context(), cluster.LocalHost(), rotate.RenewOptions{})
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CERTIFICATE\tEXPIRES\tRESIDUAL TIME\tAUTHORITY\tRENEWED BY\tSTATE")
	for _, c := range certs {
		expires, left, by, state := "-", "-", "this node", "ok"
		if c.Cert != nil {
			expires = c.Cert.NotAfter.UTC().Format("Jan 02, 2006 15:04 MST")
		}
		if c.Cert != nil && time.Now().Before(c.Cert.NotAfter) {
			left = duration.ShortHumanDuration(time.Until(c.Cert.NotAfter))
		}
		if c.Rotating {
			by = "the kubelet"
		} else if c.External {
			by = "the CA's holder"
		}
		if c.Err != nil {
			state = c.Err.Error()
		} else if c.Due != "" {
			state = "due"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", c.Name, expires, left, cmp.Or(c.CA, "-"), by, state)
	}
	return table.Flush()
}

func certsRenewCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "renew all|NAME...", Short: "Renew certificates, expired or not, and restart what must restart"}
	var (
		opts   rotate.RenewOptions
		parsed parsedFlags
	)
	dryRun := dryRunFlag(cmd)
	cmd.Flags().BoolVar(&opts.Due, "due", false, "renew only what is due")
	cmd.Flags().DurationVar(&opts.Before, "before", 0, "how long before its end a certificate is due (default: a third of the validity)")
	cmd.Flags().DurationVar(&opts.Validity, "validity", 0, "how long the new certificates last (default: the cluster's period, or else a year)")
	cmd.Flags().BoolVar(&opts.NewKey, "new-keys", false, "replace the keys too, where this node signs")
	cmd.Flags().BoolVar(&opts.NoRestart, "no-restart", false, "only name what must restart; the next run restarts it")
	parsed.add(cmd, &opts.Token, "token", "a bootstrap token, for a worker whose certificate has expired")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if opts.Names = names; len(names) == 0 && !opts.Due {
			return errors.New(`say what to renew: "all", names that "certs check-expiration" lists, or --due`)
		}
		if err := parsed.parse(); err != nil {
			return err
		}
		plan := rotate.Renew(cluster.LocalHost(), opts)
		if *dryRun {
			plan = plan.DryRun()
		}
		result, err := new(flowFlags).run(cmd, plan)
		if unsigned, ok := errors.AsType[*rotate.UnsignedError](err); ok {
			return exitUnsigned(cmd, result, unsigned)
		}
		return exitIfWaiting(cmd, result, err)
	}
	return cmd
}

func exitUnsigned(cmd *cobra.Command, result *cluster.Result, unsigned *rotate.UnsignedError) error {
	if result.DryRun != nil {
		printDryRun(cmd, result)
		return nil
	}
	fmt.Fprintf(cmd.OutOrStdout(), "\nNot complete: %s\nThen run this again.\n", unsigned)
	if slices.ContainsFunc(unsigned.Requests, func(r rotate.SigningRequest) bool { return r.Certificate.Name == kubeconfig.KubeletFile }) {
		fmt.Fprintln(cmd.OutOrStdout(), `A control plane signs the kubelet's with "certs sign-kubelet". Or run "token create" there, and this with --token.`)
	}
	return exitWaiting
}

func signKubelet(cmd *cobra.Command, args []string) error {
	request, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 1<<20))
	if err != nil {
		return err
	}
	signed, err := rotate.SignKubeletRequest(cmd.Context(), cluster.LocalHost(), args[0], request, rotate.RenewOptions{})
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(signed)
	return err
}
