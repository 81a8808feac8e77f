package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/staticpod"
)

// ErrEtcdDataKept reports a reset that stopped because the node could not leave etcd.
var ErrEtcdDataKept = errors.New("this node could not leave etcd, so its data is kept and nothing is reset")

// reachTimeout bounds each search for a member that answers. A reset is often
// run because none does.
const reachTimeout = 10 * time.Second

func leaveEtcd(discard bool) stepFunc {
	return func(ctx context.Context, n *Node) error {
		member, err := n.localMember(ctx)
		if err != nil {
			n.Warn("%v", err)
		}
		if recorded := n.recorded().Etcd; recorded != nil {
			kept := *cmp.Or(member, recorded)
			kept.Endpoints, kept.Left = slices.Concat(recorded.Endpoints, kept.Endpoints), recorded.Left
			member = &kept
		}
		if member == nil && err != nil && !discard {
			return fmt.Errorf("%w: its manifest is unreadable: %w", ErrEtcdDataKept, err)
		}
		if member == nil {
			n.note("this node runs no etcd")
			return nil
		}
		if !member.Left {
			if err := n.confirmLeaving(ctx, member, discard); err != nil {
				return err
			}
			member.Left = true
		}
		n.rememberIfPossible(ctx, func(r *record) { r.Etcd, r.Resetting = member, true })
		return n.deleteMember(ctx, member)
	}
}

// confirmLeaving returns nil once the member's data may go.
func (n *Node) confirmLeaving(ctx context.Context, member *etcdRecord, discard bool) error {
	err := n.removeMember(ctx, member)
	alone := n.recorded().neverOpened() && len(member.Endpoints) <= 1
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return err
	case alone || errors.Is(err, etcd.ErrLastMember):
		n.Progress("this node is etcd's only member")
	case discard || !n.hasEtcdData(ctx, member):
		n.Warn("the member %s may still be in its cluster; remove it from another control plane: %v", member.PeerURL, err)
	default:
		return fmt.Errorf("%w: %w\nMend etcd and reset again, or have %s deleted all the same with DiscardEtcdData (--discard-etcd-data)",
			ErrEtcdDataKept, err, member.memberDir())
	}
	return nil
}

func (n *Node) removeMember(ctx context.Context, member *etcdRecord) error {
	client, health, err := n.findMembers(ctx, member)
	if err != nil {
		// This node's member is down. The cluster may know of others.
		member.Endpoints = append(member.Endpoints, n.advertisedEndpoints(ctx)...)
		err = retryFor(ctx, reachTimeout, func(ctx context.Context) (err error) {
			client, health, err = n.findMembers(ctx, member)
			return err
		})
	}
	if err != nil {
		return err
	}
	// A removed member stops, so a run that is cut short can ask only the others.
	if len(health.Members) > 1 {
		for _, other := range health.Members {
			member.Endpoints = append(member.Endpoints, other.ClientURLs...)
		}
		slices.Sort(member.Endpoints)
		member.Endpoints = slices.Compact(member.Endpoints)
		n.rememberIfPossible(ctx, func(r *record) { r.Etcd = member })
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().EtcdAPICall)
	defer cancel()
	return n.didOne(client.Remove(ctx, member.PeerURL))
}

func retryFor(ctx context.Context, timeout time.Duration, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retry.Do(ctx, func(ctx context.Context) error {
		err := attempt(ctx)
		if errors.Is(err, etcd.ErrUnreachable) {
			return retry.Again(err)
		}
		return err
	})
}

func (n *Node) findMembers(ctx context.Context, member *etcdRecord) (Etcd, etcd.Health, error) {
	client, err := n.connectEtcd(ctx, n.Host.folder(cmp.Or(member.PKIDir, n.Config.CertificatesDir())), etcd.Options{Endpoints: member.Endpoints})
	if err != nil {
		return nil, etcd.Health{}, err
	}
	health, err := client.Health(ctx)
	return client, health, err
}

// advertisedEndpoints asks the API server for the members, if it answers.
func (n *Node) advertisedEndpoints(ctx context.Context) []string {
	client, err := n.Client(ctx)
	if err != nil || !answers(ctx, client) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	endpoints, _ := etcd.Endpoints(ctx, client)
	return endpoints
}

// deleteMember stops etcd, and deletes what is etcd's in its folders.
func (n *Node) deleteMember(ctx context.Context, member *etcdRecord) error {
	if err := n.stopPods(ctx); err != nil {
		return err
	}
	if err := n.deleteMemberData(ctx, member); err != nil {
		return err
	}
	return n.removeFiles(ctx, staticpod.DefaultManifestsDir, staticpod.Etcd.FileName())
}

func (n *Node) deleteMemberData(ctx context.Context, member *etcdRecord) error {
	if member.DataDir == "" {
		n.Warn("etcd's manifest does not say where on this node its data is, so none is deleted")
	} else if err := n.emptyDir(ctx, member.DataDir, func(entry string) bool { return entry != "member/" && entry != "member" }); err != nil {
		return err
	}
	if member.WALDir == "" {
		return nil
	}
	return n.emptyDir(ctx, member.WALDir, func(entry string) bool { return path.Ext(entry) != ".wal" && path.Ext(entry) != ".tmp" })
}
