package controlplane_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

const (
	secret      = "c2VjcmV0IHRoYXQgbXVzdCBub3QgYmUgcHJpbnRlZCE="
	otherSecret = "YW5vdGhlciBzZWNyZXQgb2YgdGhlIHNhbWUgc2l6ZSE="
)

func pin(n int) pki.Pin {
	p, err := pki.ParsePin(fmt.Sprintf("sha256:%064x", n))
	if err != nil {
		panic(err)
	}
	return p
}

func secretbox(resource, name, secret string) string {
	return fmt.Sprintf(`{kind: EncryptionConfiguration, apiVersion: apiserver.config.k8s.io/v1, resources: [
  {resources: [%q], providers: [{secretbox: {keys: [{name: %s, secret: %q}]}}, {identity: {}}]}]}`, resource, name, secret)
}

func encryption(t testing.TB, text string) *controlplane.Encryption {
	t.Helper()
	e, err := controlplane.ParseEncryption([]byte(text))
	require.NoError(t, err)
	return e
}

func complete(t testing.TB, name string) controlplane.Settings {
	t.Helper()
	return controlplane.Settings{
		Name: name, Issuers: []string{"https://a", "https://b"}, SigningKey: pin(1), Keys: []pki.Pin{pin(1), pin(2)},
		CA: []pki.Pin{pin(3)}, FrontProxyCA: []pki.Pin{pin(4)}, EtcdCA: []pki.Pin{pin(5)},
		Encryption: encryption(t, secretbox("secrets", "key2", secret)), Services: endpoint.MustParseSubnets("10.96.0.0/12"),
	}
}

func TestCompareNamesEachDifferenceAndNoOther(t *testing.T) {
	type s = controlplane.Settings
	for _, c := range []struct {
		setting controlplane.Setting
		detail  string
		change  func(*s)
	}{
		{controlplane.Issuers, "one signs tokens as https://a, which two refuses", func(s *s) { s.Issuers, s.Audiences = s.Issuers[1:], s.Issuers }},
		{controlplane.Issuers, "one also accepts tokens from https://b", func(s *s) { s.Issuers, s.Audiences = s.Issuers[:1], s.Issuers }},
		{controlplane.Audiences, "one accepts tokens for https://b, which two refuses", func(s *s) { s.Audiences = []string{"https://a"} }},
		{controlplane.Keys, "one signs tokens with the key " + pin(1).String(), func(s *s) { s.SigningKey, s.Keys = pin(2), s.Keys[1:] }},
		{controlplane.CA, "two trusts " + pin(9).String(), func(s *s) { s.CA = append(s.CA, pin(9)) }},
		{controlplane.FrontProxyCA, "one trusts " + pin(4).String(), func(s *s) { s.FrontProxyCA[0] = pin(9) }},
		{controlplane.EtcdCA, "one trusts " + pin(5).String(), func(s *s) { s.EtcdCA[0] = pin(9) }},
		{controlplane.EncryptionAtRest, "one writes secrets with the secretbox key key2, which two cannot read", func(s *s) { s.Encryption = &controlplane.Encryption{} }},
		{controlplane.EncryptionAtRest, "two writes secrets with the secretbox key key1", func(s *s) { s.Encryption = encryption(t, secretbox("secrets", "key1", secret)) }},
		{controlplane.EncryptionAtRest, "another secret", func(s *s) { s.Encryption = encryption(t, secretbox("secrets", "key2", otherSecret)) }},
		{controlplane.EncryptionAtRest, "two writes *.* with", func(s *s) { s.Encryption = encryption(t, secretbox("*.*", "key2", secret)) }},
		{controlplane.ServiceRange, "one has 10.96.0.0/12, and two has 10.96.0.0/16", func(s *s) { s.Services = endpoint.MustParseSubnets("10.96.0.0/16") }},
	} {
		t.Run(c.detail, func(t *testing.T) {
			two := complete(t, "two")
			c.change(&two)
			found := controlplane.Compare(complete(t, "one"), two)
			assert.Contains(t, fmt.Sprint(found), c.detail)
			for _, difference := range found {
				assert.Equal(t, c.setting, difference.Setting, difference)
			}
		})
	}
}

func TestOrderAndWhatIsUnknownAreNoDifference(t *testing.T) {
	two := complete(t, "two").SigningAs("https://b")
	two.SigningKey = pin(2)
	unread := controlplane.Settings{Name: "unread", Encryption: &controlplane.Encryption{Unread: true}}
	assert.Empty(t, controlplane.Compare(complete(t, "one"), two, unread))
	assert.Empty(t, two.Unknown())
	assert.Len(t, unread.Unknown(), 8)
	assert.Len(t, controlplane.Compare(unread, controlplane.Settings{Name: "plain", Encryption: &controlplane.Encryption{}}), 1)
}

func someNames(r *rand.Rand, least int) (names []string) {
	for _, n := range r.Perm(5)[:least+r.IntN(3)] {
		names = append(names, fmt.Sprint("https://", n))
	}
	return names
}

func TestBothStagesKeepAllThatWasAcceptedAndEndWithNoDifference(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		before := make([]controlplane.Settings, 3)
		for i := range before {
			before[i] = controlplane.Settings{Issuers: someNames(r, 1), Audiences: someNames(r, 0)}
		}
		target := controlplane.Settings{Issuers: someNames(r, 1)[:1]}
		var after []controlplane.Settings
		for _, s := range before {
			first := s.Accepting(before...).Accepting(target)
			second := first.SigningAs(target.Issuers[0])
			require.Equal(t, s.Issuers[0], first.Issuers[0])
			require.Equal(t, target.Issuers[0], second.Issuers[0])
			require.Subset(t, second.Issuers, s.Issuers)
			require.Subset(t, second.AcceptedAudiences(), s.AcceptedAudiences())
			read, err := controlplane.FromArgs("", second.IssuerArgs())
			require.NoError(t, err)
			require.Equal(t, second.IssuerArgs(), read.Accepting(before...).SigningAs(target.Issuers[0]).IssuerArgs(), "a rerun changes nothing")
			after = append(after, first, second)
		}
		require.Empty(t, controlplane.Compare(after...))
	}
}

func TestSettingsSurviveAFileThatHoldsNoSecret(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		want := complete(t, "one")
		want.Issuers, want.Audiences, want.Keys = someNames(r, 0), someNames(r, 0), []pki.Pin{pin(1 + r.IntN(99))}
		want.Encryption = []*controlplane.Encryption{nil, {}, {Unread: true}, want.Encryption}[r.IntN(4)]
		data, err := want.Marshal()
		require.NoError(t, err)
		require.NotContains(t, string(data), secret)
		got, err := controlplane.Parse([]byte("\ufeff# saved\r\n---\r\n" + strings.ReplaceAll(string(data), "\n", "\r\n")))
		require.NoError(t, err)
		require.Equal(t, []controlplane.Settings{want}, got)
	}
}

func TestParseNamesMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "no settings",
		"name: a\nissuer: [x]":        "issuer",
		"issuers: [x]":                "name of their own",
		"name: a\n---\nname: a":       "line 3",
		"name: a\nversion: 2\nnew: 1": "version 2",
		"name: a\nservices: many":     "many",
	} {
		_, err := controlplane.Parse([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestCheckIssuer(t *testing.T) {
	require.NoError(t, controlplane.CheckIssuer("https://[fd00::1]:6443/path"))
	for _, bad := range []string{"", "api.example.com", "http://a", "https://", "https://a?b", "https://a#b", "https://a/b,c", "https://u:p@a", "https://a\nb", "https://a/$(B)"} {
		require.Error(t, controlplane.CheckIssuer(bad), bad)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("name: a\nissuers: [x]\nencryption: {resources: {secrets: []}}\n---\nname: b"))
	f.Add([]byte(secretbox("secrets", "key1", secret)))
	f.Fuzz(func(t *testing.T, data []byte) {
		all, _ := controlplane.Parse(data)
		e, _ := controlplane.ParseEncryption(data)
		controlplane.Compare(append(slices.Clone(all), controlplane.Settings{Encryption: e})...)
		for _, s := range all {
			s.SigningKey = pki.Pin{}
			assert.Empty(t, controlplane.Compare(s, s))
		}
	})
}

func BenchmarkCompare(b *testing.B) {
	servers := []controlplane.Settings{complete(b, "one"), complete(b, "two"), complete(b, "three")}
	for b.Loop() {
		controlplane.Compare(servers...)
	}
}
