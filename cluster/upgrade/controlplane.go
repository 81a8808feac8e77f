package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// ComponentError reports a program that did not come up with its new manifest
// or configuration. The components before it stay upgraded, and those after it
// are as they were. No data was rolled back.
type ComponentError struct {
	// Component is a static pod's name, or "kubelet".
	Component string
	// Cause holds a [diagnose.Finding] if one was found.
	Cause error
	// NotRestored is nil if the program runs again with its last working file,
	// and otherwise says why it does not.
	NotRestored error
}

func (e *ComponentError) Error() string {
	outcome := "It runs again as it did before. Put the cause right, and run this again."
	if e.NotRestored != nil {
		outcome = "It was not put back: " + e.NotRestored.Error()
	}
	return fmt.Sprintf("%s did not come up: %v\n%s", e.Component, e.Cause, outcome)
}

// Unwrap returns Cause.
func (e *ComponentError) Unwrap() error { return e.Cause }

var errEtcdMoved = errors.New("all members run the new minor of etcd, and the old one cannot open their data any more")

func (u *run) controlPlane(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	if err := n.Supersede(ctx); err != nil {
		return err
	}
	for _, change := range u.pods {
		change.tell(n, string(change.component))
	}
	changed := slices.DeleteFunc(slices.Clone(u.pods), func(c *podChange) bool { return !c.changes() })
	if len(changed) > 0 {
		if err := u.backUp(ctx, n); err != nil {
			return err
		}
	}
	// An API server whose certificate has no group needs this before it starts.
	err := n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return upsert.Objects(ctx, client, kubelet.APIServerRBAC(u.version)...)
	})
	if err != nil {
		return err
	}
	if err := u.addNames(ctx, n); err != nil {
		return err
	}
	for len(changed) > 0 {
		// Given together, the API server that is drained for etcd's sake starts only once.
		size := 1
		if len(changed) > 1 && changed[0].component == staticpod.Etcd && changed[1].component == staticpod.APIServer {
			size = 2
		}
		if err := u.replace(ctx, n, changed[:size]); err != nil {
			return err
		}
		changed = changed[size:]
	}
	for _, change := range u.pods {
		if change.origin.Pod != nil {
			u.journal.Origins[change.component] = change.origin
		}
	}
	u.journal.Open = nil
	return u.journal.save(ctx, n)
}

// tell names what becomes of the settings that are the node's own.
func (e edits) tell(n *cluster.Node, program string) {
	if len(e.kept) > 0 {
		n.Progress("%s keeps what patches or edits on this node have set: %s", program, strings.Join(e.kept, ", "))
	}
	if lost := slices.Concat(e.replaced, e.disputed); len(lost) > 0 {
		n.Warn("%s loses what this node had set, and goes by the configuration, for: %s", program, strings.Join(lost, ", "))
	}
}

func (u *run) replace(ctx context.Context, n *cluster.Node, changes []*podChange) error {
	var pods []*corev1.Pod
	for _, change := range changes {
		working, workingErr := staticpod.Marshal(change.live)
		wanted, err := staticpod.Marshal(change.next)
		if err := errors.Join(workingErr, err, u.renew(ctx, n, change.component)); err != nil {
			return err
		}
		u.journal.Pending[change.component] = pending{working, wanted, change.origin}
		pods = append(pods, change.next)
	}
	if err := u.journal.save(ctx, n); err != nil {
		return err
	}
	return u.conclude(ctx, n, restart.Replace(ctx, allowing(n, u.timeouts.UpgradeManifests), pods...))
}

// resume finishes the restarts that a killed run began, with no need of an API
// server, so that what follows finds a node at rest.
func (u *run) resume(ctx context.Context, n *cluster.Node) error {
	// A file that someone has written since is no longer this journal's to put back.
	maps.DeleteFunc(u.journal.Pending, func(program staticpod.Component, p pending) bool {
		return !holds(ctx, n, program, p.Wanted) && !holds(ctx, n, program, p.Working)
	})
	if len(u.journal.Pending) == 0 {
		return nil
	}
	n.Progress("finishing the restart that an earlier run began")
	err := u.conclude(ctx, n, restart.Settle(ctx, allowing(n, u.timeouts.UpgradeManifests)))
	if failed, is := errors.AsType[*ComponentError](err); is && failed.NotRestored == nil {
		// This run may bring the correction.
		n.Warn("%s did not come up with what the earlier run gave it, and was put back: %v", failed.Component, failed.Cause)
		return nil
	}
	return err
}

// conclude ends what is pending, given the outcome of its restart. Unless it is
// known how each program stands, all stays pending for the next run.
func (u *run) conclude(ctx context.Context, n *cluster.Node, outcome error) error {
	failed, didFail := errors.AsType[*restart.Error](outcome)
	if outcome != nil && (!didFail || u.journal.Pending[failed.Program].Working == nil || ctx.Err() != nil) {
		return outcome
	}
	if didFail {
		failure := &ComponentError{Component: string(failed.Program), Cause: withCause(ctx, n, failed.Err)}
		if failure.NotRestored, outcome = u.restore(ctx, n, failed.Program), failure; failure.NotRestored != nil {
			if errors.Is(failure.NotRestored, errEtcdMoved) {
				// No later run may put it back either.
				u.journal.Origins[staticpod.Etcd] = u.journal.Pending[staticpod.Etcd].Origin
				clear(u.journal.Pending)
			}
			return errors.Join(failure, u.journal.save(ctx, n))
		}
		u.journal.Open = nil
	}
	for program, p := range u.journal.Pending {
		if holds(ctx, n, program, p.Wanted) {
			u.journal.Origins[program] = p.Origin
		}
	}
	clear(u.journal.Pending)
	return errors.Join(outcome, u.journal.save(ctx, n))
}

// holds reports whether a program's file says what data does.
func holds(ctx context.Context, n *cluster.Node, program staticpod.Component, data []byte) bool {
	if program != restart.Kubelet {
		var want corev1.Pod
		have, err := staticpod.Read(ctx, n.Manifests(), program)
		return err == nil && yaml.Unmarshal(data, &want) == nil && equal(treeOfObject(restart.Itself(have)), treeOfObject(&want))
	}
	present, err := n.Host.Files.Read(ctx, kubelet.ConfigPath)
	have, haveErr := treeOfYAML(present)
	want, wantErr := treeOfYAML(data)
	return errors.Join(err, haveErr, wantErr) == nil && equal(have, want)
}

// withCause looks the node over after a wait that only ran out, while the
// program that failed is still there to be seen.
func withCause(ctx context.Context, n *cluster.Node, err error) error {
	if _, named := errors.AsType[diagnose.Finding](err); named {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, healthGrace)
	defer cancel()
	runtime, _ := n.Runtime() // with none, diagnose says why
	if findings, _ := diagnose.Examine(ctx, diagnose.Node{Machine: n.Host.Machine, Runtime: runtime}); len(findings) > 0 {
		return fmt.Errorf("%w\n%w", err, findings.Err())
	}
	return err
}

// restore has a program run with its last working file again.
func (u *run) restore(ctx context.Context, n *cluster.Node, program staticpod.Component) error {
	p := u.journal.Pending[program]
	if program == restart.Kubelet {
		n.Progress("putting back the last working %s", kubelet.ConfigPath)
		if err := n.Host.Files.Write(ctx, kubelet.ConfigPath, p.Working, store.Public); err != nil {
			return err
		}
		return restart.Settle(ctx, allowing(n, u.timeouts.KubeletHealthCheck))
	}
	var working, wanted corev1.Pod
	if err := errors.Join(yaml.Unmarshal(p.Working, &working), yaml.Unmarshal(p.Wanted, &wanted)); err != nil {
		return err
	}
	crosses := program == staticpod.Etcd && etcdOf(&working).Minor != etcdOf(&wanted).Minor
	if crosses && u.etcdMoved(ctx, n, etcdOf(&wanted)) {
		return errEtcdMoved
	}
	n.Progress("putting back the last working manifest of %s", program)
	err := restart.Replace(ctx, n, &working)
	if failed, again := errors.AsType[*restart.Error](err); again && crosses && failed.Program == program {
		// The new etcd may have moved the cluster's version before it failed.
		_, putErr := store.Put(ctx, n.Manifests(), program.FileName(), p.Wanted, store.Private)
		return errors.Join(fmt.Errorf("the old etcd does not start either, so the new manifest stays: %w", failed.Err), putErr)
	}
	return err
}

func etcdOf(pod *corev1.Pod) release.Etcd { return release.ParseEtcd(tagOf(imageOf(pod))) }

// etcdMoved reports whether every member answers with the new minor, on which
// etcd moves the cluster's version by itself.
func (u *run) etcdMoved(ctx context.Context, n *cluster.Node, to release.Etcd) bool {
	health, err := u.etcdHealth(ctx, n)
	return err == nil && !slices.ContainsFunc(health.Members, func(m etcd.MemberHealth) bool { return release.ParseEtcd(m.Version).Minor < to.Minor })
}

// isApplied reports whether the node's manifests are those of the target.
func (u *run) isApplied(ctx context.Context, n *cluster.Node) (bool, error) {
	for _, change := range u.pods {
		pod, err := staticpod.Read(ctx, n.Manifests(), change.component)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		if err != nil || change.changes() && !equal(treeOfObject(pod), treeOfObject(change.next)) {
			return false, nil
		}
	}
	return true, nil
}
