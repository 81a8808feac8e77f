package restart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// electionTime tells a member that is down from an election.
const electionTime = 3 * time.Second

// prepareEtcd makes sure that the cluster can spare the member, and frees it of
// its lead and of its API server, whose clients would otherwise hang.
func (r *round) prepareEtcd(ctx context.Context, j *job) error {
	if err := r.spare(ctx, j); err != nil && (!r.ignoreQuorum || ctx.Err() != nil) {
		if _, refused := errors.AsType[*etcd.QuorumError](err); refused {
			return waitingFor(err, "to run etcd again: restarting it here would cost the quorum")
		}
		return fmt.Errorf("etcd is left running, since it cannot be told whether the cluster can spare it: %w", err)
	} else if err != nil {
		r.doubt = err
	}
	server := r.job(staticpod.APIServer)
	if server == nil || server.old == nil {
		return nil
	}
	if err := Owe(ctx, r.Node, staticpod.APIServer); err != nil {
		return err
	}
	r.Progress("stopping %s, so that its clients move before etcd stops", staticpod.APIServer)
	if err := r.retire(ctx, server); err != nil {
		return fmt.Errorf("stop %s: %w", staticpod.APIServer, err)
	}
	return nil
}

// spare returns nil if the cluster can do without the member, which then does not lead it.
func (r *round) spare(ctx context.Context, j *job) error {
	if j.old == nil {
		return nil
	}
	member := cluster.EtcdMemberOf(j.old)
	client, err := r.Host.ConnectEtcd(ctx, store.Sub(r.Host.Files, cmp.Or(member.PKIDir, r.Config.CertificatesDir())),
		etcd.Options{Endpoints: member.Endpoints, Dial: r.Host.Dial})
	if err == nil {
		if closer, ok := client.(io.Closer); ok {
			defer closer.Close()
		}
		err = checkStop(ctx, client, member.PeerURL)
	}
	count, short := errors.AsType[*etcd.QuorumError](err)
	switch {
	case errors.Is(err, etcd.ErrLastMember):
		return nil
	case short && len(count.Down) == 0:
		r.Warn("etcd has %d members, so the cluster pauses while one restarts", count.Voters)
		return nil
	case short:
		return err
	}
	// One that fails its own probe is of no use to the quorum, whatever else is known.
	if broken := r.etcdBroken(ctx, j); broken != nil {
		if r.ignoreQuorum {
			r.doubt = broken
		}
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	if err := client.HandOver(ctx, member.PeerURL); err != nil {
		r.Warn("etcd may have to elect a leader: %v", err)
	}
	return nil
}

// checkStop gives members that seem down the time to finish an election.
func checkStop(ctx context.Context, client cluster.Etcd, peerURL string) (verdict error) {
	start := time.Now()
	err := wait.For(ctx, func(ctx context.Context) error {
		health, err := client.Health(ctx)
		if verdict = err; err == nil {
			verdict = health.CheckStop(peerURL)
		}
		if count, short := errors.AsType[*etcd.QuorumError](verdict); short && len(count.Down) > 0 && time.Since(start) < electionTime {
			return verdict
		}
		return nil
	})
	return cmp.Or(verdict, err)
}

// etcdBroken says why the node's etcd does not work, or returns nil.
func (r *round) etcdBroken(ctx context.Context, j *job) error {
	ctx, cancel := context.WithTimeout(ctx, 2*electionTime)
	defer cancel()
	if _, pods, err := Pods(ctx, r.Node, staticpod.Etcd); err == nil && !slices.ContainsFunc(runsOf(staticpod.Etcd, pods...), isRunning) {
		return errors.New("etcd does not run")
	}
	if probe, failed := errors.AsType[*wait.ProbeError](wait.ComponentReady(j.old, wait.Options{Dial: r.Host.Dial})(ctx)); failed {
		return probe
	}
	return nil
}

// waitingFor names the members that are down, if err knows them.
func waitingFor(err error, reason string) error {
	waiting := &cluster.WaitingError{Reason: reason}
	if count, ok := errors.AsType[*etcd.QuorumError](err); ok {
		for _, member := range count.Down {
			waiting.Nodes = append(waiting.Nodes, cmp.Or(member.Name, member.String()))
		}
	}
	return waiting
}
