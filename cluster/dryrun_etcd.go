package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// dryEtcd reads the real membership, and changes none of it.
type dryEtcd struct {
	Etcd
	plan *dryrun.Plan

	mu      sync.Mutex
	removed []string
}

// Members leaves out those that would have been removed.
func (d *dryEtcd) Members(ctx context.Context) ([]etcd.Member, error) {
	members, err := d.Etcd.Members(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(members, func(m etcd.Member) bool { return slices.ContainsFunc(d.removed, m.HasPeerURL) }), err
}

func (d *dryEtcd) would(verb, peerURL string, action store.Action) store.Change {
	if action != store.Unchanged {
		d.plan.AddAction("%s etcd member %s", verb, peerURL)
	}
	return store.Change{Name: "etcd member " + peerURL, Action: action}
}

func (d *dryEtcd) AddLearner(ctx context.Context, name, peerURL string) ([]staticpod.Peer, store.Change, error) {
	members, err := d.Members(ctx)
	if err != nil {
		return nil, store.Change{}, err
	}
	peers, action := []staticpod.Peer{{Name: name, URL: peerURL}}, store.Created
	for _, member := range members {
		if member.HasPeerURL(peerURL) {
			action = store.Unchanged
			continue
		}
		for _, url := range member.PeerURLs {
			peers = append(peers, staticpod.Peer{Name: member.Name, URL: url})
		}
	}
	return peers, d.would("add", peerURL, action), nil
}

func (d *dryEtcd) Promote(ctx context.Context, peerURL string) (store.Change, error) {
	members, err := d.Members(ctx)
	if err != nil {
		return store.Change{}, err
	}
	if member, known := findMember(members, peerURL); known && !member.Learner {
		return d.would("promote", peerURL, store.Unchanged), nil
	}
	return d.would("promote", peerURL, store.Updated), nil
}

func (d *dryEtcd) Remove(ctx context.Context, peerURL string) (store.Change, error) {
	health, err := d.Health(ctx)
	if err != nil {
		return store.Change{}, err
	}
	if err := health.CheckRemove(peerURL); err != nil {
		return store.Change{}, fmt.Errorf("remove etcd member %s: %w", peerURL, err)
	}
	for _, member := range health.Members {
		if member.HasPeerURL(peerURL) {
			d.mu.Lock()
			d.removed = append(d.removed, peerURL)
			d.mu.Unlock()
			return d.would("remove", peerURL, store.Deleted), nil
		}
	}
	return d.would("remove", peerURL, store.Unchanged), nil
}

// HandOver is not listed: who leads may differ by the time of the real run.
func (*dryEtcd) HandOver(context.Context, string) error { return nil }
