package main

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
)

// readConfig reads the file that --config names. With none, all is default.
func readConfig(cmd *cobra.Command, file string) (*kubeadmconfig.Config, error) {
	if file == "" {
		return &kubeadmconfig.Config{}, nil
	}
	return parseFile(cmd, file, kubeadmconfig.Parse)
}

// parsedFlags are flags whose values may be secret. The flag parser would quote
// a bad one in its error, so they are taken as text and parsed afterwards.
type parsedFlags []func() error

func (p *parsedFlags) add(cmd *cobra.Command, into encoding.TextUnmarshaler, name, usage string) {
	text := cmd.Flags().String(name, "", usage)
	*p = append(*p, func() error {
		if err := into.UnmarshalText([]byte(*text)); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		return nil
	})
}

func (p parsedFlags) parse() error {
	for _, parse := range p {
		if err := parse(); err != nil {
			return err
		}
	}
	return nil
}

// clientFlag adds --kubeconfig to a verb and those below it.
func clientFlag(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().String("kubeconfig", "", "the kubeconfig to use (default $KUBECONFIG, or else this node's admin.conf)")
	return cmd
}

func connect(cmd *cobra.Command) (kubernetes.Interface, error) {
	file, listed := cmd.Flag("kubeconfig").Value.String(), filepath.SplitList(os.Getenv("KUBECONFIG"))
	if file == "" && len(listed) > 1 {
		return nil, errors.New("$KUBECONFIG names several files: choose one with --kubeconfig")
	}
	file = cmp.Or(file, os.Getenv("KUBECONFIG"), kubeconfig.DefaultDir+"/"+kubeconfig.AdminFile)
	credentials, err := kubeconfig.LoadFile(cmd.Context(), file)
	if err != nil {
		return nil, err
	}
	config, err := credentials.REST()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}
