package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// podChange is what becomes of one component.
type podChange struct {
	component  staticpod.Component
	live, next *corev1.Pod
	// running is the version in the live image's tag. It is zero for etcd.
	running release.Version
	origin  origin
	edits
}

func (c *podChange) changes() bool { return c.next != c.live }

func (u *run) pod(component staticpod.Component) *podChange {
	if i := slices.IndexFunc(u.pods, func(c *podChange) bool { return c.component == component }); i >= 0 {
		return u.pods[i]
	}
	return nil
}

// containerOf returns the named container, or else the first.
func containerOf(spec *corev1.PodSpec, name string) *corev1.Container {
	return &spec.Containers[max(0, slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == name }))]
}

func imageOf(pod *corev1.Pod) string { return containerOf(&pod.Spec, pod.Name).Image }

// versionOf is zero for an image whose tag is no version.
func versionOf(image string) release.Version {
	version, _ := release.Parse(strings.ReplaceAll(tagOf(image), "_", "+"))
	return version
}

// sameRelease disregards the suffixes that vendors add.
func sameRelease(a, b release.Version) bool {
	return !a.IsZero() && !b.IsZero() && a.Minor() == b.Minor() && a.Patch() == b.Patch()
}

func (u *run) readControlPlane(ctx context.Context, n *cluster.Node) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	for _, component := range staticpod.Components() {
		pod, err := staticpod.Read(ctx, n.Manifests(), component)
		// A component that runs elsewhere stays there.
		if errors.Is(err, fs.ErrNotExist) || component == staticpod.Etcd && u.stored.Etcd.External != nil {
			continue
		}
		if err != nil {
			return err
		}
		pod = restart.Itself(pod)
		change := &podChange{component: component, live: pod, next: pod}
		if component != staticpod.Etcd {
			change.running = versionOf(imageOf(pod))
		}
		u.pods = append(u.pods, change)
	}
	var err error
	u.others, err = otherServers(ctx, n)
	return err
}

func (u *run) planPods(ctx context.Context, n *cluster.Node) error {
	if len(u.pods) == 0 {
		return nil
	}
	caDirs, err := staticpod.FindCADirs(ctx, n.Host.Files)
	if err != nil {
		return err
	}
	for _, change := range u.pods {
		if change.component == staticpod.Etcd && !onByDefault(u.EtcdUpgrade) {
			continue
		}
		b := podBuilder{n: n, component: change.component, caDirs: caDirs}
		if err := u.planPod(b, change); err != nil {
			return fmt.Errorf("%s: %w", change.component, err)
		}
		if err := u.refuse("Manifests", u.checkRewritable(ctx, n, change)); err != nil {
			return err
		}
	}
	return nil
}

// podBuilder renders one component. The first error stays, and ends the rendering.
type podBuilder struct {
	n         *cluster.Node
	component staticpod.Component
	caDirs    []string
	// etcdTag replaces the configuration's, unless it is empty.
	etcdTag string
	err     error
}

func (b *podBuilder) build(c *kubeadmconfig.ClusterConfiguration, version release.Version, patches []staticpod.Patch) *corev1.Pod {
	opts, err := configOf(b.n, c, version).StaticPodOptions()
	opts.CADirs, opts.Patches = b.caDirs, patches
	if b.etcdTag != "" {
		opts.Etcd.Image = withTag(opts.Etcd.Image, b.etcdTag)
	}
	pods, buildErr := staticpod.Build(opts, b.component)
	if b.err = cmp.Or(b.err, err, buildErr); b.err != nil {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1)}}
	}
	return pods[0]
}

// nodeFlags are those that init and join set by what they find, not by the configuration.
func nodeFlags() []string {
	return []string{"--initial-cluster", "--initial-cluster-state", "--cluster-signing-cert-file", "--cluster-signing-key-file"}
}

// planPod carries the live pod through two merges. The first applies what the
// caller has changed, which overrules an edit. The second applies what the
// version changes, which does not.
func (u *run) planPod(b podBuilder, change *podChange) error {
	last, liveImage := u.journal.Origins[change.component], imageOf(change.live)
	if last.Image != liveImage {
		last = origin{}
	}
	storedVersion, _ := release.Parse(u.stored.KubernetesVersion)
	running := cmp.Or(change.running, u.pod(staticpod.APIServer).running, storedVersion, u.version)
	patches := u.patchesFor(change.component, last)
	if change.component == staticpod.Etcd {
		b.etcdTag = tagOf(liveImage)
	}
	live, now := treeOfObject(change.live), treeOfObject(b.build(u.target, running, patches))

	var base *tree
	if last.Pod != nil {
		base = treeOfObject(last.Pod)
	} else {
		var plain, candidates []*tree
		for _, earlier := range u.earlier {
			own := b
			bare := treeOfObject(b.build(withoutExtras(earlier), running, nil))
			// Extras that give no pod never ran.
			if pod := own.build(earlier, running, nil); own.err == nil {
				candidates = append(candidates, treeOfObject(pod))
			} else {
				candidates = append(candidates, bare)
			}
			plain = append(plain, bare)
		}
		i := closest(live, candidates)
		base = change.guessBase(plain[i], candidates[i], live, now, nil)
	}
	configured := merge(base, live, now, nil, change.takeNext)

	if change.component == staticpod.Etcd {
		b.etcdTag = u.etcdTag(b.n, b.etcdTag)
	}
	for again := true; ; again = false {
		wanted := b.build(u.target, u.version, patches)
		merged := merge(now, configured, treeOfObject(wanted), nil, keepLive)
		next, err := objectOf[corev1.Pod](merged)
		if err := cmp.Or(b.err, err); err != nil {
			return err
		}
		// etcd's flags go by its tag, which a patch or a digest may hold where it is.
		if tag := tagOf(imageOf(next)); again && b.etcdTag != "" && tag != "" && tag != b.etcdTag {
			b.n.Warn("etcd gets the tag %s, not %s: a patch or a digest pins its image", tag, b.etcdTag)
			b.etcdTag = tag
			continue
		}
		if trimmed := u.withoutRefused(change, merged, wanted, next); trimmed != merged {
			merged = trimmed
			if next, err = objectOf[corev1.Pod](merged); err != nil {
				return err
			}
		}
		if !equal(merged, live) {
			change.next = next
		}
		change.origin = origin{Pod: wanted, Patches: remembered(patches), Image: imageOf(next)}
		change.kept = without(differences(treeOfObject(wanted), merged, nil), nodeFlags()...)
		return nil
	}
}

// etcdTag returns the tag to move to. Unless the configuration names one, an
// etcd that is ahead of the release stays.
func (u *run) etcdTag(n *cluster.Node, live string) string {
	named := cmp.Or(u.target.Etcd.Local, &kubeadmconfig.LocalEtcd{}).ImageTag
	if named == "" && release.TagIsNewer(live, u.version.EtcdTag()) {
		n.Progress("etcd stays at %s, which is newer than the %s of %s", live, u.version.EtcdTag(), u.version)
		return live
	}
	return cmp.Or(named, u.version.EtcdTag())
}

func withoutExtras(c *kubeadmconfig.ClusterConfiguration) *kubeadmconfig.ClusterConfiguration {
	c = c.DeepCopy()
	var none kubeadmconfig.ControlPlaneComponent
	c.APIServer.ControlPlaneComponent, c.ControllerManager, c.Scheduler = none, none, none
	if local := c.Etcd.Local; local != nil {
		local.ExtraArgs, local.ExtraEnvs = nil, nil
	}
	return c
}

// checkRewritable refuses a manifest that the merge would spoil, or leave behind.
func (u *run) checkRewritable(ctx context.Context, n *cluster.Node, change *podChange) error {
	file := staticpod.DefaultManifestsDir + "/" + change.component.FileName()
	if next := versionOf(imageOf(change.next)); change.component != staticpod.Etcd && !sameRelease(next, u.version) &&
		(!next.IsZero() || imageOf(change.next) == imageOf(change.live) && u.stored.KubernetesVersion != u.version.String()) {
		return fmt.Errorf("%w: a patch or an edit of %s pins the image %s; give a patch with the image of %s", ErrUnsupportedChange, file, imageOf(change.next), u.version)
	}
	if !change.changes() {
		return nil
	}
	if container := containerOf(&change.live.Spec, change.live.Name); container.Name != string(change.component) || !runsPlainly(*container) {
		return fmt.Errorf("%w: %s does not run %s itself, in a container of that name, so its flags cannot be updated", ErrUnsupportedChange, file, change.component)
	}
	if before, after := cluster.EtcdMemberOf(change.live), cluster.EtcdMemberOf(change.next); before.DataDir != after.DataDir || before.PeerURL != after.PeerURL {
		return fmt.Errorf("%w: etcd would get another data folder or peer URL than it has in %s", ErrUnsupportedChange, file)
	}
	data, err := n.Host.Files.Read(ctx, file)
	if err == nil {
		data, err = yamldoc.One(data)
	}
	if err != nil {
		return err
	}
	if unknown, _ := yamldoc.DecodeKnown(data, &corev1.Pod{}); len(unknown) > 0 {
		return fmt.Errorf("%w: writing %s would lose the %w; take it out, and put it back afterwards", ErrUnsupportedChange, file, unknown[0])
	}
	return nil
}
