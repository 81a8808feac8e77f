// Command installer sets up Kubernetes nodes with kubeadm's verbs and flags.
// It is a whole installer on kubeboot's public API: one short file a verb,
// holding only flags and printing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/diagnose"
)

// exitCode ends the program with nothing more to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		// The flag parser quotes what it cannot read, which may be a token.
		fmt.Fprintln(os.Stderr, "error:", diagnose.Scrub(err.Error()))
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "installer",
		Short:             "Set up Kubernetes nodes, interchangeably with kubeadm",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		renderCommand(),
		initCommand(),
		joinCommand(),
		resetCommand(),
		etcdCommand(),
		tokenCommand(),
		configCommand(),
		controlPlaneCommand(),
		issuerCommand(),
		approveServingCommand(),
		balanceCommand(),
		endpointCommand(),
		certsCommand(),
		rotateCommand(),
		upgradeCommand(),
		doctorCommand(),
	)
	return root
}

// group returns a verb that only holds others. A misspelt one is an error.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}
