package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// ErrEtcdHasQuorum reports a restore that was refused because etcd works.
var ErrEtcdHasQuorum = errors.New("etcd has its quorum")

// ErrNoRestoreTool reports a restore that was refused because no program that
// can restore was seen to run. Set Image or Etcdutl in [RestoreOptions].
var ErrNoRestoreTool = errors.New("there is no tool to restore etcd with")

// RestoreOptions says what to restore etcd from. Set Snapshot or SurvivingData.
type RestoreOptions struct {
	// Snapshot is a snapshot's path on the node.
	Snapshot string
	// SurvivingData restores from the database that this node's member has.
	SurvivingData bool
	// Image has the tool to restore with, which runs as a static pod: etcdutl,
	// or else an etcdctl that restores, as that of etcd 3.5 does. The default is
	// the member's image. Another must be of the member's minor version.
	Image string
	// Etcdutl is such a program on the node, to use instead of an image.
	Etcdutl string
	// Again begins anew, though the node's last restore had the same source.
	Again bool
}

// RestoreEtcd returns the plan that makes a control plane the only member of a
// new etcd cluster, for when the quorum is lost for good. The others then join
// again. The revision jumps ahead, so that every controller lists again, and
// the old data stays in the data directory as member.before-TIME.
//
// Before anything is touched, a truncated snapshot is refused with
// [etcd.ErrBadSnapshot], and a cluster that works with [ErrEtcdHasQuorum],
// unless it is one member that goes back to a snapshot. The tool is tried
// before anything is stopped: see [ErrNoRestoreTool]. A dry run starts no pod,
// so it tries only a tool on the node.
//
// Repeating a restore that has worked changes nothing. If the tool fails, the
// node goes on with its old data.
func RestoreEtcd(host cluster.Host, opts RestoreOptions) cluster.Plan {
	if opts.Snapshot != "" {
		opts.Snapshot = etcdPath(host, opts.Snapshot)
	}
	step := func(name string, run func(*etcdRestore, context.Context) error, after ...string) cluster.Step {
		return cluster.Step{Name: name, After: after, Run: func(ctx context.Context, node *cluster.Node) error {
			r, err := openEtcdRestore(ctx, node, opts)
			if err != nil {
				return err
			}
			return run(r, ctx)
		}}
	}
	return cluster.NewPlan("etcd", host,
		step("check", (*etcdRestore).check),
		step("restore", (*etcdRestore).build, "check"),
		step("swap-data", (*etcdRestore).swap, "restore"),
		step("start", (*etcdRestore).start, "swap-data"),
	)
}

// etcdRestore is what a step knows. All of it is read off the node, so that a
// step does the same whether or not the run before was cut short.
type etcdRestore struct {
	*cluster.Node
	opts    RestoreOptions
	pod     *corev1.Pod
	member  cluster.EtcdMember
	journal etcdJournal
}

func openEtcdRestore(ctx context.Context, node *cluster.Node, opts RestoreOptions) (r *etcdRestore, err error) {
	if (opts.Snapshot != "") == opts.SurvivingData {
		return nil, errors.New("restore either from a snapshot or from the surviving data")
	}
	if opts.Image != "" && opts.Etcdutl != "" {
		return nil, errors.New("restore either with an image or with a program on the node")
	}
	r = &etcdRestore{Node: node, opts: opts}
	if r.pod, err = r.manifest(ctx, staticpod.Etcd); errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("this node runs no etcd: use a control plane with a stacked one")
	} else if err != nil {
		return nil, err
	}
	if r.member = cluster.EtcdMemberOf(r.pod); r.member.DataDir == "" {
		return nil, errors.New("etcd's manifest does not say where on this node its data is")
	}
	return r, r.loadJournal(ctx)
}

func (r *etcdRestore) live() string    { return r.member.DataDir + "/member" }
func (r *etcdRestore) staging() string { return r.member.DataDir + "/restoring" }

func (r *etcdRestore) job() etcd.Restore {
	job := etcd.Restore{
		Member: r.pod, Source: r.opts.Snapshot, Target: r.staging(), RevisionBump: r.journal.RevisionBump,
		Image: r.opts.Image, Program: r.journal.Program,
	}
	if r.opts.SurvivingData {
		job.Source, job.FromDatabase = r.live()+"/snap/db", true
	}
	return job
}

// check decides between refusing, resuming, beginning and doing nothing.
func (r *etcdRestore) check(ctx context.Context) error {
	if _, err := r.job().Args(); err != nil {
		return err
	}
	// A kubelet that would be refused its start must not be stopped.
	if _, err := kubelet.EnsureUnit(ctx, store.NewOverlay(r.Host.Files), ""); err != nil && !errors.Is(err, kubelet.ErrNoService) {
		return err
	}
	// A run that was killed may have left it.
	if _, err := store.Delete(ctx, r.Manifests(), toolCheckFile); err != nil {
		return err
	}
	source, err := r.verifySource(ctx)
	if err != nil {
		return err
	}
	health, err := r.lookForQuorum(ctx)
	if err != nil {
		return err
	}
	last := r.journal
	switch same := last.Source == source && !r.opts.Again; {
	case same && (last.Phase == etcdBuilt || last.Phase == etcdSwapped && (health.Quorum || len(etcdVoters(health)) <= 1)):
		r.Progress("resuming the restore that was cut short")
		return nil
	case same && last.Phase == etcdDone && health.Quorum:
		r.Warn("this node was restored from there at %s and etcd works, so nothing is done; to go back once more, use Again (--again)",
			last.Began.Format(time.RFC3339))
		return nil
	}
	if err := r.checkQuorum(health); err != nil {
		return r.refuse(ctx, err)
	}
	if err := r.undoHalfSwap(ctx); err != nil {
		return err
	}
	if r.opts.SurvivingData {
		if has, err := r.holds(ctx, r.live()+"/snap", "db"); err != nil || !has {
			return errors.Join(fmt.Errorf("%s does not exist, so no data survives here: restore a snapshot", r.job().Source), err)
		}
	}
	program, err := r.findTool(ctx)
	if err != nil {
		return r.refuse(ctx, err)
	}
	if r.opts.Etcdutl == "" {
		// A pull and a pod can take minutes, in which other members may have come back.
		if health, err = r.lookForQuorum(ctx); err != nil {
			return err
		}
		if err := r.checkQuorum(health); err != nil {
			return r.refuse(ctx, err)
		}
	}
	for _, m := range health.Members {
		if m.Reachable && !m.HasPeerURL(r.member.PeerURL) {
			r.Warn("%s still runs, and will be no member of the restored cluster: reset that node and join it again", m.Member)
		}
	}
	// Going back to one snapshot twice must not take the revision back.
	r.journal = etcdJournal{Source: source, Began: time.Now().UTC(), RevisionBump: last.RevisionBump + etcd.DefaultRevisionBump, Program: program}
	r.Report(store.Change{Name: etcdJournalFile, Action: store.Updated, Reason: "a restore has begun"})
	return r.reach(ctx, etcdBegun)
}

func etcdVoters(health etcd.Health) []etcd.MemberHealth {
	return slices.DeleteFunc(slices.Clone(health.Members), func(m etcd.MemberHealth) bool { return m.Learner })
}

// checkQuorum refuses a cluster that works, unless it is this member alone that goes back to a snapshot.
func (r *etcdRestore) checkQuorum(health etcd.Health) error {
	voters := etcdVoters(health)
	if !health.Quorum || !r.opts.SurvivingData && len(voters) == 1 && voters[0].HasPeerURL(r.member.PeerURL) {
		return nil
	}
	return fmt.Errorf("%w, among %s, so a restore would lose writes or split the cluster; to go back to a snapshot, first remove or stop the other members",
		ErrEtcdHasQuorum, etcdNames(voters))
}

// refuse returns why, and starts what an earlier run stopped before it had new data.
func (r *etcdRestore) refuse(ctx context.Context, why error) error {
	if ctx.Err() != nil || r.journal.Phase == etcdBuilt || r.journal.Phase == etcdSwapped {
		return why
	}
	if r.journal.Phase == etcdBegun {
		return errors.Join(why, r.abandon(ctx))
	}
	return errors.Join(why, r.undoToolCheck(ctx))
}

// undoHalfSwap puts back the data that the last restore moved aside just before
// it was killed. Another restore would take the node for one with no data, and
// start etcd empty if it failed.
func (r *etcdRestore) undoHalfSwap(ctx context.Context) error {
	if r.journal.Phase != etcdBuilt || !r.journal.HadData {
		return nil
	}
	if there, err := r.holds(ctx, r.member.DataDir, "member"); err != nil || there {
		return err
	}
	return r.Host.Disk.Rename(ctx, r.member.DataDir+"/"+r.journal.aside(), r.live())
}

// verifySource returns what tells this source from another.
func (r *etcdRestore) verifySource(ctx context.Context) (string, error) {
	if r.opts.SurvivingData {
		return "surviving data", nil
	}
	file, err := r.Host.Disk.Open(ctx, r.opts.Snapshot)
	if err != nil {
		return "", err
	}
	defer file.Close()
	snapshot, err := etcd.VerifySnapshot(ctx, file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", r.opts.Snapshot, err)
	}
	r.Progress("%s is whole: %d bytes", r.opts.Snapshot, snapshot.Size)
	return "sha256:" + snapshot.Digest, nil
}

// build stops the control plane, and makes the new data beside the old.
func (r *etcdRestore) build(ctx context.Context) error {
	if r.journal.Phase != etcdBegun {
		return nil
	}
	err := r.halt(ctx)
	if err == nil {
		err = r.Host.Disk.RemoveAll(ctx, r.staging())
	}
	if err == nil {
		err = r.runTool(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, r.abandon(ctx))
	} else if err != nil {
		return err
	}
	if r.journal.HadData, err = r.holds(ctx, r.member.DataDir, "member"); err != nil {
		return err
	}
	r.Progress("the new data is ready, with its revision raised by %d", r.journal.RevisionBump)
	r.Report(store.Change{Name: r.staging(), Action: store.Created})
	return r.reach(ctx, etcdBuilt)
}

// abandon starts the control plane on the data that it had.
func (r *etcdRestore) abandon(ctx context.Context) error {
	if err := errors.Join(r.halt(ctx), r.Host.Disk.RemoveAll(ctx, r.staging()), r.release(ctx)); err != nil {
		return err
	}
	r.Progress("the control plane is started again, on its old data")
	return r.reach(ctx, etcdAbandoned)
}

func (r *etcdRestore) swap(ctx context.Context) error {
	if r.journal.Phase != etcdBuilt {
		return nil
	}
	if err := r.halt(ctx); err != nil {
		return err
	}
	aside := r.journal.aside()
	moved, err := r.holds(ctx, r.member.DataDir, aside)
	if err == nil && r.journal.HadData && !moved {
		err = r.Host.Disk.Rename(ctx, r.live(), r.member.DataDir+"/"+aside)
	}
	if err != nil {
		return err
	}
	if err := r.Host.Disk.Rename(ctx, r.staging()+"/member", r.live()); err != nil {
		// The run before may have got just this far.
		if there, _ := r.holds(ctx, r.member.DataDir, "member"); !there || !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	change := store.Change{Name: r.live(), Action: store.Created}
	if r.journal.HadData {
		change.Action, change.Reason = store.Updated, "the old data is kept in "+r.member.DataDir+"/"+aside
	}
	r.Report(change)
	if err := r.Host.Disk.RemoveAll(ctx, r.staging()); err != nil {
		return err
	}
	return r.reach(ctx, etcdSwapped)
}

func (r *etcdRestore) start(ctx context.Context) error {
	if r.journal.Phase != etcdSwapped {
		return nil
	}
	if err := r.release(ctx); err != nil {
		return err
	}
	if err := r.awaitControlPlane(ctx); err != nil {
		return err
	}
	r.Report(store.Change{Name: "control plane", Action: store.Updated, Reason: "this node is etcd's only member; join the other control planes again"})
	return r.reach(ctx, etcdDone)
}

// holds reports whether a folder has a file or a folder of that name.
func (r *etcdRestore) holds(ctx context.Context, dir, name string) (bool, error) {
	entries, err := r.Host.Files.List(ctx, dir)
	return slices.Contains(entries, name) || slices.Contains(entries, name+"/"), err
}
