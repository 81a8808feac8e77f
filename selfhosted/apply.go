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

// Merge makes live, as it was read from the cluster, agree with one of the
// [Objects], and reports whether it now needs an update. The server's defaults
// and other people's additions are no reason for one, and stay until the
// component's next roll.
func Merge(live, want upsert.Object) (changed bool, err error) {
	owner, ours := metav1.GetControllerOfNoCopy(live), metav1.GetControllerOfNoCopy(want)
	if live.GetLabels()[InstanceLabel] != want.GetLabels()[InstanceLabel] || owner != nil && ours != nil && owner.UID != ours.UID {
		return false, fmt.Errorf("%s %s: %w", reflect.TypeOf(want).Elem().Name(), want.GetName(), ErrNotOurs)
	}
	before := live.DeepCopyObject()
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
	err = upsert.Merge(live, want)
	return !reflect.DeepEqual(before, live), err
}

// Pending says what a live object still waits for, or returns "". A Deployment
// waits until all its pods are the newest and are available.
func Pending(live upsert.Object) string {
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
	pending := fmt.Sprintf("Deployment %s is rolling out: %d wanted, %d present, %d up to date, %d available", d.Name, want, status.Replicas, status.UpdatedReplicas, status.AvailableReplicas)
	for _, c := range status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue || c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			pending += "; " + c.Message
		}
	}
	return pending
}

// Progress is how far [Ensure] came.
type Progress struct {
	Changes store.Changes
	// Pending says what it stopped at, and is empty once all has rolled out.
	Pending string
}

// Ensure applies the [Objects] in order, and stops at the first that is
// [Pending]. It does not wait, so call it again until none is. That way nothing
// starts before what it needs, and an upgrade reaches the API server before
// its clients.
func Ensure(ctx context.Context, client kubernetes.Interface, secrets *secretstore.Store, opts Options) (progress Progress, _ error) {
	objects, err := Objects(ctx, secrets, opts)
	if err != nil {
		return progress, err
	}
	for _, object := range objects {
		switch want := object.(type) {
		case *corev1.Service:
			err = apply(ctx, client.CoreV1().Services(opts.Namespace), want, &progress)
		case *corev1.PersistentVolumeClaim:
			err = apply(ctx, client.CoreV1().PersistentVolumeClaims(opts.Namespace), want, &progress)
		case *appsv1.Deployment:
			err = apply(ctx, client.AppsV1().Deployments(opts.Namespace), want, &progress)
		}
		if err != nil || progress.Pending != "" {
			break
		}
	}
	return progress, err
}

func apply[T upsert.Object](ctx context.Context, client upsert.Client[T], want T, progress *Progress) error {
	live, change, err := upsert.Mutate(ctx, client, want, func(live T) error {
		_, err := Merge(live, want)
		return err
	})
	if err == nil {
		progress.Changes, progress.Pending = append(progress.Changes, change), Pending(live)
	}
	return err
}
