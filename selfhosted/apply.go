package selfhosted

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// ErrNotOurs reports an object that has the name of one of the control plane's,
// and belongs to something else.
var ErrNotOurs = errors.New("it belongs to something else: remove it, or name the control plane otherwise")

// Progress is how far [Ensure] came.
type Progress struct {
	// Changes lists what it wrote.
	Changes store.Changes
	// Pending says what it stopped at, and is empty once all has rolled out.
	Pending string
}

// Ensure applies the [Objects] in order, and stops at the first Deployment
// whose pods are not all the newest and available. It does not wait, so call it
// again until nothing is pending. That way nothing starts before what it needs,
// and an upgrade reaches the API server before its clients.
//
// The server's defaults and other people's additions are no reason to write,
// and stay until the component's next roll. See [ErrNotOurs] and [ErrDataLoss].
func Ensure(ctx context.Context, client kubernetes.Interface, secrets *secretstore.Store, opts Options) (progress Progress, _ error) {
	objects, err := Objects(ctx, secrets, opts)
	if err != nil {
		return progress, err
	}
	if err := opts.checkData(ctx, client); err != nil {
		return progress, err
	}
	for _, object := range objects {
		switch want := object.(type) {
		case *corev1.Service:
			err = apply(ctx, client.CoreV1().Services(opts.Namespace), opts, want, &progress)
		case *corev1.PersistentVolumeClaim:
			err = apply(ctx, client.CoreV1().PersistentVolumeClaims(opts.Namespace), opts, want, &progress)
		case *appsv1.Deployment:
			err = apply(ctx, client.AppsV1().Deployments(opts.Namespace), opts, want, &progress)
		}
		if err != nil || progress.Pending != "" {
			break
		}
	}
	return progress, err
}

func apply[T upsert.Object](ctx context.Context, client upsert.Client[T], o Options, want T, progress *Progress) error {
	if live, found := cached[T](ctx, o, want.GetName()); found {
		if merged := live.DeepCopyObject().(T); o.merge(merged, want) == nil && reflect.DeepEqual(live, merged) {
			progress.Pending = pending(live)
			return nil
		}
	}
	live, change, err := upsert.Mutate(ctx, client, want, func(live T) error { return o.merge(live, want) })
	if err == nil {
		progress.Changes, progress.Pending = append(progress.Changes, change).Changed(), pending(live)
	}
	return err
}

func empty[T upsert.Object](namespace, name string) T {
	object := reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func cached[T upsert.Object](ctx context.Context, o Options, name string) (T, bool) {
	object := empty[T](o.Namespace, name)
	return object, o.Cache != nil && o.Cache(ctx, object) == nil
}

// owns tells the control plane's objects from others of the same name.
func (o Options) owns(live metav1.Object) bool {
	theirs, mine := metav1.GetControllerOfNoCopy(live), metav1.GetControllerOfNoCopy(&metav1.ObjectMeta{OwnerReferences: o.Owners})
	return live.GetLabels()[InstanceLabel] == o.Name && (theirs == nil || mine == nil || theirs.UID == mine.UID)
}

// merge makes live agree with one of the Objects.
func (o Options) merge(live, want upsert.Object) error {
	if !o.owns(live) {
		return ErrNotOurs
	}
	switch have := live.(type) {
	case *corev1.PersistentVolumeClaim:
		// A claim cannot shrink, and somebody may have grown it by hand.
		if next := want.(*corev1.PersistentVolumeClaim).DeepCopy(); have.Spec.Resources.Requests.Storage().Cmp(*next.Spec.Resources.Requests.Storage()) > 0 {
			next.Spec.Resources.Requests, want = nil, next
		}
	case *appsv1.Deployment:
		// Laying one template over another would keep what has been taken away.
		if next := want.(*appsv1.Deployment).Spec.Template; have.Spec.Template.Annotations[ChecksumAnnotation] != next.Annotations[ChecksumAnnotation] {
			have.Spec.Template = *next.DeepCopy()
		}
	}
	return upsert.Merge(live, want)
}

// pending says what a live object still waits for, or returns "".
func pending(live upsert.Object) string {
	d, ok := live.(*appsv1.Deployment)
	if !ok {
		return ""
	}
	want, status := int32(1), d.Status
	if d.Spec.Replicas != nil {
		want = *d.Spec.Replicas
	}
	switch {
	case status.ObservedGeneration < d.Generation:
		return fmt.Sprintf("Deployment %s is about to roll out", d.Name)
	case status.Replicas == want && status.UpdatedReplicas == want && status.AvailableReplicas == want:
		return ""
	}
	why := fmt.Sprintf("Deployment %s is rolling out: %d wanted, %d present, %d up to date, %d available", d.Name, want, status.Replicas, status.UpdatedReplicas, status.AvailableReplicas)
	for _, c := range status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue || c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			why += "; " + c.Message
		}
	}
	return why
}
