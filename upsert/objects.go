package upsert

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/store"
)

const inFlight = 16

// Objects calls [Ensure] on each object: namespaces and roles first, because
// the API server checks others against them, and then the rest together. One
// failure does not stop the others. The changes are in the order given.
//
// It takes Namespaces, ConfigMaps, Secrets, ServiceAccounts, Services, Nodes,
// Deployments, DaemonSets and the four RBAC kinds.
func Objects(ctx context.Context, client kubernetes.Interface, objects ...Object) (store.Changes, error) {
	changes := make(store.Changes, len(objects))
	errs := make([]error, len(objects))
	for wave := range lastWave + 1 {
		var group errgroup.Group
		group.SetLimit(inFlight)
		for i, object := range objects {
			if waveOf(object) == wave {
				group.Go(func() error {
					changes[i], errs[i] = ensureAny(ctx, client, object)
					return nil
				})
			}
		}
		_ = group.Wait() // the errors are in errs
	}
	return slices.DeleteFunc(changes, func(c store.Change) bool { return c.Action == "" }), errors.Join(errs...)
}

const lastWave = 2

func waveOf(object Object) int {
	switch object.(type) {
	case *corev1.Namespace:
		return 0
	case *rbacv1.Role, *rbacv1.ClusterRole, *corev1.ServiceAccount:
		return 1
	}
	return lastWave
}

func ensureAny(ctx context.Context, client kubernetes.Interface, object Object) (store.Change, error) {
	core, rbac, apps, namespace := client.CoreV1(), client.RbacV1(), client.AppsV1(), object.GetNamespace()
	switch want := object.(type) {
	case *corev1.Namespace:
		return Ensure(ctx, core.Namespaces(), want)
	case *corev1.Node:
		return Ensure(ctx, core.Nodes(), want)
	case *corev1.ConfigMap:
		return Ensure(ctx, core.ConfigMaps(namespace), want)
	case *corev1.Secret:
		return Ensure(ctx, core.Secrets(namespace), want)
	case *corev1.ServiceAccount:
		return Ensure(ctx, core.ServiceAccounts(namespace), want)
	case *corev1.Service:
		return Ensure(ctx, core.Services(namespace), want)
	case *appsv1.Deployment:
		return Ensure(ctx, apps.Deployments(namespace), want)
	case *appsv1.DaemonSet:
		return Ensure(ctx, apps.DaemonSets(namespace), want)
	case *rbacv1.Role:
		return Ensure(ctx, rbac.Roles(namespace), want)
	case *rbacv1.RoleBinding:
		return Ensure(ctx, rbac.RoleBindings(namespace), want)
	case *rbacv1.ClusterRole:
		return Ensure(ctx, rbac.ClusterRoles(), want)
	case *rbacv1.ClusterRoleBinding:
		return Ensure(ctx, rbac.ClusterRoleBindings(), want)
	}
	return store.Change{}, fmt.Errorf("%T %s: %w", object, object.GetName(), ErrUnsupportedKind)
}
