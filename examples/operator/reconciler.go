package main

import (
	"context"
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubeboot/kubeboot/cluster/tenant"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

type reconciler struct {
	client.Client // reads from the manager's cache
	clientset     kubernetes.Interface
	memo          *selfhosted.Memo
	now           func() time.Time
}

// Reconcile takes a Tenant as far as it can go now. A change to anything that
// it owns calls it again, and so does the next renewal.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (result ctrl.Result, _ error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var t Tenant
	if err := r.Get(ctx, req.NamespacedName, &t); err != nil || t.DeletionTimestamp != nil {
		return result, client.IgnoreNotFound(err) // the garbage collector deletes all that it owned
	}
	before := t.DeepCopyObject().(*Tenant).Status

	changes, err := r.run(ctx, &t)
	for _, change := range changes.Changed() {
		ctrl.LoggerFrom(ctx).Info(change.String())
	}
	if !reflect.DeepEqual(before, t.Status) {
		err = errors.Join(err, r.Status().Update(ctx, &t))
	}
	if due := changes.Due(); isStale(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	} else if err == nil && !due.IsZero() {
		result.RequeueAfter = max(due.Sub(r.now()), time.Second)
	}
	return result, err
}

func (r *reconciler) run(ctx context.Context, t *Tenant) (store.Changes, error) {
	plane, err := r.describe(t)
	if err != nil {
		return nil, t.report(ready, "", err)
	}
	secrets, secretsErr := r.store(plane, secretstore.ClusterAPI(t.Name))
	invitation, err := r.store(plane, secretstore.OneSecret(t.Name+"-join"))
	if err := errors.Join(secretsErr, err); err != nil {
		return nil, t.report(ready, "", err)
	}

	// 1. Certificates and kubeconfigs, made or renewed.
	changes, err := r.memo.EnsureCredentials(ctx, secrets, plane.Options)
	if t.report(certificatesReady, "", err) != nil {
		return changes, err
	}
	t.Status.KubeconfigSecret = t.Name + "-kubeconfig"

	// 2. The components. One whose certificates have changed is rolled.
	progress, err := selfhosted.Ensure(ctx, r.clientset, secrets, plane.Options)
	changes = append(changes, progress.Changes...)
	if t.report(controlPlaneReady, progress.Pending, err) != nil || progress.Pending != "" {
		return changes, err
	}

	// 3. Inside the tenant: RBAC, configuration, add-ons and a join token.
	soon, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	more, err := plane.Open(soon, secrets, invitation)
	if t.report(ready, "", err) == nil {
		t.Status.JoinSecret = t.Name + "-join"
	}
	return append(changes, more...), err
}

// describe turns the resource into the library's terms.
func (r *reconciler) describe(t *Tenant) (*tenant.Tenant, error) {
	cfg, err := &kubeadmconfig.Config{}, error(nil)
	if t.Spec.Kubeadm != "" {
		if cfg, err = kubeadmconfig.Parse([]byte(t.Spec.Kubeadm)); err != nil {
			return nil, err
		}
	}
	if cfg, err = cfg.ForInit(); err != nil {
		return nil, err
	}
	cfg.Cluster.KubernetesVersion = t.Spec.Version
	if cfg.Cluster.ControlPlaneEndpoint, err = endpoint.Parse(t.Spec.Endpoint); err != nil {
		return nil, err
	}
	plane, err := tenant.New(t.Namespace, t.Name, cfg)
	if err != nil {
		return nil, err
	}
	plane.Owners = []metav1.OwnerReference{*metav1.NewControllerRef(t, tenantKind)}
	plane.ServiceType, plane.Replicas, plane.StorageClass = corev1.ServiceTypeNodePort, t.Spec.Replicas, t.Spec.StorageClass
	plane.Cache = func(ctx context.Context, o upsert.Object) error { return r.Get(ctx, client.ObjectKeyFromObject(o), o) }
	plane.Certificates.Now = r.now
	plane.Certificates.Existing = t.Status.KubeconfigSecret != "" // a CA that is lost must be restored, not replaced
	return plane, nil
}

// store returns Secrets that the tenant owns, read through the cache.
func (r *reconciler) store(plane *tenant.Tenant, layout secretstore.Layout) (*secretstore.Store, error) {
	cached := func(ctx context.Context, name string) (*corev1.Secret, error) {
		var secret corev1.Secret
		return &secret, r.Get(ctx, client.ObjectKey{Namespace: plane.Namespace, Name: name}, &secret)
	}
	return secretstore.New(r.clientset, plane.Namespace, layout, secretstore.Options{Owners: plane.Owners, Cache: cached})
}
