package repair

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/store"
)

// EtcdHealth reports on each member of the etcd that a control plane is part
// of. It needs no quorum, and does not wait for another run on the node.
func EtcdHealth(ctx context.Context, host cluster.Host) (health etcd.Health, err error) {
	_, err = etcdPlan("members", host, func(ctx context.Context, _ *cluster.Node, client cluster.Etcd) (err error) {
		health, err = client.Health(ctx)
		return err
	}).DryRun().Run(ctx)
	return health, err
}

// RemoveEtcdMember returns the plan that takes a member or a learner out of
// etcd, from any control plane. Give its name, its peer URL or its ID. A leader
// first hands over, and a removal that would cost the quorum is refused with an
// [*etcd.QuorumError]. One that is not there gives a warning. Its Node stays.
func RemoveEtcdMember(host cluster.Host, member string) cluster.Plan {
	return etcdPlan("remove", host, func(ctx context.Context, node *cluster.Node, client cluster.Etcd) error {
		health, err := client.Health(ctx)
		if err != nil {
			return err
		}
		found := health.Find(member)
		switch {
		case len(found) > 1:
			return fmt.Errorf("%q fits %s: give the peer URL of one", member, etcdNames(found))
		case len(found) == 0 && !health.Quorum:
			return health.Err() // one member's memory may be out of date
		case len(found) == 0:
			node.Warn("%q is not a member, so nothing is removed; the members are %s", member, etcdNames(health.Members))
			return nil
		}
		change, err := client.Remove(ctx, found[0].PeerURLs[0])
		if err != nil {
			return err
		}
		if node.Report(change); found[0].Reachable {
			node.Warn("%s is alive, and the API server beside it does not work without it: reset that node", found[0].Member)
		}
		return nil
	})
}

// SnapshotEtcd returns the plan that saves a snapshot to a file on a control
// plane, in constant memory. The file appears, or is replaced, only once the
// whole snapshot is verified. It holds every Secret, so only its owner can read it.
func SnapshotEtcd(host cluster.Host, file string) cluster.Plan {
	file = etcdPath(host, file)
	return etcdPlan("snapshot", host, func(ctx context.Context, node *cluster.Node, client cluster.Etcd) error {
		health, err := client.Health(ctx)
		if err != nil {
			return err
		}
		if !health.Quorum {
			node.Warn("etcd has no quorum, so the snapshot may lack the last writes")
		}
		change := store.Change{Name: file, Action: store.Created}
		err = node.Host.Disk.WriteFrom(ctx, file, func(w io.Writer) error {
			snapshot, err := client.Snapshot(ctx, w)
			change.Reason = fmt.Sprintf("%d bytes, verified, SHA-256 %s", snapshot.Size, snapshot.Digest)
			return err
		})
		if err == nil {
			node.Report(change)
		}
		return err
	})
}

func etcdPlan(step string, host cluster.Host, run func(context.Context, *cluster.Node, cluster.Etcd) error) cluster.Plan {
	return cluster.NewPlan("etcd", host, cluster.Step{Name: step, Run: func(ctx context.Context, node *cluster.Node) error {
		client, err := node.Etcd(ctx)
		if err != nil {
			return err
		}
		return run(ctx, node, client)
	}})
}

func etcdNames(members []etcd.MemberHealth) string {
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.String()
	}
	return strings.Join(names, ", ")
}

func etcdPath(host cluster.Host, file string) string {
	if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join("/", host.WorkDir, file)
}
