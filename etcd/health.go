package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// Alarm is a fault that etcd raises and keeps until it is disarmed.
type Alarm string

// The alarms. Either makes the whole cluster refuse writes.
const (
	NoSpace Alarm = "NOSPACE"
	Corrupt Alarm = "CORRUPT"
)

// Health is the state of a cluster at one moment.
type Health struct {
	Members []MemberHealth
	// Quorum means that a majority of the voting members confirmed a read.
	Quorum bool
}

// MemberHealth is the state of one member.
type MemberHealth struct {
	Member
	// Reachable means that the member answered.
	Reachable bool
	// Err is nil if it answered and has a leader, and otherwise says what is wrong.
	Err error
	// Leader means that it leads the cluster.
	Leader bool
	// Alarms are those raised for this member.
	Alarms []Alarm
	// Version is etcd's, such as "3.6.4".
	Version string
	// DBSize is the size of its database in bytes.
	DBSize int64
	// AppliedIndex says how far it has come through the log.
	AppliedIndex uint64

	at       endpoint.Endpoint
	leaderID uint64
}

// Err returns nil if there is a quorum, every member works and no alarm is
// raised. Otherwise it lists what is wrong, with a [*QuorumError] for a lost quorum.
func (h Health) Err() error {
	var problems []error
	if !h.Quorum {
		problems = append(problems, h.lost())
	}
	for _, m := range h.Members {
		if m.Err != nil {
			problems = append(problems, fmt.Errorf("etcd member %s: %w", m.Member, m.Err))
		}
		for _, alarm := range m.Alarms {
			problems = append(problems, fmt.Errorf("etcd member %s has raised the alarm %s", m.Member, alarm))
		}
	}
	return errors.Join(problems...)
}

// tally counts the voting members.
func (h Health) tally() *QuorumError {
	count := &QuorumError{}
	for _, m := range h.Members {
		if m.Learner {
			continue
		}
		if count.Voters++; m.Err != nil {
			count.Down = append(count.Down, m.Member)
		}
	}
	count.Healthy, count.Needed = count.Voters-len(count.Down), count.Voters/2+1
	return count
}

func (h Health) lost() *QuorumError {
	count := h.tally()
	count.Lost = true
	return count
}

// Health looks at every member once, giving each five seconds to answer. It
// needs no quorum. It fails, with [ErrUnreachable], only if no voting member answers.
func (c *Client) Health(ctx context.Context) (Health, error) {
	list, quorum, err := c.bestList(ctx)
	health := Health{Quorum: quorum}
	if err == nil {
		health.Members = c.examine(ctx, list.members...)
	}
	if ctx.Err() != nil {
		err = errors.Join(retry.Ended(ctx), err)
	}
	if err != nil {
		return Health{}, fmt.Errorf("check etcd's health: %w", err)
	}
	return health, nil
}

// bestList returns the membership as a quorum confirms it, or else as any member remembers it.
func (c *Client) bestList(ctx context.Context) (list roster, quorum bool, err error) {
	if list, err = c.list(ctx, confirmed); err == nil || retry.Over(ctx) {
		return list, err == nil, err
	}
	list, err = c.list(ctx, unconfirmed)
	return list, false, err
}

var (
	errNotStarted = errors.New("it has not started")
	errNoLeader   = errors.New("it has no leader")
)

// examine asks members for their status. A reply counts for the member that
// signs it, whichever address led there.
func (c *Client) examine(ctx context.Context, members ...Member) []MemberHealth {
	if len(members) == 0 {
		return nil
	}
	replies := map[uint64]answer[*pb.StatusResponse]{}
	failures := map[endpoint.Endpoint]error{}
	missing := func(m Member) bool { _, ok := replies[m.ID]; return !ok && m.Started() }
	broadcast(ctx, c, c.endpoints(), func(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
		reply, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		return reply, cmp.Or(err, c.checkCluster(reply.GetHeader()))
	}, func(a answer[*pb.StatusResponse]) bool {
		if failures[a.from] = a.err; a.err == nil {
			replies[a.reply.GetHeader().GetMemberId()] = a
		}
		return !slices.ContainsFunc(members, missing)
	})

	var report []MemberHealth
	for _, member := range members {
		a, answered := replies[member.ID]
		m := MemberHealth{Member: member, Reachable: answered, at: a.from, leaderID: a.reply.GetLeader(),
			Version: a.reply.GetVersion(), DBSize: a.reply.GetDbSize(), AppliedIndex: a.reply.GetRaftAppliedIndex()}
		m.Leader = answered && m.leaderID == member.ID
		switch {
		case answered && m.leaderID == 0:
			m.Err = errNoLeader
		case answered:
		case !member.Started():
			m.Err = errNotStarted
		default:
			for _, at := range c.endpointsOf(member) {
				m.Err = cmp.Or(m.Err, failures[at])
			}
			m.Err = cmp.Or(m.Err, fmt.Errorf("it does not answer at its client URLs %q", member.ClientURLs))
		}
		for _, other := range replies {
			m.Alarms = append(m.Alarms, alarmsOf(member.ID, other.reply.GetErrors())...)
		}
		slices.Sort(m.Alarms)
		m.Alarms = slices.Compact(m.Alarms)
		report = append(report, m)
	}
	return report
}

// A status lists the whole cluster's alarms as text. The typed request for them needs a quorum.
var alarmText = regexp.MustCompile(`memberID:\s*(\d+)\s+alarm:\s*(\w+)`)

func alarmsOf(id uint64, statusErrors []string) (alarms []Alarm) {
	for _, line := range statusErrors {
		if match := alarmText.FindStringSubmatch(line); match != nil && match[1] == strconv.FormatUint(id, 10) {
			alarms = append(alarms, Alarm(match[2]))
		}
	}
	return alarms
}
