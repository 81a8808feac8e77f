package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// electionPatience tells a lost quorum from an election.
	electionPatience = 5 * time.Second
	// maxHandovers keeps two members that leave together from passing the lead to and fro.
	maxHandovers = 3
)

// Remove takes a member out of the cluster. One that is not there is no error.
// A leader first hands over to another member, which spares the cluster an
// election. Stop the member's etcd afterwards, not before.
//
// Remove refuses with [ErrLastMember], and with a [*QuorumError] if too few
// working members would remain or there is no quorum now.
func (c *Client) Remove(ctx context.Context, peerURL string) (store.Change, error) {
	peer, err := parsePeerURL(peerURL)
	if err != nil {
		return store.Change{}, fmt.Errorf("remove an etcd member: %w", err)
	}
	removal := removal{client: c, peer: peer, change: unchanged(peer)}
	if err := c.poll(ctx, removal.attempt); err != nil {
		return store.Change{}, fmt.Errorf("remove etcd member %s: %w", peer, err)
	}
	return removal.change, nil
}

type removal struct {
	client    *Client
	peer      memberURL
	change    store.Change
	lostSince time.Time
	doubted   bool
	handovers int
	proposals int
}

func (r *removal) attempt(ctx context.Context) error {
	list, quorum, err := r.client.bestList(ctx)
	if err != nil {
		return err
	}
	member, found := list.at(r.peer)
	if quorum {
		r.lostSince = time.Time{}
	}
	switch {
	case !quorum:
		r.lostSince = cmp.Or(r.lostSince, time.Now())
		lost := Health{Members: r.client.examine(ctx, list.members...)}.lost()
		if time.Since(r.lostSince) < electionPatience || lost.Healthy >= lost.Needed || retry.Over(ctx) {
			return retry.Again(lost)
		}
		return lost
	case !found:
		return nil
	case !member.Learner:
		return r.removeVoter(ctx, list, member)
	}
	r.change.Action = store.Deleted
	return r.client.proposeRemoval(ctx, list, member)
}

func (r *removal) removeVoter(ctx context.Context, list roster, member Member) error {
	// The member itself is not waited for: it may be on a machine that is gone.
	others := slices.DeleteFunc(slices.Clone(list.members), func(m Member) bool { return m.Learner || m.ID == member.ID })
	rest := Health{Members: r.client.examine(ctx, others...)}
	if err := ctx.Err(); err != nil {
		return err
	}
	refusal, doubted := rest.checkRemaining(), r.doubted
	switch r.doubted = refusal != nil; {
	case errors.Is(refusal, ErrLastMember), r.doubted && doubted:
		return refusal
	case r.doubted:
		// An election, or another removal since the list was read, looks the same.
		return retry.Again(refusal)
	}
	healthy := slices.DeleteFunc(rest.Members, func(m MemberHealth) bool { return m.Err != nil })
	if healthy[0].leaderID == member.ID && r.handovers < maxHandovers {
		r.handovers++
		_ = r.client.handOver(ctx, member, healthy) // if it fails, the removal costs an election and no more
		return errLookAgain
	}
	// Each member judges a removal by the age of its own connections, so they take turns.
	list.from = healthy[r.proposals%len(healthy)].at
	r.proposals++
	r.change.Action = store.Deleted
	return r.client.proposeRemoval(ctx, list, member)
}

func (c *Client) proposeRemoval(ctx context.Context, list roster, member Member) error {
	return c.propose(ctx, list, func(ctx context.Context, cluster pb.ClusterClient) (any, error) {
		return cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: member.ID})
	})
}
