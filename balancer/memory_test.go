package balancer

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/store"
)

func TestAServerIsForgottenAfterAWeekUnlisted(t *testing.T) {
	gone, live, named := endpoint.MustParse("192.0.2.1"), endpoint.MustParse("192.0.2.2"), endpoint.MustParse("api.example.com")
	now, current := time.Now(), []endpoint.Endpoint{live}
	known := merge([]remembered{{Address: gone}, {Address: named}}, current, named, now)
	assert.Len(t, merge(known, current, named, now.Add(forgetAfter-time.Hour)), 3)
	assert.Equal(t, []remembered{known[0], known[2]}, merge(known, current, named, now.Add(forgetAfter+time.Hour)))
}

func TestMemoryRoundTrip(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), &store.Memory{}
	for range 50 {
		var known []remembered
		for range 1 + random.IntN(maxServers) {
			addr := netip.AddrFrom16([16]byte{0xfd, byte(random.Uint32()), 15: byte(random.Uint32())})
			known = append(known, remembered{endpoint.FromAddr(addr, 1+uint16(random.UintN(65535))), time.Unix(random.Int64N(1<<32), 0).UTC()})
		}
		require.NoError(t, saveMemory(t.Context(), s, known))
		loaded, err := loadMemory(t.Context(), s)
		require.NoError(t, err)
		assert.Equal(t, known, loaded)
	}
}

func FuzzLists(f *testing.F) {
	f.Add([]byte(`{"endpoints": [{"addresses": ["192.0.2.1"]}], "ports": [{"port": 6443}, {}]}`))
	f.Add([]byte(`{"subsets": [{"addresses": [{"ip": "2001:db8::1"}], "ports": [{"port": 65536}]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		fromSlice, _ := readSlice(data)
		fromEndpoints, _ := readEndpoints(data)
		for _, server := range append(fromSlice, fromEndpoints...) {
			assert.NotZero(t, server.Port())
		}
	})
}
