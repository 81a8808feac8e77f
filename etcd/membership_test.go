package etcd_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func TestGrowsToThreeAndShrinksAgainThoughEveryReplyIsLost(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd35, etcd36} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, version)
			relay := c.newRelay()
			client := c.connect(etcd.Options{Dial: relay.dial})
			nodes := []*node{c.first, c.newNode(), c.newNode()}
			require.NoError(t, c.join(client, nodes[1]))
			require.NoError(t, c.join(client, nodes[2]))
			require.ElementsMatch(t, []string{"cp-1", "cp-2", "cp-3"}, roles(t, client))

			// The leader leaves each time, at first the only member that the client was told of.
			for len(nodes) > 1 {
				health := awaitHealth(t, client, allWell)
				i := max(0, slices.IndexFunc(nodes, func(n *node) bool { return stateOf(health, n).Leader }))
				for _, want := range []store.Action{store.Deleted, store.Unchanged} {
					change, err := client.Remove(t.Context(), nodes[i].peerURL)
					require.NoError(t, err)
					require.Equal(t, want, change.Action)
				}
				nodes = slices.Delete(nodes, i, i+1)
			}
			_, err := client.Remove(t.Context(), nodes[0].peerURL)
			require.ErrorIs(t, err, etcd.ErrLastMember)
			require.Equal(t, []string{nodes[0].name}, roles(t, client))
			assert.Subset(t, relay.lostReplies(), []string{"MemberAdd", "MemberPromote", "MoveLeader", "MemberRemove"})
		})
	}
}

func TestFourNodesJoinAtOnceThroughUnhealthyClusterRefusals(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	var refused, queued atomic.Bool
	var joins errgroup.Group
	for range 4 {
		n, client := c.newNode(), c.connect(etcd.Options{OnWait: func(reason error) {
			refused.CompareAndSwap(false, strings.Contains(reason.Error(), "unhealthy cluster"))
			queued.CompareAndSwap(false, errors.As(reason, new(*etcd.BlockedError)))
		}})
		joins.Go(func() error { return c.join(client, n) })
	}
	require.NoError(t, joins.Wait())
	client := c.connect(etcd.Options{})
	assert.ElementsMatch(t, []string{"cp-1", "cp-2", "cp-3", "cp-4", "cp-5"}, roles(t, client))
	awaitHealth(t, client, allWell)
	assert.True(t, queued.Load())
	t.Log("met the five-second rule:", refused.Load()) // a starved machine outlasts it
}

func TestAnInterruptedJoinIsFinishedByRunningItAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	n := c.newNode()
	add := func(want store.Action) []staticpod.Peer {
		peers, change, err := c.connect(etcd.Options{}).AddLearner(t.Context(), n.name, n.peerURL)
		require.NoError(t, err)
		require.Equal(t, want, change.Action)
		require.ElementsMatch(t, []staticpod.Peer{{Name: "cp-1", URL: c.first.peerURL}, {Name: "cp-2", URL: n.peerURL}}, peers)
		return peers
	}
	add(store.Created)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client := c.connect(etcd.Options{OnWait: func(reason error) {
		if strings.Contains(reason.Error(), "not started") {
			cancel()
		}
	}})
	_, err := client.Promote(ctx, n.peerURL)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "it has not started")
	require.ElementsMatch(t, []string{"cp-1", "()"}, roles(t, client), "cancelling keeps the learner")

	require.NoError(t, c.start(n, add(store.Unchanged)))
	t.Run("a learner first among the endpoints", func(t *testing.T) {
		awaitHealth(t, client, allWell)
		client := c.connect(etcd.Options{Endpoints: []string{n.clientURL, c.newNode().clientURL, c.first.clientURL}})
		for _, want := range []store.Action{store.Updated, store.Unchanged} {
			change, err := client.Promote(t.Context(), n.peerURL)
			require.NoError(t, err)
			require.Equal(t, want, change.Action)
		}
	})
	add(store.Unchanged)
	require.ElementsMatch(t, []string{"cp-1", "cp-2"}, roles(t, client))
}

// These cases share a cluster, and each leaves it with one member.
func TestLearners(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	client := c.connect(etcd.Options{})
	run := func(name string, test func(t *testing.T, n *node)) {
		t.Run(name, func(t *testing.T) {
			n := c.newNode()
			test(t, n)
			_, err := client.Remove(t.Context(), n.peerURL)
			require.NoError(t, err)
			require.Equal(t, []string{"cp-1"}, roles(t, client))
		})
	}

	run("one that never starts is named and removed", func(t *testing.T, n *node) {
		_, _, err := client.AddLearner(t.Context(), n.name, n.peerURL)
		require.NoError(t, err)
		_, err = c.connect(etcd.Options{StartTimeout: 100 * time.Millisecond}).Promote(t.Context(), n.peerURL)
		require.ErrorIs(t, err, etcd.ErrNeverStarted)
		require.ErrorContains(t, err, n.peerURL)
		_, err = client.Promote(t.Context(), n.peerURL)
		require.ErrorIs(t, err, etcd.ErrNotMember)
	})

	run("one that is stuck is named, and evicted only on request", func(t *testing.T, n *node) {
		stuck := c.newNode()
		_, _, err := client.AddLearner(t.Context(), stuck.name, stuck.peerURL)
		require.NoError(t, err)
		opts := etcd.Options{StuckAfter: 200 * time.Millisecond}
		_, _, err = c.connect(opts).AddLearner(t.Context(), n.name, n.peerURL)
		var blocked *etcd.BlockedError
		require.ErrorAs(t, err, &blocked)
		require.True(t, blocked.Learner.HasPeerURL(stuck.peerURL))
		require.Regexp(t, stuck.peerURL+".*has not started.*EvictStuckLearner", err.Error())

		opts.EvictStuckLearner = true
		peers, change, err := c.connect(opts).AddLearner(t.Context(), n.name, n.peerURL)
		require.NoError(t, err)
		require.Len(t, peers, 2)
		require.Contains(t, change.Reason, stuck.peerURL)
	})

	run("one that runs but is abandoned is stuck too, and gets no vote once dead", func(t *testing.T, n *node) {
		require.NoError(t, c.startLearner(client, n))
		awaitHealth(t, client, allWell)
		_, _, err := c.connect(etcd.Options{StuckAfter: 200 * time.Millisecond}).AddLearner(t.Context(), "next", c.newNode().peerURL)
		require.ErrorContains(t, err, n.name+" ("+n.peerURL+") has not been promoted")

		n.process.Stop()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = c.connect(etcd.Options{OnWait: func(reason error) {
			if strings.Contains(reason.Error(), "does not work") {
				cancel()
			}
		}}).Promote(ctx, n.peerURL)
		require.ErrorIs(t, err, context.Canceled)
		require.ElementsMatch(t, []string{"cp-1", "(" + n.name + ")"}, roles(t, client))
	})

	run("two spellings of a peer URL name one member", func(t *testing.T, n *node) {
		_, port, _ := strings.Cut(endpoint.MustParse(n.peerURL).String(), ":")
		_, _, err := client.AddLearner(t.Context(), n.name, "https://[::1]:"+port)
		require.NoError(t, err)
		n.peerURL = " HTTPS://[0:0::0001]:" + port + "/"
		peers, change, err := client.AddLearner(t.Context(), n.name, n.peerURL)
		require.NoError(t, err)
		require.Equal(t, store.Unchanged, change.Action)
		require.Contains(t, peers, staticpod.Peer{Name: n.name, URL: "https://[::1]:" + port})
	})

	run("a name or an address that is taken is refused", func(t *testing.T, n *node) {
		for name, peerURL := range map[string]string{"cp-1": n.peerURL, n.name: c.first.peerURL} {
			_, _, err := client.AddLearner(t.Context(), name, peerURL)
			require.ErrorIs(t, err, etcd.ErrConflict)
			require.ErrorContains(t, err, "cp-1 ("+c.first.peerURL+")")
		}
	})
}

func TestRemovalNeverCostsTheQuorum(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	client := c.connect(etcd.Options{})
	second, third := c.newNode(), c.newNode()
	require.NoError(t, c.join(client, second))
	require.NoError(t, c.join(client, third))

	third.process.Stop()
	health := awaitHealth(t, client, func(h etcd.Health) bool { return h.Quorum && stateOf(h, second).Err == nil })
	assert.False(t, stateOf(health, third).Reachable)
	require.ErrorContains(t, health.Err(), third.clientURL)
	_, err := client.Remove(t.Context(), second.peerURL)
	require.ErrorContains(t, err, "etcd would lose its quorum: 1 of 2 voting members healthy, 2 needed; first bring back or remove cp-3")

	_, err = client.Remove(t.Context(), third.peerURL)
	require.NoError(t, err, "the dead member can go")

	second.process.Stop()
	health = awaitHealth(t, client, func(h etcd.Health) bool { return !h.Quorum })
	assert.True(t, stateOf(health, c.first).Reachable)
	require.ErrorContains(t, health.Err(), "etcd has no quorum")
	_, err = client.Remove(t.Context(), second.peerURL)
	var quorum *etcd.QuorumError
	require.ErrorAs(t, err, &quorum)
	assert.True(t, quorum.Lost)
	assert.Equal(t, 2, quorum.Needed)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}

func TestTheLastTwoMembersLeavingAtOnceLeaveOne(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	client, second := c.connect(etcd.Options{}), c.newNode()
	require.NoError(t, c.join(client, second))
	results := make(chan error, 2)
	for _, n := range []*node{c.first, second} {
		leaver := c.connect(etcd.Options{})
		roles(t, leaver)
		go func() { _, err := leaver.Remove(t.Context(), n.peerURL); results <- err }()
	}
	require.ErrorIs(t, errors.Join(<-results, <-results), etcd.ErrLastMember)
	require.Len(t, roles(t, client), 1)
}
