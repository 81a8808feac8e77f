package endpoint_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
)

func TestSpellingsOfOneEndpointAreEqual(t *testing.T) {
	for want, spellings := range map[string][]string{
		"api.example.com:6443":        {"api.example.com", " API.Example.com.\r\n", "HTTPS://api.example.com:6443/", "api.example.com:06443"},
		"api.example.com:443":         {"https://api.example.com", "https://api.example.com/"},
		"192.0.2.1:6443":              {"192.0.2.1", "::ffff:192.0.2.1", "[::ffff:c000:201]:6443"},
		"[2001:db8:0:1:e5f::1]:6443":  {"2001:DB8:0:1:0e5f::1", "[2001:db8:0:1:e5f:0:0:1]", "https://[2001:db8:0:1:e5f::1]:6443"},
		"[2001:db8:0:1:e5f::1]:65535": {"[2001:db8:0:1:e5f::1]:65535"},
	} {
		for _, spelling := range spellings {
			got, err := endpoint.Parse(spelling)
			require.NoError(t, err)
			assert.Equal(t, want, got.String())
			assert.Equal(t, endpoint.MustParse(want), got, spelling)
		}
	}
}

func TestTheLastGroupOfABareIPv6AddressIsNoPort(t *testing.T) {
	got, err := endpoint.ParseDefault("2001:db8::6443", 443)
	require.NoError(t, err)
	assert.Equal(t, "2001:db8::6443", got.Host().String())
	assert.Equal(t, "https://[2001:db8::6443]:443", got.URL())
}

func TestAMalformedEndpointNamesItsFault(t *testing.T) {
	for input, want := range map[string]string{
		"": "empty", ":6443": "empty", "https://": "empty",
		"a:": "port", "a:0": "port", "a:65536": "port", "a:+1": "port", "a:https": "port",
		"http://a": "only https", "https://a/api": "no path", "a#b": "no path", "10.0.0.0/8": "no path",
		"https://2001:db8::1:6443": "brackets", "fe80::1%eth0": "zone", "2001:db8:::1": "IPv6", "[::1": "IPv6",
		"192.0.2.256": "IPv4", "192.0.2": "IPv4", "192.0.02.1": "IPv4",
		"a b": "DNS name", "a\nb": "DNS name", "-a": "DNS name", "a..b": "DNS name", "*.a": "DNS name", "\u212a.example": "DNS name",
		strings.Repeat("a", 64): "DNS name", strings.Repeat("a.", 127) + "a": "DNS name",
	} {
		_, err := endpoint.Parse(input)
		require.ErrorIs(t, err, endpoint.ErrInvalid, "%q", input)
		assert.ErrorContains(t, err, want, "%q", input)
	}
	assert.Panics(t, func() { endpoint.MustParse("") })
}

func TestErrorsQuoteNeitherCredentialsNorAllOfAHugeInput(t *testing.T) {
	for _, input := range []string{"https://me:hunter2@a", "ftp://a/?token=hunter2", strings.Repeat("a", 1<<20) + "hunter2"} {
		_, err := endpoint.Parse(input)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAnEndpointWithNoHostIsTheZeroValue(t *testing.T) {
	for _, e := range []endpoint.Endpoint{endpoint.FromAddr(netip.Addr{}, 1), endpoint.New(endpoint.Host{}, 1)} {
		assert.Zero(t, e)
		assert.True(t, e.IsZero())
		assert.Empty(t, e.String()+e.URL())
	}
}

func TestValuesSurviveJSON(t *testing.T) {
	type values struct {
		E endpoint.Endpoint
		H endpoint.Host
		S endpoint.Subnets
	}
	for _, document := range []string{`{"E":"","H":"","S":""}`, `{"E":"[::1]:1","H":"a.example","S":"fd00::/64,10.0.0.0/8"}`} {
		got := values{E: endpoint.MustParse("stale")}
		require.NoError(t, json.Unmarshal([]byte(document), &got))
		written, err := json.Marshal(got)
		require.NoError(t, err)
		assert.JSONEq(t, document, string(written))
	}
	for _, field := range []string{"E", "H", "S"} {
		assert.ErrorIs(t, json.Unmarshal(fmt.Appendf(nil, `{%q:"a b"}`, field), &values{}), endpoint.ErrInvalid)
	}
}

func TestLoopbackFollowsTheFamily(t *testing.T) {
	for addr, want := range map[string]string{"192.0.2.1": "127.0.0.1", "::ffff:192.0.2.1": "127.0.0.1", "2001:db8::1": "::1"} {
		assert.Equal(t, want, endpoint.Loopback(netip.MustParseAddr(addr)).String())
	}
}

func randomAddr(random *rand.Rand, size int) netip.Addr {
	raw := make([]byte, size)
	for i := range raw {
		raw[i] = byte(random.IntN(256) * random.IntN(2)) // zeros make "::" likely
	}
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

func TestEndpointsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		name, err := endpoint.ParseHost(fmt.Sprintf("N-%X.example%d", random.Uint32(), random.IntN(9)))
		require.NoError(t, err)
		for _, host := range []endpoint.Host{name, endpoint.HostOf(randomAddr(random, 4)), endpoint.HostOf(randomAddr(random, 16))} {
			want := endpoint.New(host, 1+uint16(random.UintN(65535)))
			require.Equal(t, want, endpoint.MustParse(want.String()))
			require.Equal(t, want, endpoint.MustParse(strings.ToUpper(want.URL())))
			require.Equal(t, host, endpoint.MustParse(host.String()).Host())
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a.example:1", "https://[::1]/", "::ffff:1.2.3.4", "1.2.3.4.", "[a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if host, err := endpoint.ParseHost(s); err == nil {
			require.Equal(t, host, endpoint.MustParse(host.String()).Host())
		}
		got, err := endpoint.Parse(s)
		if err != nil {
			require.ErrorIs(t, err, endpoint.ErrInvalid)
			return
		}
		require.Equal(t, got, endpoint.MustParse(got.String()))
		require.Equal(t, got, endpoint.MustParse(got.URL()))
	})
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		endpoint.MustParse("https://api.example.com:6443")
	}
}
