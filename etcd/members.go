package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// Member is one member of a cluster.
type Member struct {
	ID uint64
	// Name and ClientURLs are empty until the member first starts.
	Name       string
	PeerURLs   []string
	ClientURLs []string
	// Learner means that it has no vote.
	Learner bool
}

// Started reports whether the member has ever run. It may be down now.
func (m Member) Started() bool { return m.Name != "" }

// HasPeerURL reports whether url, in any spelling, is one of the member's peer URLs.
func (m Member) HasPeerURL(url string) bool {
	peer, err := parsePeerURL(url)
	return err == nil && slices.ContainsFunc(m.PeerURLs, peer.is)
}

// String reads like "cp-2 (https://192.0.2.12:2380)". Until there is a name,
// the ID stands in for it, spelled as etcdctl spells it.
func (m Member) String() string {
	return fmt.Sprintf("%s (%s)", m.label(), strings.Join(m.PeerURLs, ", "))
}

func (m Member) label() string { return cmp.Or(m.Name, fmt.Sprintf("%x", m.ID)) }

// Members lists the members by peer URL, as a quorum of them confirms.
// Where there may be no quorum, use [Client.Health].
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	list, err := retry.Value(ctx, func(ctx context.Context) (roster, error) { return c.list(ctx, confirmed) })
	if err != nil {
		return nil, fmt.Errorf("list the etcd members: %w", err)
	}
	return list.members, nil
}

// roster is the membership, and the voting member that reported it.
type roster struct {
	members []Member
	from    endpoint.Endpoint
}

func (r roster) find(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(r.members, match); i >= 0 {
		return r.members[i], true
	}
	return Member{}, false
}

func (r roster) at(peer memberURL) (Member, bool) {
	return r.find(func(m Member) bool { return slices.ContainsFunc(m.PeerURLs, peer.is) })
}

type consistency bool

const (
	confirmed   consistency = true  // by a quorum, so never stale
	unconfirmed consistency = false // as one member remembers it
)

// list asks every known endpoint and takes the first answer. Learners refuse the request.
func (c *Client) list(ctx context.Context, how consistency) (roster, error) {
	if how == confirmed {
		// Without this, a member that has no leader keeps the request waiting for one.
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	}
	var list roster
	var failures []error
	broadcast(ctx, c, c.endpoints(), func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberListResponse, error) {
		reply, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: bool(how)})
		return reply, cmp.Or(err, c.checkCluster(reply.GetHeader()))
	}, func(a answer[*pb.MemberListResponse]) bool {
		if a.err != nil {
			failures = append(failures, a.err)
			return false
		}
		list = c.learn(a.from, a.reply.GetMembers())
		return true
	})
	if list.from.IsZero() {
		return roster{}, unreachable(failures)
	}
	return list, nil
}

// unreachable joins the failures of all endpoints. It passes if any of them does.
func unreachable(failures []error) error {
	if errors.Is(failures[0], ErrClosed) {
		return ErrClosed
	}
	slices.SortFunc(failures, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	err := fmt.Errorf("%w: %w", ErrUnreachable, failures[0])
	for _, failure := range failures[1:] {
		err = fmt.Errorf("%w; %w", err, failure)
	}
	if slices.ContainsFunc(failures, retry.Temporary) {
		return retry.Again(err)
	}
	return retry.Stop(err)
}

// checkCluster keeps the client to the cluster that answered first: an address
// may pass to another cluster under the same CA.
func (c *Client) checkCluster(header *pb.ResponseHeader) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := header.GetClusterId()
	if c.clusterID = cmp.Or(c.clusterID, id); id != c.clusterID {
		return fmt.Errorf("it belongs to etcd cluster %x, not %x", id, c.clusterID)
	}
	return nil
}

// learn takes in a member list, and with it the endpoints to ask next time.
func (c *Client) learn(from endpoint.Endpoint, members []*pb.Member) roster {
	list := roster{from: from}
	var learned []endpoint.Endpoint
	for _, m := range members {
		member := Member{ID: m.GetID(), Name: m.GetName(), PeerURLs: m.GetPeerURLs(), ClientURLs: m.GetClientURLs(), Learner: m.GetIsLearner()}
		list.members = append(list.members, member)
		learned = append(learned, c.endpointsOf(member)...)
	}
	slices.SortFunc(list.members, func(a, b Member) int { return slices.Compare(a.PeerURLs, b.PeerURLs) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.learned = learned
	return list
}

// endpointsOf returns those of a member's client URLs that this client can use.
func (c *Client) endpointsOf(member Member) (usable []endpoint.Endpoint) {
	for _, url := range member.ClientURLs {
		if at, err := parseURL(url, c.scheme, endpoint.EtcdClientPort); err == nil && at.scheme == c.scheme {
			usable = append(usable, at.Endpoint)
		}
	}
	return usable
}

func (c *Client) endpoints() []endpoint.Endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Clone(c.seeds)
	for _, at := range c.learned {
		if !slices.Contains(all, at) {
			all = append(all, at)
		}
	}
	return all
}

// errLookAgain ends an attempt that may have changed the cluster. Only the next look tells.
var errLookAgain = retry.Again(errors.New("the change is not confirmed yet"))

const watchInterval = 100 * time.Millisecond

// propose sends a change of membership that was decided on the grounds of
// before. Raft silently drops a change that arrives while another is under way,
// and replies get lost, so it stops waiting once the membership differs.
func (c *Client) propose(ctx context.Context, before roster, send func(context.Context, pb.ClusterClient) (any, error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(watchInterval):
			}
			now, err := c.list(ctx, confirmed)
			if err == nil && !slices.EqualFunc(before.members, now.members, func(a, b Member) bool { return a.ID == b.ID && a.Learner == b.Learner }) {
				cancel(errLookAgain)
			}
		}
	})
	_, err := call(ctx, c, before.from, func(ctx context.Context, conn *grpc.ClientConn) (any, error) {
		return send(ctx, pb.NewClusterClient(conn))
	})
	if err == nil || errors.Is(context.Cause(ctx), errLookAgain) {
		return errLookAgain
	}
	return err
}
