package etcd_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/etcd"
)

// healthOf has a member for each letter: v votes, d votes but is down, l learns.
func healthOf(members string) etcd.Health {
	health := etcd.Health{Quorum: true}
	for i, kind := range members {
		member := etcd.MemberHealth{Member: etcd.Member{PeerURLs: []string{fmt.Sprintf("https://192.0.2.%d:2380", i+1)}, Learner: kind == 'l'}}
		if kind == 'd' {
			member.Err = errors.New("connection refused")
		}
		health.Members = append(health.Members, member)
	}
	return health
}

func TestCheckRemoveKeepsTheQuorum(t *testing.T) {
	const first = "https://192.0.2.1:2380"
	for _, members := range []string{"vv", "vvv", "dvv", "lv", "lvvd", "vvvd"} {
		health := healthOf(members)
		require.NoError(t, health.CheckRemove(first), members)
		assert.Equal(t, healthOf(members), health, "checking changes nothing")
	}
	for _, members := range []string{"v", "vl"} {
		require.ErrorIs(t, healthOf(members).CheckRemove(first), etcd.ErrLastMember, members)
	}
	for _, members := range []string{"vvd", "vvdl", "vvvdd"} {
		var short *etcd.QuorumError
		require.ErrorAs(t, healthOf(members).CheckRemove(first), &short, members)
		assert.False(t, short.Lost)
		assert.Equal(t, short.Needed-1, short.Healthy)
	}
	require.NoError(t, healthOf("v").CheckRemove("https://192.0.2.9:2380"), "a member that is gone already")
}

func TestCheckRemoveRefusesEverythingWithoutAQuorum(t *testing.T) {
	health := healthOf("vdd")
	health.Quorum = false
	for _, peerURL := range []string{"https://192.0.2.2:2380", "https://192.0.2.9:2380"} {
		var lost *etcd.QuorumError
		require.ErrorAs(t, health.CheckRemove(peerURL), &lost)
		assert.True(t, lost.Lost)
	}
}

func TestCheckStopKeepsTheQuorum(t *testing.T) {
	const first = "https://192.0.2.1:2380"
	for _, members := range []string{"vvv", "dvv", "ddv", "lv", "vvvv", "vvvvd"} {
		require.NoError(t, healthOf(members).CheckStop(first), members)
	}
	require.ErrorIs(t, healthOf("vl").CheckStop(first), etcd.ErrLastMember)
	for _, members := range []string{"vv", "vvd", "vvl", "vvvd", "vvvdd"} {
		var short *etcd.QuorumError
		require.ErrorAs(t, healthOf(members).CheckStop(first), &short, members)
		assert.Equal(t, short.Needed-1, short.Healthy)
	}
}
