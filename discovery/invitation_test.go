package discovery_test

import (
	"encoding/hex"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/secrettest"
)

func TestJoinCommandIsSpelledAsKubeadms(t *testing.T) {
	pins, key := pinsOf(newCA(t), newCA(t)), certshare.GenerateKey()
	invite := discovery.Invitation{Endpoint: somewhere, Token: sample, Pins: pins}
	worker := "kubeadm join api.example.com:6443 --token abcdef.0123456789abcdef" +
		" --discovery-token-ca-cert-hash " + pins[0].String() + " --discovery-token-ca-cert-hash " + pins[1].String()
	for rest, opts := range map[string]discovery.JoinOptions{
		"":                 {CertificateKey: certshare.Key{}},
		" --control-plane": {ControlPlane: true},
		" --control-plane --certificate-key " + key.Reveal(): {CertificateKey: key},
	} {
		assert.Equal(t, worker+rest, invite.JoinCommand(opts).Reveal())
	}
	assert.Empty(t, discovery.Command{}.Reveal())
}

func TestAShellReadsTheJoinCommandBackWordForWord(t *testing.T) {
	invite := discovery.Invitation{Endpoint: endpoint.MustParse("2001:db8::1"), Token: sample, Pins: pinsOf(newCA(t))}
	for _, program := range []string{"/opt/my tools/installer", `it's "here"`, "two\nlines", "$HOME", "a;b", "A=b", "~", "*", `back\slash`} {
		command := invite.JoinCommand(discovery.JoinOptions{Program: program})
		assert.Contains(t, command.Reveal(), " '[2001:db8::1]:6443' ")
		out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s|' `+command.Reveal()).Output()
		require.NoError(t, err)
		assert.Equal(t, program, command.RevealArgs()[0])
		assert.Equal(t, strings.Join(command.RevealArgs(), "|")+"|", string(out))
	}
}

func TestInvitationsAndCommandsPrintNoSecret(t *testing.T) {
	invite, key := discovery.Invitation{Endpoint: somewhere, Token: sample}, certshare.GenerateKey()
	opts := discovery.JoinOptions{CertificateKey: key}
	printed := secrettest.Printed(invite) + secrettest.Printed(opts) + secrettest.Printed(invite.JoinCommand(opts))
	assert.Contains(t, printed, "--token abcdef.HIDDEN --control-plane --certificate-key HIDDEN")
	for _, secret := range []string{secretHalf, key.Reveal()} {
		assert.NotContains(t, printed, secret)
		assert.NotContains(t, printed, hex.EncodeToString([]byte(secret)))
	}
}
