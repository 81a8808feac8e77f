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

func (r *round) spare(ctx context.Context, j *job) error {
	_, pods, err := Pods(ctx, r.Node, staticpod.Etcd)
	if err != nil || j.old == nil {
		return err
	}
	// One that does not even answer its probe has no vote to lose.
	look, cancel := context.WithTimeout(ctx, electionTime)
	defer cancel()
	probe, failed := errors.AsType[*wait.ProbeError](wait.ComponentReady(j.old, wait.Options{Dial: r.Host.Dial})(look))
	silent := failed && probe.Code == 0 && look.Err() == nil || !slices.ContainsFunc(runsOf(staticpod.Etcd, pods...), isRunning)
	if failed && r.ignoreQuorum {
		r.doubt = probe
	}

	member := cluster.EtcdMemberOf(j.old)
	client, err := r.Host.ConnectEtcd(ctx, store.Sub(r.Host.Files, cmp.Or(member.PKIDir, r.Config.CertificatesDir())),
		etcd.Options{Endpoints: member.Endpoints, Dial: r.Host.Dial})
	if closer, ok := client.(io.Closer); ok && err == nil {
		defer closer.Close()
	}
	var health etcd.Health
	if err == nil {
		health, err = client.Health(ctx)
	}
	if err != nil && silent {
		return nil
	}
	if err == nil && health.Err() != nil && health.CheckStop(member.PeerURL) != nil && !r.ignoreQuorum {
		patient, cancel := context.WithTimeout(ctx, electionTime)
		defer cancel()
		_ = wait.For(patient, func(ctx context.Context) error { // the last look is judged below
			again, err := client.Health(ctx)
			if err != nil {
				return err
			}
			health = again
			return health.CheckStop(member.PeerURL)
		})
	}
	if err == nil {
		err = health.CheckStop(member.PeerURL)
	}
	if count, ok := errors.AsType[*etcd.QuorumError](err); ok && len(count.Down) == 0 {
		r.Warn("etcd has %d members, so the cluster pauses while one restarts", count.Voters)
		return nil
	}
	if errors.Is(err, etcd.ErrLastMember) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := client.HandOver(ctx, member.PeerURL); err != nil {
		r.Warn("etcd may have to elect a leader: %v", err)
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
