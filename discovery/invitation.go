package discovery

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// Invitation is all that a machine needs to join a cluster. It is safe to
// print, and so marshals without the token's secret.
type Invitation struct {
	Endpoint endpoint.Endpoint
	Token    token.Token
	Pins     []pki.Pin
	// Expires is when the token does, or zero for never.
	Expires time.Time
}

// CertificateKey is the key to the shared certificates: a certshare.Key.
type CertificateKey interface {
	// Reveal returns the key in hex, or "" if it is not set.
	Reveal() string
}

// JoinOptions shapes a join command. The zero value is kubeadm's for a worker.
type JoinOptions struct {
	// Program is the name or path of the program, as one word. Empty means "kubeadm".
	Program string
	// ControlPlane makes the machine a control-plane node.
	ControlPlane bool
	// CertificateKey, if set, has the machine download the shared
	// certificates. It implies ControlPlane.
	CertificateKey CertificateKey
}

// JoinCommand returns the command that accepts the invitation, with kubeadm's
// verb and flags.
func (i Invitation) JoinCommand(opts JoinOptions) Command {
	var key string
	if opts.CertificateKey != nil {
		key = opts.CertificateKey.Reveal()
	}
	pins := slices.Clone(i.Pins)
	spell := func(tokenWord, keyWord string) []string {
		words := []string{cmp.Or(opts.Program, "kubeadm"), "join", i.Endpoint.String(), "--token", tokenWord}
		for _, pin := range pins {
			words = append(words, "--discovery-token-ca-cert-hash", pin.String())
		}
		if opts.ControlPlane || key != "" {
			words = append(words, "--control-plane")
		}
		if key != "" {
			words = append(words, "--certificate-key", keyWord)
		}
		return words
	}
	return Command{
		shown:    shellLine(spell(i.Token.ID()+".HIDDEN", "HIDDEN")),
		revealed: func() []string { return spell(i.Token.Reveal(), key) },
	}
}

// Command is a join command. It prints, logs and marshals with its secrets
// hidden; [Command.Reveal] gives the one that works. The zero value is empty.
type Command struct {
	shown    string
	revealed func() []string // fmt cannot look into a function
}

// Reveal returns the command, secrets included, as one line for a POSIX shell.
func (c Command) Reveal() string { return shellLine(c.RevealArgs()) }

// RevealArgs returns the program and its arguments, secrets included, for
// running without a shell.
func (c Command) RevealArgs() []string {
	if c.revealed == nil {
		return nil
	}
	return c.revealed()
}

// String returns the command with its secrets hidden.
func (c Command) String() string { return c.shown }

// Format prints [Command.String], whatever the verb.
func (c Command) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, c.shown) }

// LogValue logs [Command.String].
func (c Command) LogValue() slog.Value { return slog.StringValue(c.shown) }

// MarshalText writes [Command.String].
func (c Command) MarshalText() ([]byte, error) { return []byte(c.shown), nil }

// shellLine quotes each word that a shell would split, expand or match to
// files, such as an IPv6 address in its brackets.
func shellLine(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:"
	for i, word := range words {
		if word == "" || strings.Trim(word, plain) != "" {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
