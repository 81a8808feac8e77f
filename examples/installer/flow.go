package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/staticpod"
)

// flowFlags are what init, join and reset have in common.
type flowFlags struct {
	parsed    parsedFlags
	config    string
	overrides kubeadmconfig.Overrides
	only      []string
	proxyEnv  bool
}

func (f *flowFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "a kubeadm configuration file")
	flags.BoolVar(&f.overrides.DryRun, "dry-run", false, "print what would change, and change nothing")
	flags.StringSliceVar(&f.overrides.SkipPhases, "skip-phases", nil, "phases to leave out")
	flags.StringSliceVar(&f.only, "only-phases", nil, "run just these phases, even on a finished node")
	flags.StringSliceVar(&f.overrides.IgnorePreflightErrors, "ignore-preflight-errors", nil, `checks whose failures become warnings, or "all"`)
	flags.StringVar(&f.overrides.CRISocket, "cri-socket", "", "the container runtime's socket (default: the one that answers)")
}

// addNode adds the flags of the flows that make a node.
func (f *flowFlags) addNode(cmd *cobra.Command) {
	f.add(cmd)
	cmd.Flags().StringVar(&f.overrides.NodeName, "node-name", "", "the Node's name (default: the host name)")
	cmd.Flags().BoolVar(&f.proxyEnv, "pass-proxy-env", false, "give this shell's proxy variables to the control plane and kube-proxy")
	f.parsed.add(cmd, &f.overrides.Token, "token", "the bootstrap token")
	f.parsed.add(cmd, &f.overrides.CertificateKey, "certificate-key", "the key to the shared certificates")
	f.parsed.add(cmd, &f.overrides.AdvertiseAddress, "apiserver-advertise-address", "this control plane's address (default: the default route's)")
}

// load returns the documents of --config that pick chooses, with the flags laid over them.
func (f *flowFlags) load(cmd *cobra.Command, pick func(*kubeadmconfig.Config) (*kubeadmconfig.Config, error)) (*kubeadmconfig.Config, error) {
	if err := f.parsed.parse(); err != nil {
		return nil, err
	}
	cfg, err := readConfig(cmd, f.config)
	if err != nil {
		return nil, err
	}
	if cfg, err = pick(cfg); err != nil {
		return nil, err
	}
	return cfg.Override(f.overrides)
}

func (f *flowFlags) host() cluster.Host {
	host := cluster.LocalHost()
	if f.proxyEnv {
		host.ProxyEnv = staticpod.ProxyEnv(os.Environ())
	}
	return host
}

// run runs a plan, printing one line a step and, after a dry run, the diff.
func (f *flowFlags) run(cmd *cobra.Command, plan cluster.Plan) (*cluster.Result, error) {
	if len(f.only) > 0 {
		plan = plan.Only(f.only...).Skip(f.overrides.SkipPhases...)
	}
	out := cmd.OutOrStdout()
	result, err := plan.OnEvent(func(event cluster.Event) {
		switch event.Kind {
		case cluster.Progress:
			fmt.Fprintln(out, event)
		case cluster.Finished, cluster.Warning:
			fmt.Fprintln(out, strings.Join(strings.Fields(event.String()), " "))
		}
	}).Run(cmd.Context())
	if err == nil && result.DryRun != nil {
		printDryRun(cmd, result)
	}
	return result, err
}

func printDryRun(cmd *cobra.Command, result *cluster.Result) {
	fmt.Fprintf(cmd.OutOrStdout(), "\nThis was a dry run, and nothing was changed. A real run would do this:\n\n%s\n", result.DryRun)
}
