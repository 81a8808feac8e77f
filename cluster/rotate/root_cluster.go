package rotate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/store"
)

// rolloutTimeout is how long a run waits for what is expected to pass by itself.
const rolloutTimeout = 3 * time.Minute

// inCluster ends the stage, or names what is in the way.
func (r rotator) inCluster(ctx context.Context, v *visit) error {
	if !v.Config.IsControlPlane() {
		return v.waitingForOthers()
	}
	opts, err := r.proceedOptions(ctx, v)
	if err != nil {
		return err
	}
	var waiting []rotation.Obstacle
	proceed := func(ctx context.Context) error {
		progress, err := rotation.Proceed(ctx, v.client, v.state, opts)
		if v.Report(progress.Changes.Changed()...); err == nil {
			waiting = progress.Waiting
		}
		return err
	}
	allPassing := func() bool {
		return len(waiting) > 0 && !slices.ContainsFunc(waiting, func(o rotation.Obstacle) bool { return !o.Passing })
	}
	if err := proceed(ctx); err != nil {
		return err
	}
	if allPassing() {
		said, next := "", time.Time{}
		err := v.Wait(ctx, rolloutTimeout, func(ctx context.Context) error {
			return retry.Do(ctx, func(ctx context.Context) error {
				start := time.Now()
				if start.Before(next) {
					return retry.Again(errors.New(waiting[0].String()))
				}
				if err := proceed(ctx); err != nil || !allPassing() {
					return err
				}
				// A large cluster gets as long to itself as a look at it takes.
				if next = time.Now().Add(time.Since(start)); waiting[0].Reason != said {
					said = waiting[0].Reason
					v.Progress("waiting for %s", waiting[0])
				}
				return retry.Again(errors.New(waiting[0].String()))
			})
		})
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
			return err
		}
	}
	return waitingForObstacles(waiting)
}

func waitingForObstacles(obstacles []rotation.Obstacle) error {
	details := map[string]string{}
	for _, obstacle := range obstacles {
		details[obstacle.Name] = obstacle.Reason
	}
	return cluster.WaitingFor(details)
}

func (r rotator) proceedOptions(ctx context.Context, v *visit) (rotation.Options, error) {
	opts := rotation.Options{RestartPods: r.RestartPods, AcceptTokenLoss: r.AcceptTokenLoss}
	if key := r.keyFor(v.state); !key.IsZero() {
		opts.Upload = func(ctx context.Context) (store.Changes, error) {
			stored, err := v.storedConfig(ctx)
			if err != nil {
				return nil, err
			}
			changes, err := certshare.Upload(ctx, v.client, v.PKI(), key, (&kubeadmconfig.Config{Cluster: stored}).CertShareOptions(v.Host.Files))
			if err == nil {
				v.Progress("control planes now join with the rotation's certificate key")
			}
			return changes, err
		}
	}
	if r.root != rotation.EtcdCA {
		return opts, nil
	}
	// As a wait, this is left out of a dry run, whose certificates etcd would refuse.
	err := v.Wait(ctx, v.Config.Timeouts().EtcdAPICall, func(ctx context.Context) error {
		client, err := v.Etcd(ctx)
		if err != nil {
			return err
		}
		members, err := client.Members(ctx)
		for _, member := range members {
			if peer, err := endpoint.Parse(append(member.PeerURLs, "")[0]); err == nil {
				opts.EtcdHosts = append(opts.EtcdHosts, peer.Host())
			}
		}
		return err
	})
	return opts, err
}
