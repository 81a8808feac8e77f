package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/token"
)

func tokenCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the tokens, without their secrets", Args: cobra.NoArgs, RunE: listTokens}
	remove := &cobra.Command{Use: "delete ID...", Short: "Delete tokens", Args: cobra.MinimumNArgs(1), RunE: deleteTokens}
	return clientFlag(group("token", "Manage bootstrap tokens", createTokenCommand(), list, remove))
}

func createTokenCommand() *cobra.Command {
	var opts token.Options
	var usages []string
	var printJoin bool
	cmd := &cobra.Command{Use: "create [TOKEN]", Short: "Create a token that works at once", Args: cobra.MaximumNArgs(1)}
	cmd.Flags().DurationVar(&opts.TTL, "ttl", token.DefaultTTL, "how long the token lives; 0 is for ever")
	cmd.Flags().StringSliceVar(&opts.Groups, "groups", nil, "the bearer's extra groups (default "+token.DefaultGroup+")")
	cmd.Flags().StringSliceVar(&usages, "usages", []string{"signing", "authentication"}, "what the token may be used for")
	cmd.Flags().StringVar(&opts.Description, "description", "", "what the token is for")
	cmd.Flags().BoolVar(&printJoin, "print-join-command", false, "print the whole join command")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts.TTL, opts.Usages = cmp.Or(opts.TTL, token.Never), []token.Usage{}
		for _, usage := range usages {
			opts.Usages = append(opts.Usages, token.Usage(usage))
		}
		if err := opts.Token.UnmarshalText([]byte(strings.Join(args, ""))); err != nil {
			return err
		}
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		if printJoin {
			invitation, err := discovery.Invite(cmd.Context(), client, opts)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), invitation.JoinCommand(discovery.JoinOptions{Program: os.Args[0]}).Reveal())
			}
			return err
		}
		info, err := token.Create(cmd.Context(), client, opts)
		if err != nil {
			return err
		}
		if info.Allows(token.Signing) {
			// After any other failure, the controller manager signs a little later.
			if _, err := discovery.AddSignature(cmd.Context(), client, info.Token); errors.Is(err, discovery.ErrFull) {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: the token works only with a discovery file:", err)
			}
		}
		fmt.Fprintln(cmd.OutOrStdout(), info.Token.Reveal())
		return nil
	}
	return cmd
}

func listTokens(cmd *cobra.Command, _ []string) error {
	client, err := connect(cmd)
	if err != nil {
		return err
	}
	tokens, err := token.List(cmd.Context(), client)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ID\tEXPIRES\tUSAGES\tEXTRA GROUPS\tDESCRIPTION")
	for _, info := range tokens {
		expires := "never"
		if !info.Expires.IsZero() {
			expires = info.Expires.UTC().Format(time.RFC3339)
		}
		var usages []string
		for _, usage := range info.Usages {
			usages = append(usages, string(usage))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%q\n", info.Token.ID(), expires,
			cmp.Or(strings.Join(usages, ","), "none"), cmp.Or(strings.Join(info.Groups, ","), "none"), info.Description)
	}
	return table.Flush()
}

func deleteTokens(cmd *cobra.Command, ids []string) error {
	client, err := connect(cmd)
	if err != nil {
		return err
	}
	for _, id := range ids {
		change, err := token.Delete(cmd.Context(), client, id)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "[token]", change)
	}
	return nil
}
