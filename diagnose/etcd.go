package diagnose

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	remedyNoSpace     = `compact and defragment each member, or raise --quota-backend-bytes; then run "etcdctl alarm disarm"`
	remedyQuorum      = `bring the members that are down back; if most are gone for good, run "etcd restore" (repair.RestoreEtcd) on one node, from a snapshot or its surviving data, and join the others again`
	remedyMemberDown  = `bring that node back; if it lost its disk, "join --control-plane" (cluster.Join) on it replaces the member; if it is gone for good, run "etcd remove" (repair.RemoveEtcdMember) before another fails`
	remedyUnreachable = "see that etcd runs at these addresses, and that this node's etcd certificates are the cluster's"
	remedyLearner     = `start etcd on that node and run its join again, or remove the member with "etcd remove" (repair.RemoveEtcdMember)`
)

// etcdFindings asks the etcd that this node's API server uses, stacked or
// external, with the API server's own credentials.
func (l *look) etcdFindings(ctx context.Context) Findings {
	flag := func(name string) string { return l.flag(staticpod.APIServer, name) }
	servers, files := flag("etcd-servers"), l.Machine.Files
	if servers == "" {
		return nil
	}
	if flag("etcd-cafile") == "" {
		files = nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	var health etcd.Health
	client, err := etcd.Connect(ctx, files, etcd.Options{
		Endpoints: strings.Split(servers, ","), Dial: l.Machine.Dial,
		CAFile: flag("etcd-cafile"), CertFile: flag("etcd-certfile"), KeyFile: flag("etcd-keyfile"),
	})
	if err == nil {
		defer client.Close()
		health, err = client.Health(ctx)
	}
	if err != nil {
		return Findings{newFinding(EtcdUnreachable, servers, remedyUnreachable, err.Error())}
	}
	return judgeEtcd(health)
}

// restoreFindings notices a restore that has the control plane stopped.
func (l *look) restoreFindings(ctx context.Context) Findings {
	parked := path.Join(l.KubernetesDir, "manifests", etcd.ParkedName(staticpod.Etcd))
	if _, err := l.Machine.Files.Read(ctx, parked); err != nil {
		return nil
	}
	return Findings{newFinding(EtcdHalfRestored, "etcd", `unless it is running now, run the same "etcd restore" (repair.RestoreEtcd) again`,
		"a restore has stopped the control plane, and keeps etcd's manifest as "+parked)}
}

// lostElections reads a lost quorum off a member's log. One that starts without
// a quorum, as after a power cut, serves no client and so cannot be asked.
func lostElections(log []string) Findings {
	const conclusive = 3
	lost := 0
	for _, line := range slices.Backward(log) {
		if strings.Contains(line, "elected leader") {
			break
		}
		if strings.Contains(line, "is starting a new election") {
			if lost++; lost == conclusive {
				return Findings{newFinding(EtcdNoQuorum, "etcd", remedyQuorum, "this node's member reaches too few others to elect a leader", plain(line))}
			}
		}
	}
	return nil
}

func judgeEtcd(health etcd.Health) (found Findings) {
	var states, full, corrupt []string
	for _, m := range health.Members {
		if m.Err != nil && !m.Learner {
			states = append(states, fmt.Sprintf("%s: %v", m.Member, m.Err))
		}
		if slices.Contains(m.Alarms, etcd.NoSpace) {
			full = append(full, fmt.Sprintf("%s has raised NOSPACE with a database of %d KiB, so the cluster refuses writes", m.Member, m.DBSize>>10))
		}
		if slices.Contains(m.Alarms, etcd.Corrupt) {
			corrupt = append(corrupt, fmt.Sprintf("%s has raised CORRUPT, so the cluster refuses writes", m.Member))
		}
	}
	if full != nil {
		found = append(found, newFinding(EtcdNoSpace, "etcd", remedyNoSpace, full...))
	}
	if corrupt != nil {
		found = append(found, newFinding(EtcdCorrupt, "etcd", "remove that member and join its node again, or restore etcd from a snapshot", corrupt...))
	}
	if !health.Quorum {
		return append(found, newFinding(EtcdNoQuorum, "etcd", remedyQuorum, append([]string{"no majority of the voting members confirms a read"}, states...)...))
	}
	for _, m := range health.Members {
		switch {
		case m.Err == nil:
		case m.Learner:
			found = append(found, newFinding(EtcdLearnerStuck, m.String(), "unless that node is joining now, "+remedyLearner, m.Err.Error()))
		default:
			found = append(found, newFinding(EtcdMemberDown, m.String(), remedyMemberDown, m.Err.Error()))
		}
	}
	return found
}

// explainEtcd knows the errors of package etcd that carry details.
func explainEtcd(err error) (Finding, bool) {
	if blocked, ok := errors.AsType[*etcd.BlockedError](err); ok {
		return newFinding(EtcdLearnerStuck, blocked.Learner.String(), remedyLearner, err.Error()), true
	}
	if quorum, ok := errors.AsType[*etcd.QuorumError](err); ok && quorum.Lost {
		return newFinding(EtcdNoQuorum, "etcd", remedyQuorum, err.Error()), true
	} else if ok {
		return newFinding(EtcdMemberDown, "etcd", "bring back or remove the members that are down first", err.Error()), true
	}
	return Finding{}, false
}
