package upgrade

import (
	"context"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// workload is an add-on's Deployment or DaemonSet, of type T.
type workload[T upsert.Object] struct {
	name     string
	disabled bool
	// followsVersion is false for one whose tag the user may have moved ahead.
	followsVersion bool
	// build returns the add-on's objects, with the workload last.
	build   func(addon.Options) ([]upsert.Object, error)
	client  func(kubernetes.Interface) upsert.Client[T]
	pod     func(T) *corev1.PodSpec
	spec    func(T) *tree
	setSpec func(T, *tree) error
}

func (u *run) dnsWorkload() workload[*appsv1.Deployment] {
	return workload[*appsv1.Deployment]{
		name: addon.CoreDNSName, disabled: u.target.DNS.Disabled, followsVersion: u.target.DNS.ImageTag != "", build: addon.CoreDNS,
		client: func(c kubernetes.Interface) upsert.Client[*appsv1.Deployment] {
			return c.AppsV1().Deployments(metav1.NamespaceSystem)
		},
		pod:     func(d *appsv1.Deployment) *corev1.PodSpec { return &d.Spec.Template.Spec },
		spec:    func(d *appsv1.Deployment) *tree { return treeOfObject(&d.Spec) },
		setSpec: func(d *appsv1.Deployment, t *tree) error { return assign(&d.Spec, t) },
	}
}

func (u *run) proxyWorkload() workload[*appsv1.DaemonSet] {
	return workload[*appsv1.DaemonSet]{
		name: addon.KubeProxyName, disabled: u.target.Proxy.Disabled, followsVersion: true, build: addon.KubeProxy,
		client: func(c kubernetes.Interface) upsert.Client[*appsv1.DaemonSet] {
			return c.AppsV1().DaemonSets(metav1.NamespaceSystem)
		},
		pod:     func(d *appsv1.DaemonSet) *corev1.PodSpec { return &d.Spec.Template.Spec },
		spec:    func(d *appsv1.DaemonSet) *tree { return treeOfObject(&d.Spec) },
		setSpec: func(d *appsv1.DaemonSet, t *tree) error { return assign(&d.Spec, t) },
	}
}

func assign[T any](to *T, t *tree) error {
	object, err := objectOf[T](t)
	if err == nil {
		*to = *object
	}
	return err
}

func (w workload[T]) container(object T) *corev1.Container { return containerOf(w.pod(object), w.name) }

func (w workload[T]) render(opts addon.Options, err error) (object T, rest []upsert.Object, _ error) {
	objects, buildErr := w.build(opts)
	if err := errors.Join(err, buildErr); err != nil {
		return object, nil, err
	}
	return objects[len(objects)-1].(T), objects[:len(objects)-1], nil
}

func (u *run) addonOptions(n *cluster.Node) (addon.Options, error) {
	cfg := configOf(n, u.target, u.version)
	cfg.KubeProxy = u.given.KubeProxy
	opts, err := cfg.AddonOptions()
	opts.Patches = u.patches
	return opts, err
}

// update changes in live what differs between the add-on as it was installed and as the target has it.
func (w workload[T]) update(u *run, n *cluster.Node, live T) (e edits, _ error) {
	next, _, err := w.render(u.addonOptions(n))
	if err != nil {
		return e, err
	}
	liveImage := w.container(live).Image
	if image := &w.container(next).Image; !w.followsVersion && release.TagIsNewer(tagOf(liveImage), tagOf(*image)) {
		*image = withTag(*image, tagOf(liveImage))
	}
	if strings.Contains(liveImage, "@") && tagOf(liveImage) != tagOf(w.container(next).Image) {
		e.replaced = append(e.replaced, "the image's digest")
	}
	var candidates []*tree
	for _, earlier := range u.earlier {
		for _, version := range []release.Version{u.version, release.Oldest()} {
			base, _, err := w.render(configOf(n, earlier, version).AddonOptions())
			if err != nil {
				return e, err
			}
			// The tag is the version's to set. A digest stays for as long as its tag does.
			repository, _ := splitImage(w.container(base).Image)
			_, pin := splitImage(liveImage)
			if w.container(base).Image = repository + pin; tagOf(liveImage) == tagOf(w.container(next).Image) {
				w.container(base).Image = withTag(repository, tagOf(liveImage))
			}
			candidates = append(candidates, w.spec(base))
		}
	}
	have := w.spec(live)
	merged := merge(candidates[closest(have, candidates)], have, w.spec(next), nil, e.takeNext)
	if equal(merged, have) {
		return e, nil
	}
	return e, w.setSpec(live, merged)
}

// addonChange is the image that an add-on has, and the one that it will have.
type addonChange struct{ name, from, to string }

// plan returns nothing for an add-on that the cluster does not have.
func (w workload[T]) plan(ctx context.Context, u *run, n *cluster.Node) (changes []addonChange, _ error) {
	if w.disabled || !n.Config.IsControlPlane() {
		return nil, nil
	}
	err := askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) error {
		live, err := retry.Value(ctx, func(ctx context.Context) (T, error) { return w.client(client).Get(ctx, w.name, metav1.GetOptions{}) })
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		from := w.container(live).Image
		_, err = w.update(u, n, live)
		changes = []addonChange{{w.name, from, w.container(live).Image}}
		return err
	})
	return changes, err
}

func (u *run) planAddons(ctx context.Context, n *cluster.Node) ([]addonChange, error) {
	dns, dnsErr := u.dnsWorkload().plan(ctx, u, n)
	proxy, err := u.proxyWorkload().plan(ctx, u, n)
	return append(dns, proxy...), errors.Join(dnsErr, err)
}

// upgrade brings an add-on that the cluster has to the target, once all API
// servers run that. prepare sees to its ConfigMap first.
func (w workload[T]) upgrade(ctx context.Context, u *run, n *cluster.Node, prepare func(context.Context, kubernetes.Interface, addon.Options) (store.Change, error)) error {
	if present, err := w.plan(ctx, u, n); len(present) == 0 || err != nil {
		return err
	}
	applied, appliedErr := u.isApplied(ctx, n)
	servers, err := otherServers(ctx, n)
	if err := errors.Join(appliedErr, err); err != nil {
		return err
	}
	behind := u.behind(servers)
	if !applied {
		behind = append(behind, n.Config.Registration().Name)
	}
	if len(behind) > 0 {
		n.Progress("left as it is until %s runs on %s", u.version, someOf(behind))
		return nil
	}
	opts, optsErr := u.addonOptions(n)
	_, objects, err := w.render(opts, optsErr)
	if err != nil {
		return err
	}
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		changes, err := upsert.Objects(ctx, client, onlyRBAC(objects)...)
		if err == nil && prepare != nil {
			var change store.Change
			change, err = prepare(ctx, client, opts)
			changes = append(changes, change)
		}
		if err != nil {
			return changes, err
		}
		var e edits
		_, change, err := upsert.Edit(ctx, w.client(client), w.name, func(live T) (err error) {
			e, err = w.update(u, n, live)
			return err
		})
		e.tell(n, w.name)
		return append(changes, change), err
	})
}

func (u *run) coreDNS(ctx context.Context, n *cluster.Node) error {
	return u.dnsWorkload().upgrade(ctx, u, n, addon.EnsureCorefile)
}

// kubeProxy leaves the ConfigMap alone unless the caller gave a configuration,
// and even then the server in it.
func (u *run) kubeProxy(ctx context.Context, n *cluster.Node) error {
	if u.given.KubeProxy != nil {
		opts, err := u.addonOptions(n)
		if err != nil {
			return err
		}
		err = n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
			changes, err := addon.ReconfigureKubeProxy(ctx, client, opts)
			if len(changes) == 0 && err == nil {
				n.Warn("the %s has no effect: the cluster has no kube-proxy", kubeadmconfig.KubeProxyKind)
			}
			return changes, err
		})
		if err != nil {
			return err
		}
	}
	return u.proxyWorkload().upgrade(ctx, u, n, nil)
}
