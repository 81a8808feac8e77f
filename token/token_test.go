package token_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/token"
)

const secretHalf = "0123456789abcdef"

var (
	sample = token.MustParse("abcdef." + secretHalf)
	noon   = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
)

func at(t time.Time) func() time.Time { return func() time.Time { return t } }

func TestPastedTokensParse(t *testing.T) {
	for _, pasted := range []string{
		" abcdef.0123456789abcdef\r\n", "ABCDEF.0123456789ABCDEF", "\ufeffabcdef.0123456789abcdef",
		"\xff\xfe" + strings.Join(strings.Split("abcdef.0123456789abcdef\r\n", ""), "\x00") + "\x00",
	} {
		got, err := token.Parse(pasted)
		require.NoError(t, err, "%q", pasted)
		assert.True(t, got == sample, "%q", pasted) //nolint:testifylint // == is what is tested
	}
}

func TestMistypedTokensAreRefusedWithoutBeingQuoted(t *testing.T) {
	client := fake.NewClientset()
	for _, mistyped := range []string{
		"", "abcde.0123456789abcdef", "abcdef:0123456789abcdef", "abcdef.0123456789abcde", "abcdef.0123456789abcdef0",
		"abcdef0123456789abcdef", secretHalf, "abcdef. 0123456789abcdef", "abcdef.0123456789abcdef\nabcdef.0123456789abcdef",
	} {
		_, parseErr := token.Parse(mistyped)
		_, deleteErr := token.Delete(t.Context(), client, mistyped)
		_, getErr := token.Get(t.Context(), client, mistyped)
		_, extendErr := token.Extend(t.Context(), client, mistyped, 0)
		for _, err := range []error{parseErr, deleteErr, getErr, extendErr} {
			require.ErrorIs(t, err, token.ErrInvalid, "%q", mistyped)
			assert.NotContains(t, err.Error(), "456789")
		}
	}
	assert.Empty(t, client.Actions())
}

func TestDeletingByWholeTokenSendsAndReportsOnlyTheID(t *testing.T) {
	secret, err := token.ToSecret(token.Options{Token: sample})
	require.NoError(t, err)
	client := fake.NewClientset(secret)
	change, err := token.Delete(t.Context(), client, sample.Reveal())
	require.NoError(t, err)
	assert.Equal(t, "Secret kube-system/bootstrap-token-abcdef deleted", change.String())
	assert.NotContains(t, fmt.Sprint(client.Actions()), secretHalf)
}

func TestSecretHalfNeverPrintsOrLogs(t *testing.T) {
	for _, printed := range []string{
		secrettest.Printed(sample), secrettest.Printed(token.Options{Token: sample}), secrettest.Printed(token.Info{Token: sample}),
	} {
		assert.Contains(t, printed, "abcdef")
		assert.NotContains(t, printed, secretHalf)
		assert.NotContains(t, printed, hex.EncodeToString([]byte(secretHalf)))
	}
}

func TestMarshalledTokenIsNotMistakenForAWholeOne(t *testing.T) {
	data, err := json.Marshal(sample)
	require.NoError(t, err)
	var got token.Token
	require.ErrorContains(t, json.Unmarshal(data, &got), "only an id")
	require.NoError(t, json.Unmarshal([]byte(`"`+sample.Reveal()+`"`), &got))
	assert.Equal(t, sample, got)
	require.NoError(t, got.UnmarshalText(nil))
	assert.True(t, got.IsZero())
	assert.Empty(t, got.Reveal())
}

func TestGeneratedTokensDiffer(t *testing.T) {
	seen := map[token.Token]bool{}
	for range 200 {
		seen[token.Generate()] = true
	}
	assert.Len(t, seen, 200)
}

func data(t *testing.T, opts token.Options) map[string]string {
	t.Helper()
	opts.Token, opts.Now = sample, at(noon)
	secret, err := token.ToSecret(opts)
	require.NoError(t, err)
	values := map[string]string{}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values
}

func TestDefaultsAreKubeadms(t *testing.T) {
	assert.Equal(t, map[string]string{
		"token-id": "abcdef", "token-secret": secretHalf, "expiration": "2030-01-03T12:00:00Z",
		"usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
		"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
	}, data(t, token.Options{}))
}

func TestAbsentAndEmptyOptionsDiffer(t *testing.T) {
	assert.NotContains(t, data(t, token.Options{TTL: token.Never}), "expiration")
	assert.NotContains(t, data(t, token.Options{Groups: []string{}}), "auth-extra-groups")
	assert.NotContains(t, data(t, token.Options{Usages: []token.Usage{token.Signing}}), "auth-extra-groups")
	assert.Len(t, data(t, token.Options{Usages: []token.Usage{}}), 3)
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, opts := range map[string]token.Options{
		"negative":         {TTL: -time.Second},
		"not both":         {TTL: token.Never, Expires: noon},
		`"sign"`:           {Usages: []token.Usage{"sign"}},
		`"system:masters"`: {Groups: []string{"system:masters"}},
		"a,system":         {Groups: []string{"system:bootstrappers:a,system:masters"}},
		`a\n`:              {Groups: []string{"system:bootstrappers:a\n"}},
		"no effect":        {Groups: []string{token.DefaultGroup}, Usages: []token.Usage{token.Signing}},
	} {
		opts.Token = sample
		_, err := token.ToSecret(opts)
		assert.ErrorIs(t, err, token.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := token.ToSecret(token.Options{})
	assert.ErrorContains(t, err, "set Options.Token")
	_, err = token.Create(t.Context(), fake.NewClientset(), token.Options{Expires: time.Now().Add(-time.Hour)})
	assert.ErrorIs(t, err, token.ErrExpired)
}

func TestSecretsAreReadAsTheAPIServerReadsThem(t *testing.T) {
	read := func(edit func(*corev1.Secret)) (token.Info, error) {
		secret, err := token.ToSecret(token.Options{Token: sample})
		require.NoError(t, err)
		edit(secret)
		return token.FromSecret(secret)
	}
	set := func(key, value string) func(*corev1.Secret) {
		return func(s *corev1.Secret) { s.StringData = map[string]string{key: value} }
	}
	for expiration, expired := range map[string]bool{"tomorrow": true, "0001-01-01T00:00:00Z": true, "": false, "2030-01-02T13:30:00+02:00": true} {
		info, err := read(set("expiration", expiration))
		require.NoError(t, err)
		assert.Equal(t, expired, info.Expired(noon), expiration)
	}
	info, err := read(set("usage-bootstrap-signing", "True"))
	require.NoError(t, err)
	assert.Equal(t, []token.Usage{token.Authentication}, info.Usages)

	for _, edit := range []func(*corev1.Secret){
		set("token-id", "zzzzzz"), set("token-secret", secretHalf+"\n"), set("token-secret", ""),
		func(s *corev1.Secret) { s.Type = corev1.SecretTypeOpaque },
	} {
		_, err := read(edit)
		require.ErrorIs(t, err, token.ErrInvalid)
		assert.NotContains(t, err.Error(), secretHalf)
	}
}

func TestRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) string {
		letters := make([]byte, n)
		for i := range letters {
			letters[i] = "abcdefghijklmnopqrstuvwxyz0123456789"[random.IntN(36)]
		}
		return string(letters)
	}
	for range 300 {
		spelled := word(6) + "." + word(16)
		want := token.Info{
			Token:       token.MustParse(spelled),
			Expires:     noon.Add(time.Duration(random.IntN(1e8)) * time.Second),
			Usages:      []token.Usage{token.Authentication, token.Signing}[:1+random.IntN(2)],
			Groups:      []string{"system:bootstrappers:" + word(1+random.IntN(200)), token.DefaultGroup},
			Description: word(random.IntN(5)) + "\n\"",
		}
		require.Equal(t, spelled, want.Token.Reveal())
		secret, err := token.ToSecret(token.Options{Token: want.Token, Expires: want.Expires, Usages: want.Usages, Groups: want.Groups, Description: want.Description})
		require.NoError(t, err)
		got, err := token.FromSecret(secret)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample.Reveal())
	f.Add(" ABCDEF")
	f.Fuzz(func(t *testing.T, s string) {
		if parsed, err := token.Parse(s); err == nil {
			require.Regexp(t, `^[a-z0-9]{6}\.[a-z0-9]{16}$`, parsed.Reveal())
			require.Equal(t, parsed, token.MustParse(parsed.Reveal()))
		}
	})
}

func BenchmarkGenerateSecret(b *testing.B) {
	for b.Loop() {
		_, err := token.ToSecret(token.Options{Token: token.Generate()})
		require.NoError(b, err)
	}
}

func TestAnExpiredTokenIsNamedAndNotRevived(t *testing.T) {
	secret, err := token.ToSecret(token.Options{Token: sample, Expires: time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)})
	require.NoError(t, err)
	client := fake.NewClientset(secret) // a real cluster would delete it mid-test
	_, err = token.Extend(t.Context(), client, sample.ID(), time.Hour)
	require.ErrorIs(t, err, token.ErrExpired)
	err = token.Check(t.Context(), client, sample)
	require.ErrorIs(t, err, token.ErrExpired)
	assert.EqualError(t, err, "bootstrap token abcdef: expired at 2020-01-02T03:04:05Z: create a new token")
}

func TestCheckNamesATokenThatMayNotAuthenticate(t *testing.T) {
	secret, err := token.ToSecret(token.Options{Token: sample, Usages: []token.Usage{token.Signing}})
	require.NoError(t, err)
	err = token.Check(t.Context(), fake.NewClientset(secret), sample)
	require.ErrorIs(t, err, token.ErrInvalid)
	assert.ErrorContains(t, err, "lacks the usage authentication")
}
