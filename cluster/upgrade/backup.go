package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// BackupDir holds, in a folder for each of the last three states that an upgrade
// began from, the manifests and a snapshot of etcd. Only root can read it.
const BackupDir = kubeconfig.DefaultDir + "/tmp/kubeboot-backups"

const (
	snapshotFile = "etcd.db"
	backupsKept  = 3
)

// backUp saves what the node has before its first pod is replaced. A run that
// resumes leaves that as it is.
func (u *run) backUp(ctx context.Context, n *cluster.Node) error {
	if backups := u.journal.Backups; u.resumes() && len(backups) > 0 {
		n.Progress("the backup from before this upgrade is in %s", path.Join(BackupDir, backups[len(backups)-1]))
		return nil
	}
	// A second try from the same state replaces the first one's backup, and no older one.
	name := cmp.Or(u.pod(staticpod.APIServer).running.String(), "unknown")
	if member := u.pod(staticpod.Etcd); member != nil {
		name += "-etcd-" + etcdOf(member.live).String()
	}
	// Room is made first: this disk is often etcd's too.
	kept := append(without(u.journal.Backups, name), name)
	u.journal.Backups = kept[max(0, len(kept)-backupsKept):]
	if err := u.pruneBackups(ctx, n); err != nil {
		return err
	}
	dir := path.Join(BackupDir, name)
	for _, private := range []string{path.Dir(BackupDir), BackupDir, dir} {
		if err := n.Host.Disk.MakePrivateDir(ctx, private); err != nil {
			return err
		}
	}
	if err := u.snapshot(ctx, n, path.Join(dir, snapshotFile)); err != nil && u.pod(staticpod.Etcd) != nil {
		return fmt.Errorf("nothing is upgraded without a snapshot of etcd: %w", err)
	} else if err != nil {
		n.Warn("there is no snapshot of the external etcd, which this upgrade does not touch: %v", err)
	}
	for _, change := range u.pods {
		data, err := n.Manifests().Read(ctx, change.component.FileName())
		if err != nil {
			return err
		}
		err = n.Host.Disk.WriteFrom(ctx, path.Join(dir, change.component.FileName()), func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		if err != nil {
			return err
		}
	}
	n.Progress("backed up to %s", dir)
	u.journal.Open = &attempt{u.version, time.Now().UTC()}
	return u.journal.save(ctx, n)
}

func (u *run) pruneBackups(ctx context.Context, n *cluster.Node) error {
	entries, err := n.Host.Files.List(ctx, BackupDir)
	for _, entry := range entries {
		if name, isDir := strings.CutSuffix(entry, "/"); err == nil && isDir && !slices.Contains(u.journal.Backups, name) {
			err = n.Host.Disk.RemoveAll(ctx, path.Join(BackupDir, name))
		}
	}
	return err
}

func (u *run) snapshot(ctx context.Context, n *cluster.Node, file string) error {
	ctx, cancel := context.WithTimeout(ctx, u.timeouts.EtcdAPICall)
	defer cancel()
	return n.Host.Disk.WriteFrom(ctx, file, func(w io.Writer) error {
		client, done, err := u.connectEtcd(ctx, n)
		if err != nil {
			return err
		}
		defer done()
		snapshot, err := client.Snapshot(ctx, w)
		if err == nil {
			n.Report(store.Change{Name: file, Action: store.Created, Reason: fmt.Sprintf("%d bytes, verified", snapshot.Size)})
		}
		return err
	})
}

// connectEtcd reaches the node's own member, or else the etcd that its API server uses.
func (u *run) connectEtcd(ctx context.Context, n *cluster.Node) (client cluster.Etcd, done func(), err error) {
	files, opts := n.Host.Files, etcd.Options{Dial: n.Host.Dial}
	if pod, err := staticpod.Read(ctx, n.Manifests(), staticpod.Etcd); err == nil {
		member := cluster.EtcdMemberOf(pod)
		files, opts.Endpoints = store.Sub(files, cmp.Or(member.PKIDir, n.Config.CertificatesDir())), member.Endpoints
	} else if u.stored != nil && u.stored.Etcd.External != nil {
		e := u.stored.Etcd.External
		opts.Endpoints, opts.CAFile, opts.CertFile, opts.KeyFile = e.Endpoints, e.CAFile, e.CertFile, e.KeyFile
	} else {
		return nil, nil, err
	}
	if client, err = n.Host.ConnectEtcd(ctx, files, opts); err != nil {
		return nil, nil, err
	}
	return client, func() {
		if closer, ok := client.(io.Closer); ok {
			_ = closer.Close() // it has only read
		}
	}, nil
}

func (u *run) etcdHealth(ctx context.Context, n *cluster.Node) (etcd.Health, error) {
	ctx, cancel := context.WithTimeout(ctx, u.timeouts.EtcdAPICall)
	defer cancel()
	client, done, err := u.connectEtcd(ctx, n)
	if err != nil {
		return etcd.Health{}, err
	}
	defer done()
	return client.Health(ctx)
}
