package etcd

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// AddLearner makes room for a new member, and returns the --initial-cluster
// that it must start with. If the member is there already, as a learner or a
// voter, nothing changes.
//
// etcd takes one learner at a time, so AddLearner waits its turn while another
// node's learner makes progress. If that one is stuck for [Options].StuckAfter,
// the error is a [*BlockedError]. It also waits out the five seconds for which
// etcd refuses additions after a member has connected.
func (c *Client) AddLearner(ctx context.Context, name, peerURL string) ([]staticpod.Peer, store.Change, error) {
	peer, err := parsePeerURL(peerURL)
	if err != nil {
		return nil, store.Change{}, fmt.Errorf("add an etcd learner: %w", err)
	}
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == ',' || r == '=' || r == ' ' || !unicode.IsPrint(r) }) {
		return nil, store.Change{}, fmt.Errorf("add etcd learner %s: the name %q must be one word with no comma or equals sign", peer, name)
	}
	ctx, cancel := withJoinTimeout(ctx)
	defer cancel()
	change := unchanged(peer)
	var peers []staticpod.Peer
	var ahead progress
	err = c.poll(ctx, func(ctx context.Context) error {
		list, err := c.list(ctx, confirmed)
		if err != nil {
			return err
		}
		self, added := list.at(peer)
		if other, ok := list.find(func(m Member) bool { return m.Started() && (m.Name == name) != (m.ID == self.ID) }); ok {
			return conflictWith(other)
		}
		if added {
			peers = initialCluster(list, self.ID, name, peer)
			return nil
		}
		if learner, ok := list.find(func(m Member) bool { return m.Learner }); ok {
			// Asking anyway could displace that learner's promotion in the log.
			return c.waitBehind(ctx, list, learner, &ahead, &change)
		}
		change.Action = store.Created
		return c.propose(ctx, list, func(ctx context.Context, cluster pb.ClusterClient) (any, error) {
			return cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{peer.String()}, IsLearner: true})
		})
	})
	if err != nil {
		return nil, store.Change{}, fmt.Errorf("add etcd learner %s (%s): %w", name, peer, err)
	}
	return peers, change, nil
}

func initialCluster(list roster, self uint64, name string, peer memberURL) (peers []staticpod.Peer) {
	for _, member := range list.members {
		if member.ID == self {
			member.Name = name
		}
		for _, url := range member.PeerURLs {
			if peer.is(url) {
				url = peer.String()
			}
			peers = append(peers, staticpod.Peer{Name: member.label(), URL: url})
		}
	}
	return peers
}

// progress follows a learner towards its promotion.
type progress struct {
	id      uint64
	started bool
	lag     uint64
	since   time.Time
}

// unknownLag is the lag of a learner that does not answer.
const unknownLag = math.MaxUint64

// idle returns the time since the learner appeared, started or came closer to
// the leader than ever. Merely keeping up is no progress: an abandoned learner
// does that for ever.
func (p *progress) idle(learner Member, lag uint64) time.Duration {
	if learner.ID != p.id || learner.Started() != p.started || lag < p.lag {
		*p = progress{learner.ID, learner.Started(), lag, time.Now()}
	}
	return time.Since(p.since)
}

func (c *Client) waitBehind(ctx context.Context, list roster, learner Member, ahead *progress, change *store.Change) error {
	limit := cmp.Or(c.opts.StuckAfter, DefaultStuckAfter)
	// The lag takes longer to measure, and matters only once the wait grows long.
	lag := uint64(unknownLag)
	if ahead.idle(learner, lag) >= limit/4 && learner.Started() {
		lag = lagOf(learner.ID, c.examine(ctx, list.members...))
	}
	switch {
	case ahead.idle(learner, lag) < limit:
		return retry.Again(&BlockedError{Learner: learner})
	case !c.opts.EvictStuckLearner:
		return &BlockedError{Learner: learner, Idle: limit}
	}
	// Measuring took time, in which the learner may have gained a vote.
	list, err := c.list(ctx, confirmed)
	if _, still := list.find(func(m Member) bool { return m.ID == learner.ID && m.Learner }); !still {
		return cmp.Or(err, errLookAgain)
	}
	change.Reason = fmt.Sprintf("evicted the stuck learner %s", learner)
	return c.proposeRemoval(ctx, list, learner)
}

func lagOf(id uint64, members []MemberHealth) uint64 {
	var newest uint64
	for _, m := range members {
		newest = max(newest, m.AppliedIndex)
	}
	for _, m := range members {
		if m.ID == id && m.Reachable {
			return newest - m.AppliedIndex
		}
	}
	return unknownLag
}

// Promote waits until the learner has started, answers and has caught up, and
// then gives it a vote. A member that has one is left as it is.
//
// A learner that does not start within [Options].StartTimeout is removed, so
// that it blocks no other node, and the error is [ErrNeverStarted]. If ctx ends
// first the learner stays, and the same calls resume the join.
func (c *Client) Promote(ctx context.Context, peerURL string) (store.Change, error) {
	peer, err := parsePeerURL(peerURL)
	if err != nil {
		return store.Change{}, fmt.Errorf("promote an etcd learner: %w", err)
	}
	ctx, cancel := withJoinTimeout(ctx)
	defer cancel()
	change := unchanged(peer)
	start, limit := time.Now(), cmp.Or(c.opts.StartTimeout, DefaultStartTimeout)
	var gaveUp bool
	err = c.poll(ctx, func(ctx context.Context) error {
		list, err := c.list(ctx, confirmed)
		if err != nil {
			return err
		}
		member, found := list.at(peer)
		switch {
		case !found && gaveUp:
			return fmt.Errorf("%w in %s, and was removed; check that node's kubelet, the etcd image and the way to its peer port, then join again",
				ErrNeverStarted, limit)
		case !found:
			return ErrNotMember
		case !member.Learner:
			return nil
		case gaveUp, !member.Started() && time.Since(start) >= limit:
			gaveUp = true
			return c.proposeRemoval(ctx, list, member)
		case !member.Started():
			return retry.Again(errNotStarted)
		}
		// etcd would promote a learner that caught up and then died, and a
		// cluster of two cannot work without it.
		if err := c.examine(ctx, member)[0].Err; err != nil {
			return retry.Again(fmt.Errorf("it has started, but does not work: %w", err))
		}
		change.Action, change.Reason = store.Updated, "promoted to a voting member"
		return c.propose(ctx, list, func(ctx context.Context, cluster pb.ClusterClient) (any, error) {
			return cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: member.ID})
		})
	})
	if err != nil {
		return store.Change{}, fmt.Errorf("promote etcd learner %s: %w", peer, err)
	}
	return change, nil
}

func unchanged(peer memberURL) store.Change {
	return store.Change{Name: "etcd member " + peer.String(), Action: store.Unchanged}
}

func withJoinTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, DefaultJoinTimeout)
}
