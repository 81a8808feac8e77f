package kubeadmconfig_test

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/release"
)

const (
	tokenSecret = "0123456789abcdef"
	wholeToken  = "abcdef." + tokenSecret
	wholeKey    = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	pin         = "sha256:aa11bb22cc33dd44ee55ff66aa11bb22cc33dd44ee55ff66aa11bb22cc33dd44"
	byToken     = "discovery: {bootstrapToken: {token: " + wholeToken + ", apiServerEndpoint: '192.0.2.10:6443', caCertHashes: ['" + pin + "']}}"
)

func host() kubeadmconfig.Node {
	return kubeadmconfig.Node{Name: "cp-1", Address: netip.MustParseAddr("192.0.2.10"), Version: release.MustParse("v1.34.3")}
}

func document(apiVersion, kind string, lines []string) string {
	return "---\napiVersion: " + apiVersion + "\nkind: " + kind + "Configuration\n" + strings.Join(lines, "\n") + "\n"
}

func v4(kind string, lines ...string) string { return document(kubeadmconfig.APIVersion, kind, lines) }

func v3(kind string, lines ...string) string { return document("kubeadm.k8s.io/v1beta3", kind, lines) }

func kubeletDoc(lines ...string) string {
	return document(kubeadmconfig.KubeletAPIVersion, "Kubelet", lines)
}

func proxyDoc(lines ...string) string {
	return document(kubeadmconfig.KubeProxyAPIVersion, "KubeProxy", lines)
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func parse(t testing.TB, text string) *kubeadmconfig.Config {
	t.Helper()
	cfg, err := kubeadmconfig.Parse([]byte(text))
	require.NoError(t, err)
	return cfg
}

// ready parses, defaults and validates.
func ready(t testing.TB, text string) *kubeadmconfig.Config {
	t.Helper()
	cfg := parse(t, text).WithDefaults(host())
	require.NoError(t, cfg.Validate())
	return cfg
}

// check returns the first error on the way that ready takes.
func check(text string) error {
	cfg, err := kubeadmconfig.Parse([]byte(text))
	if err != nil {
		return err
	}
	return cfg.WithDefaults(host()).Validate()
}

func marshal(t testing.TB, cfg interface{ Marshal() ([]byte, error) }) string {
	t.Helper()
	data, err := cfg.Marshal()
	require.NoError(t, err)
	return string(data)
}

func fieldsOf(t testing.TB, err error) (fields []string) {
	t.Helper()
	require.ErrorIs(t, err, kubeadmconfig.ErrInvalid)
	invalid, _ := errors.AsType[*kubeadmconfig.Error](err)
	for _, problem := range invalid.Problems {
		fields = append(fields, problem.Field)
	}
	return fields
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
