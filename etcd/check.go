package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// CheckRemove returns the error with which [Client.Remove] would refuse to
// remove a member from a cluster in this state, or nil.
func (h Health) CheckRemove(peerURL string) error {
	if _, err := parsePeerURL(peerURL); err != nil {
		return err
	}
	if !h.Quorum {
		return h.lost()
	}
	votesAt := func(m MemberHealth) bool { return !m.Learner && m.HasPeerURL(peerURL) }
	if !slices.ContainsFunc(h.Members, votesAt) {
		return nil
	}
	return Health{Members: slices.DeleteFunc(slices.Clone(h.Members), votesAt)}.checkRemaining()
}

// checkRemaining judges the members that the removal of a voter would leave.
func (h Health) checkRemaining() error {
	switch count := h.tally(); {
	case count.Voters == 0:
		return ErrLastMember
	case count.Healthy < count.Needed:
		return count
	}
	return nil
}

// CheckReplace returns nil if a node with no data may remove the member at its
// peer URL and join in its place: that member has the node's name, it does not
// answer, and the others hold the quorum. Otherwise the error is [ErrNotMember],
// [ErrConflict], [ErrMemberAnswers] or a [*QuorumError].
func (h Health) CheckReplace(name, peerURL string) error {
	found := false
	for _, m := range h.Members {
		switch here := m.HasPeerURL(peerURL); {
		case m.Started() && here != (m.Name == name):
			return conflictWith(m.Member)
		case here && m.Reachable:
			return fmt.Errorf("%s: %w", m.Member, ErrMemberAnswers)
		case here:
			found = true
		}
	}
	if !found {
		return ErrNotMember
	}
	return h.CheckRemove(peerURL)
}

// Find returns the members that go by a name, a peer URL, or an ID as etcdctl
// spells it. Only a name can fit more than one.
func (h Health) Find(member string) (found []MemberHealth) {
	member = strings.TrimSpace(member)
	for _, m := range h.Members {
		if m.Started() && strings.EqualFold(m.Name, member) || strings.EqualFold(fmt.Sprintf("%x", m.ID), member) || m.HasPeerURL(member) {
			found = append(found, m)
		}
	}
	return found
}
