package etcd

import "slices"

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
