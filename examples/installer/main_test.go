package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

const (
	header      = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: "
	clusterYAML = header + "ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\nclusterName: shop\n"
	initYAML    = header + "InitConfiguration\nnodeRegistration: {name: first}\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.1}\n"
	someToken   = "abcdef.0123456789abcdef"
)

// installer runs the program with only the verbs that leave this machine
// alone. The others are tested on lab nodes.
func installer(t *testing.T, args ...string) (string, error) {
	t.Helper()
	root := rootCommand()
	for _, verb := range root.Commands() {
		if name := verb.Name(); name != "render" && name != "token" && name != "config" {
			root.RemoveCommand(verb)
		}
	}
	var out strings.Builder
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	out, err := installer(t, args...)
	require.NoError(t, err)
	return out
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func TestRenderWritesOnceAndAppliesPatches(t *testing.T) {
	patches, out := filepath.Dir(write(t, "etcd.yaml", "metadata: {labels: {team: storage}}")), t.TempDir()
	args := []string{"render", "--out", out, "--config", write(t, "kubeadm.yaml", clusterYAML+initYAML+"patches: {directory: '"+patches+"'}\n")}
	printed := succeed(t, args...)
	for _, file := range []string{"pki/ca.key", "admin.conf", "manifests/etcd.yaml"} {
		assert.Contains(t, printed, "[render] "+file+" created\n")
		assert.FileExists(t, filepath.Join(out, file))
	}
	manifest, err := os.ReadFile(filepath.Join(out, "manifests", "etcd.yaml"))
	require.NoError(t, err)
	assert.Contains(t, string(manifest), "team: storage")
	assert.NotRegexp(t, "created|updated", succeed(t, args...))
}

func TestMistakesAreNamedAndShowNoToken(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent.conf"))
	misspelt := write(t, "kubeadm.yaml", clusterYAML+"netwerk: {}\n")
	for says, args := range map[string][]string{
		`"out" not set`:         {"render"},
		"absent.yaml":           {"render", "--out", t.TempDir(), "--config", "absent.yaml"},
		"kubeadm.yaml.*netwerk": {"render", "--out", t.TempDir(), "--config", misspelt},
		"unknown command":       {"token", someToken},
		"unknown flag: --tll":   {"token", "create", "--tll", "1h"},
		"--ttl":                 {"token", "create", "--ttl", someToken},
		"token":                 {"token", "create", someToken + "0"},
		"at least 1 arg":        {"token", "delete"},
		"absent.conf":           {"token", "list"},
		"ClusterConfiguration":  {"config", "upload", "--config", write(t, "init.yaml", initYAML)},
	} {
		out, err := installer(t, args...)
		require.Error(t, err, says)
		assert.Regexp(t, "(?s)"+says, err.Error())
		assert.NotContains(t, out+diagnose.Scrub(err.Error()), someToken[7:])
	}
}

func TestVerbsOnARealServer(t *testing.T) {
	server := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	t.Setenv("KUBECONFIG", server.Kubeconfig)

	t.Run("config", func(t *testing.T) {
		_, err := installer(t, "config", "view")
		require.ErrorIs(t, err, kubeadmconfig.ErrNotUploaded)
		assert.Regexp(t, `\[config\] .*kubeadm-config created`, succeed(t, "config", "upload", "--config", write(t, "kubeadm.yaml", clusterYAML)))
		viewed := succeed(t, "config", "view")
		assert.Contains(t, viewed, "clusterName: shop")
		assert.NotRegexp(t, "created|updated", succeed(t, "config", "upload", "--config", write(t, "viewed.yaml", viewed)))
	})

	_, err := discovery.Publish(t.Context(), server.Client, server.Endpoint, server.CA.Bundle())
	require.NoError(t, err)
	t.Run("tokens are created, listed and deleted", func(t *testing.T) {
		assert.Equal(t, someToken+"\n", succeed(t, "token", "create", someToken, "--ttl", "0", "--groups", "system:bootstrappers:edge", "--description", "two\nlines"))
		timed := succeed(t, "token", "create")
		list := succeed(t, "token", "list")
		assert.Regexp(t, `abcdef +never +\S*signing\S* +system:bootstrappers:edge +"two\\nlines"`, list)
		assert.Regexp(t, timed[:6]+` +\d{4}-\S+Z +\S*authentication\S* +`+token.DefaultGroup, list)
		assert.NotContains(t, list, someToken[7:])
		deleted := succeed(t, "token", "delete", someToken, timed[:6])
		assert.Equal(t, 2, strings.Count(deleted, "deleted"))
		assert.NotContains(t, deleted, someToken[7:])
		assert.NotContains(t, succeed(t, "token", "list"), "abcdef")
	})
	t.Run("a token that only signs needs no groups", func(t *testing.T) {
		created := succeed(t, "token", "create", "--usages", "signing")
		assert.Regexp(t, created[:6]+` +\S+ +signing +none`, succeed(t, "token", "list"))
	})
	t.Run("the printed join command works at once", func(t *testing.T) {
		words := strings.Fields(succeed(t, "token", "create", "--print-join-command"))
		require.Len(t, words, 7)
		assert.Equal(t, []string{"join", server.Endpoint.String(), "--token"}, words[1:4])
		assert.Equal(t, server.CA.Pins()[0].String(), words[6])
		_, err := discovery.Fetch(t.Context(), server.Endpoint, token.MustParse(words[4]), discovery.Options{Pins: server.CA.Pins()})
		require.NoError(t, err)
	})
	t.Run("the flag wins over the environment", func(t *testing.T) {
		t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent.conf"))
		succeed(t, "token", "list", "--kubeconfig", server.Kubeconfig)
	})
}

// loadFlags reads the flags of a flow, and runs none.
func loadFlags(t *testing.T, pick func(*kubeadmconfig.Config) (*kubeadmconfig.Config, error), args ...string) (*kubeadmconfig.Config, error) {
	var flags flowFlags
	cmd := new(cobra.Command)
	cmd.SetContext(t.Context())
	flags.addNode(cmd)
	require.NoError(t, cmd.ParseFlags(args))
	return flags.load(cmd, pick)
}

func TestFlagsAreLaidOverTheFile(t *testing.T) {
	file := write(t, "kubeadm.yaml", initYAML+"skipPhases: [addon]\ndryRun: true\n")
	cfg, err := loadFlags(t, (*kubeadmconfig.Config).ForInit, "--config", file, "--node-name", "other", "--token", someToken, "--skip-phases", "preflight")
	require.NoError(t, err)
	assert.Equal(t, "other", cfg.Registration().Name)
	assert.Equal(t, someToken, cfg.Tokens()[0].Token.Reveal())
	assert.ElementsMatch(t, []string{"addon", "preflight"}, cfg.SkipPhases())
	assert.True(t, cfg.DryRun(), "an absent flag leaves the file's value")
}

func TestAJoinNeedsNoFile(t *testing.T) {
	cfg, err := loadFlags(t, (*kubeadmconfig.Config).ForJoin, "--token", someToken)
	require.NoError(t, err)
	assert.Equal(t, someToken, cfg.Join.Discovery.BootstrapToken.Token.Reveal())
}

func TestABadSecretIsNamedByItsFlagAndNotQuoted(t *testing.T) {
	for _, flag := range []string{"--token", "--certificate-key"} {
		_, err := loadFlags(t, (*kubeadmconfig.Config).ForInit, flag, someToken+"0")
		require.ErrorContains(t, err, flag)
		assert.NotContains(t, err.Error(), someToken[7:])
	}
}

func TestOnlyYesConfirms(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "": false, "\ny\n": false, "n\n": false, "yeah\n": false} {
		cmd := new(cobra.Command)
		cmd.SetIn(strings.NewReader(answer))
		cmd.SetOut(new(strings.Builder))
		assert.Equal(t, want, confirm(cmd, "This deletes."), "%q", answer)
	}
}

func TestNextStepsShowSecretsOnlyIfAsked(t *testing.T) {
	invited := &cluster.Result{Invitation: discovery.Invitation{Token: token.MustParse(someToken)}}
	uploaded := &cluster.Result{CertificateKey: certshare.GenerateKey()}
	for secret, result := range map[string]*cluster.Result{someToken[7:]: invited, uploaded.CertificateKey.Reveal(): uploaded} {
		var shown, hidden strings.Builder
		printNextSteps(&shown, result, false)
		printNextSteps(&hidden, result, true)
		assert.Contains(t, shown.String(), secret)
		assert.NotContains(t, hidden.String(), secret)
	}
}
