package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// CheckStop returns nil if a member can be stopped for a while at no cost to
// the quorum: the others hold it, or the member has no vote or does not work.
// Otherwise the error is [ErrLastMember] or a [*QuorumError].
func (h Health) CheckStop(peerURL string) error {
	if _, err := parsePeerURL(peerURL); err != nil {
		return err
	}
	i := slices.IndexFunc(h.Members, func(m MemberHealth) bool { return m.HasPeerURL(peerURL) })
	if i < 0 || h.Members[i].Learner || h.Members[i].Err != nil {
		return nil
	}
	count := h.tally()
	if count.Voters == 1 {
		return ErrLastMember
	}
	if count.Healthy--; count.Healthy < count.Needed {
		return count
	}
	return nil
}

// HandOver moves the lead away from a member that is about to stop, which
// spares the cluster an election. It does nothing if the member does not lead,
// or if no other can.
func (c *Client) HandOver(ctx context.Context, peerURL string) error {
	if _, err := parsePeerURL(peerURL); err != nil {
		return fmt.Errorf("hand over etcd's lead: %w", err)
	}
	health, err := c.Health(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(health.Members, func(m MemberHealth) bool { return m.Leader && m.HasPeerURL(peerURL) })
	heirs := slices.DeleteFunc(slices.Clone(health.Members), func(m MemberHealth) bool { return m.Leader || m.Learner || m.Err != nil })
	if i < 0 || len(heirs) == 0 {
		return nil
	}
	return c.handOver(ctx, health.Members[i].Member, heirs)
}

// handOver moves the lead to the most advanced of the healthy members.
func (c *Client) handOver(ctx context.Context, leader Member, healthy []MemberHealth) error {
	heir := slices.MaxFunc(healthy, func(a, b MemberHealth) int { return cmp.Compare(a.AppliedIndex, b.AppliedIndex) })
	current := c.examine(ctx, leader)[0]
	if !current.Leader {
		return nil
	}
	_, err := call(ctx, c, current.at, func(ctx context.Context, conn *grpc.ClientConn) (any, error) {
		return pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: heir.ID})
	})
	if err != nil {
		return fmt.Errorf("hand etcd's lead to %s: %w", heir.Member, err)
	}
	return nil
}
