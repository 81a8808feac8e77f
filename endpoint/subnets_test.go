package endpoint_test

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
)

func TestDualStackKeepsItsOrderAndServesFromTheFirst(t *testing.T) {
	for input, want := range map[string]string{
		"198.51.100.0/24,2001:db8:1::/112":   "198.51.100.1",
		" 2001:DB8:1::/112, 198.51.100.7/24": "2001:db8:1::1",
	} {
		subnets := endpoint.MustParseSubnets(input)
		assert.True(t, subnets.DualStack())
		assert.True(t, subnets.Contains(netip.MustParseAddr("::ffff:198.51.100.1")))
		assert.True(t, subnets.Contains(netip.MustParseAddr("2001:db8:1::ffff")))
		assert.False(t, subnets.Contains(netip.MustParseAddr("2001:db8:1::1:0")))
		got, err := endpoint.Network{Services: subnets}.APIServiceAddr()
		require.NoError(t, err)
		assert.Equal(t, want, got.String())
	}
}

func TestMalformedSubnetsAreRefused(t *testing.T) {
	for _, input := range []string{"", "10.0.0.0", "10.0.0.0/33", "10.0.0.0/8,", "10.0.0.0/8,11.0.0.0/8", "fd00::/64,fd01::/64",
		"10.0.0.0/8,fd00::/64,11.0.0.0/8", "::ffff:10.0.0.0/104", "010.0.0.0/8", "10.0.0.0/8 fd00::/64"} {
		_, err := endpoint.ParseSubnets(input)
		assert.ErrorIs(t, err, endpoint.ErrInvalid, "%q", input)
	}
}

func TestNthCarriesAndNeverOverflows(t *testing.T) {
	for _, c := range []struct {
		subnet string
		n      uint64
		want   string
	}{
		{"10.96.3.4/12", 256, "10.96.1.0"},
		{"2001:db8:1::/64", 10, "2001:db8:1::a"},
		{"2001:db8:1::/64", math.MaxUint64, "2001:db8:1:0:ffff:ffff:ffff:ffff"},
		{"10.0.0.0/29", 10, ""},
		{"255.255.255.0/24", 256, ""},
		{"0.0.0.0/0", math.MaxUint64, ""},
	} {
		got, err := endpoint.Nth(netip.MustParsePrefix(c.subnet), c.n)
		if c.want == "" {
			assert.ErrorIs(t, err, endpoint.ErrInvalid, c.subnet)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.want, got.String())
	}
	_, err := endpoint.Nth(netip.Prefix{}, 0)
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
}

func TestTheZeroNetworkIsKubeadmsDefault(t *testing.T) {
	want := endpoint.Network{Services: endpoint.MustParseSubnets("10.96.0.0/12"), DNSDomain: "cluster.local"}
	assert.Equal(t, want, endpoint.Network{}.WithDefaults())
	assert.Empty(t, want.Pods.All())
}

func TestSubnetsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		v4 := netip.PrefixFrom(randomAddr(random, 4), random.IntN(33))
		v6 := netip.PrefixFrom(randomAddr(random, 16), random.IntN(129))
		got := endpoint.MustParseSubnets(v6.String() + "," + v4.String())
		require.Equal(t, []netip.Prefix{v6.Masked(), v4.Masked()}, got.All())
		require.Equal(t, got, endpoint.MustParseSubnets(got.String()))
	}
}

func FuzzParseSubnets(f *testing.F) {
	f.Add("10.96.0.1/12, fd00::/112", uint64(10))
	f.Fuzz(func(t *testing.T, s string, n uint64) {
		got, err := endpoint.ParseSubnets(s)
		if err != nil {
			return
		}
		require.Equal(t, got, endpoint.MustParseSubnets(got.String()))
		if addr, err := endpoint.Nth(got.Primary(), n); err == nil {
			require.True(t, got.Primary().Contains(addr))
		}
	})
}
