package selfhosted

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// ErrDataLoss is why [Ensure] writes nothing when etcd's claim is gone or is
// being deleted, or when the options swap its etcd for an external one, or back.
// An API server that comes up empty has its nodes stop all their pods.
var ErrDataLoss = errors.New("the cluster would lose its data")

func (o Options) checkData(ctx context.Context, client kubernetes.Interface) error {
	name, deployments := o.ObjectName(staticpod.Etcd), client.AppsV1().Deployments(o.Namespace)
	if o.Components.Etcd.External != nil {
		// Absence is the rule here, so it is taken from the cache.
		if o.Cache != nil && apierrors.IsNotFound(o.Cache(ctx, empty[*appsv1.Deployment](o.Namespace, name))) {
			return nil
		}
		_, runs, err := ours(ctx, deployments, o, name)
		if runs {
			return fmt.Errorf("%w: it is kept by Deployment %s/%s: copy it to the external etcd, then delete that Deployment", ErrDataLoss, o.Namespace, name)
		}
		return err
	}

	claim, found := cached[*corev1.PersistentVolumeClaim](ctx, o, name)
	if found && claim.DeletionTimestamp == nil {
		return nil
	}
	claim, found, err := ours(ctx, client.CoreV1().PersistentVolumeClaims(o.Namespace), o, name)
	switch {
	case err != nil || found && claim.DeletionTimestamp == nil:
		return err
	case found:
		return fmt.Errorf("%w: PersistentVolumeClaim %s/%s is being deleted, and goes once etcd's pod stops: have its volume retained, and bind a new claim to it", ErrDataLoss, o.Namespace, name)
	}
	for _, c := range []staticpod.Component{staticpod.Etcd, staticpod.APIServer} {
		if _, runs, err := ours(ctx, deployments, o, o.ObjectName(c)); err != nil {
			return err
		} else if runs {
			return fmt.Errorf("%w: there is no PersistentVolumeClaim %s/%s with the label %s=%s: restore it, or delete Deployment %s to start with no data",
				ErrDataLoss, o.Namespace, name, InstanceLabel, o.Name, o.ObjectName(c))
		}
	}
	return nil
}

// ours asks the API server for an object, and reports whether it is this control plane's.
func ours[T upsert.Object](ctx context.Context, client upsert.Client[T], o Options, name string) (T, bool, error) {
	live, err := retry.Value(ctx, func(ctx context.Context) (T, error) { return client.Get(ctx, name, metav1.GetOptions{}) })
	if err != nil && !apierrors.IsNotFound(err) {
		return live, false, fmt.Errorf("look for etcd's data: %w", err)
	}
	return live, err == nil && o.owns(live), nil
}
