package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
)

// refuse returns a reason that no option overrides. A preview notes it, and goes on.
func (u *run) refuse(name string, reason error) error {
	if reason == nil || u.report == nil {
		return reason
	}
	u.report.Problems = append(u.report.Problems, preflight.Problem{Check: name, Err: reason})
	return nil
}

func (u *run) refuseUnsafe(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	duplicates, err := staticpod.Duplicates(ctx, n.Manifests())
	if err != nil {
		return err
	}
	for _, duplicate := range duplicates {
		if u.pod(staticpod.Component(duplicate.Name)) != nil {
			err = errors.Join(err, u.refuse("Manifests", duplicate))
		}
	}
	return errors.Join(err, u.refuse("Version", u.checkVersion(n)), u.refuse("EtcdVersion", u.checkEtcdMove()), u.refuse("Rotation", checkRotation(ctx, n)))
}

// checkRotation keeps two flows from taking control planes down at once, and
// certificates from being renewed between two stages.
func checkRotation(ctx context.Context, n *cluster.Node) error {
	return askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) error {
		states, err := rotation.List(ctx, client)
		return errors.Join(err, rotation.CheckIdle(states...))
	})
}

// checkVersion goes by what runs, so that a half-done upgrade to the same target passes.
func (u *run) checkVersion(n *cluster.Node) error {
	stage, _, _ := strings.Cut(u.version.Prerelease(), ".")
	allowed := u.follows || on(u.ForceUpgrade) || on(u.AllowExperimentalUpgrades) || u.stored.KubernetesVersion == u.version.String()
	switch {
	case allowed:
	case stage == "alpha" || stage == "beta":
		return fmt.Errorf("%w: %s is not stable; allow it with allowExperimentalUpgrades (--allow-experimental-upgrades)", ErrVersion, u.version)
	case stage == "rc" && !on(u.AllowRCUpgrades):
		return fmt.Errorf("%w: %s is a release candidate; allow it with allowRCUpgrades (--allow-release-candidate-upgrades)", ErrVersion, u.version)
	}
	stored, _ := release.Parse(u.stored.KubernetesVersion)
	for _, change := range u.pods {
		if change.component != staticpod.Etcd {
			if err := u.checkStep(string(change.component)+" on "+n.Config.Registration().Name, cmp.Or(change.running, stored)); err != nil {
				return err
			}
		}
	}
	for _, server := range u.others {
		if err := u.checkStep("the API server on "+server.name, server.version); err != nil {
			return err
		}
	}
	return nil
}

func (u *run) checkStep(what string, running release.Version) error {
	switch step := u.version.Minor() - running.Minor(); {
	case running.IsZero():
	case step > 1:
		return fmt.Errorf("%w: %s runs %s, and %s would skip a minor; bring every control plane to 1.%d first", ErrVersion, what, running, u.version, running.Minor()+1)
	case step < 0 && u.follows:
		return fmt.Errorf(`%w: %s runs %s, and the cluster has stored %s; finish "upgrade apply %[3]s" first`, ErrVersion, what, running, u.version)
	case step < 0:
		return fmt.Errorf("%w: %s runs %s, and there is no way back to %s but a snapshot", ErrVersion, what, running, u.version)
	}
	return nil
}

func (u *run) checkEtcdMove() error {
	member := u.pod(staticpod.Etcd)
	if member == nil {
		return nil
	}
	return checkEtcdStep("etcd", etcdOf(member.live), etcdOf(member.next))
}

func checkEtcdStep(what string, from, to release.Etcd) error {
	if step := to.Minor - from.Minor; !from.IsZero() && !to.IsZero() && (step < 0 || step > 1) {
		return fmt.Errorf("%w: %s runs %s, and moves only forward, one minor at a time, so not to %s; see etcd.local.imageTag", ErrVersion, what, from, to)
	}
	return nil
}

// checkEtcdMembers only warns of a floor, as the images that Kubernetes names are below it.
func (u *run) checkEtcdMembers(health etcd.Health) error {
	var low []string
	var floor release.Etcd
	for _, member := range health.Members {
		running := release.ParseEtcd(member.Version)
		if local := u.pod(staticpod.Etcd); local != nil && etcdOf(local.next).Minor > etcdOf(local.live).Minor {
			if err := checkEtcdStep("etcd on "+member.Name, running, etcdOf(local.next)); err != nil {
				return err
			}
		}
		if wanted, below := running.Floor(); below {
			low, floor = append(low, member.Name+" runs "+member.Version), wanted
		}
	}
	if len(low) == 0 {
		return nil
	}
	advice := fmt.Sprintf("etcd wants %s or later on every member before it moves to 3.%d, and %s", floor, floor.Minor+1, strings.Join(low, ", "))
	if u.pod(staticpod.Etcd) != nil {
		advice += "; to get there first, set etcd.local.imageTag and apply that at the present version"
	}
	return preflight.Warn(errors.New(advice))
}

// installedKubelet is zero if the node's kubelet does not say its version.
func installedKubelet(ctx context.Context, n *cluster.Node) release.Version {
	out, _ := n.Host.Run(ctx, "kubelet", "--version")
	version, _ := release.Parse(strings.TrimPrefix(strings.TrimSpace(string(out)), "Kubernetes "))
	return version
}

// suggestVersion chooses the target of a preview that names none.
func (u *run) suggestVersion(ctx context.Context, n *cluster.Node, stored release.Version) release.Version {
	oldest, newest := stored, stored
	running := []release.Version{}
	for _, change := range u.pods {
		running = append(running, change.running)
	}
	for _, server := range u.others {
		running = append(running, server.version)
	}
	for _, version := range running {
		if !version.IsZero() && !sameRelease(version, oldest) && version.Compare(oldest) < 0 {
			oldest = version
		}
		if !version.IsZero() && !sameRelease(version, newest) && version.Compare(newest) > 0 {
			newest = version
		}
	}
	switch installed := installedKubelet(ctx, n); {
	case oldest != newest:
		n.Progress("planning for %s, as an upgrade to it has begun", newest)
		return newest
	case !installed.IsZero() && installed.Compare(stored) > 0 && installed.Minor() <= stored.Minor()+1:
		n.Progress("planning for %s, the version of the installed kubelet", installed)
		return installed
	}
	n.Progress("planning for %s, the last known release of the next minor; name a version, or a label such as stable-1.%d, for another", stored.NextMinor(), stored.NextMinor().Minor())
	return stored.NextMinor()
}

// nodeState is what an upgrade needs to know of a Node.
type nodeState struct {
	name    string
	kubelet release.Version
	ready   bool
}

func listNodes(ctx context.Context, n *cluster.Node, selector string) (nodes []nodeState, err error) {
	err = askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (err error) {
		nodes, err = paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{LabelSelector: selector},
			func(node *corev1.Node) (nodeState, bool) { return stateOf(node), true })
		return err
	})
	return nodes, err
}

func stateOf(node *corev1.Node) nodeState {
	state := nodeState{name: node.Name}
	state.kubelet, _ = release.Parse(node.Status.NodeInfo.KubeletVersion)
	for _, condition := range node.Status.Conditions {
		state.ready = state.ready || condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	}
	return state
}

// maxKubeletLag is how many minors a kubelet may trail the API servers by.
const maxKubeletLag = 3

func (u *run) checkKubelets(nodes []nodeState) error {
	var skewed []string
	for _, node := range nodes {
		if lag := u.version.Minor() - node.kubelet.Minor(); !node.kubelet.IsZero() && (lag < 0 || lag > maxKubeletLag) {
			skewed = append(skewed, node.name+" ("+node.kubelet.String()+")")
		}
	}
	if len(skewed) == 0 {
		return nil
	}
	return fmt.Errorf("%s takes kubelets from 1.%d to 1.%d; see first to %s", u.version, u.version.Minor()-maxKubeletLag, u.version.Minor(), someOf(skewed))
}

// someOf lists names, but not thousands.
func someOf(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
