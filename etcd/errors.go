package etcd

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrClosed reports a call on a closed [Client].
	ErrClosed = errors.New("the etcd client is closed")
	// ErrUnreachable reports that no voting member answered.
	ErrUnreachable = errors.New("no etcd member answers")
	// ErrUntrusted reports that an endpoint's certificate, or ours, was refused.
	ErrUntrusted = errors.New("a certificate was refused; check the etcd CA, the names in the server certificate and the clock")
	// ErrNoEndpoints reports a cluster in which [Endpoints] finds no etcd pod.
	ErrNoEndpoints = errors.New("no etcd pod advertises a client URL")
	// ErrNotMember reports that no member has the peer URL given to [Client.Promote].
	ErrNotMember = errors.New("it is not a member; add it as a learner first")
	// ErrConflict reports a member that has the name or the peer URL given to
	// [Client.AddLearner], but not both.
	ErrConflict = errors.New("another member is in the way")
	// ErrMemberAnswers reports a member that [Health.CheckReplace] finds alive.
	ErrMemberAnswers = errors.New("that member answers, so another machine runs it")
	// ErrNeverStarted reports a learner that [Client.Promote] gave up on and removed.
	ErrNeverStarted = errors.New("the learner never started")
	// ErrLastMember reports that [Client.Remove] was given the only voting member.
	// There is no cluster for it to leave.
	ErrLastMember = errors.New("it is the only voting member")
)

func conflictWith(other Member) error {
	return fmt.Errorf("%w: %s has that name or that address; remove it if its node is gone", ErrConflict, other)
}

// BlockedError reports that [Client.AddLearner] did not get its turn, because
// etcd takes one learner at a time.
type BlockedError struct {
	// Learner is the one in the way.
	Learner Member
	// Idle is how long it was seen to make no progress before it counted as
	// stuck. It is zero if the wait ended sooner than that.
	Idle time.Duration
}

func (e *BlockedError) Error() string {
	state := "has not started"
	if e.Learner.Started() {
		state = "has not been promoted"
	}
	message := fmt.Sprintf("etcd takes one learner at a time, and %s %s", e.Learner, state)
	if e.Idle > 0 {
		message += fmt.Sprintf(" and has made no progress for %s; finish that node's join, or evict the learner with Remove or EvictStuckLearner", e.Idle)
	}
	return message
}

// QuorumError reports a removal or a stop that was refused because too few voting members work.
type QuorumError struct {
	// Voters is the size of the cluster that was judged, Healthy how many of
	// them work, and Needed how many must.
	Voters, Healthy, Needed int
	// Down lists those that do not work.
	Down []Member
	// Lost means that the quorum is lost already. Otherwise the numbers are
	// those of the cluster that the change would leave.
	Lost bool
}

func (e *QuorumError) Error() string {
	var down []string
	for _, member := range e.Down {
		down = append(down, member.String())
	}
	verdict, remedy := "etcd would lose its quorum", "first bring back or remove"
	if e.Lost {
		verdict, remedy = "etcd has no quorum", "restore a snapshot, or bring back"
	}
	message := fmt.Sprintf("%s: %d of %d voting members healthy, %d needed", verdict, e.Healthy, e.Voters, e.Needed)
	if len(down) == 0 {
		return message
	}
	return fmt.Sprintf("%s; %s %s", message, remedy, strings.Join(down, ", "))
}
