package rotation

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
)

// workload is what controls a pod. It is zero but for its namespace if nothing does.
type workload struct{ kind, namespace, name string }

func controllerOf(object metav1.Object) workload {
	if owner := metav1.GetControllerOf(object); owner != nil && owner.APIVersion == appsv1.SchemeGroupVersion.String() {
		return workload{owner.Kind, object.GetNamespace(), owner.Name}
	}
	return workload{namespace: object.GetNamespace()}
}

func (w workload) String() string { return w.kind + " " + w.namespace + "/" + w.name }

func (w workload) isAddon() bool {
	return w == workload{"DaemonSet", metav1.NamespaceSystem, addon.KubeProxyName} || w == workload{"Deployment", metav1.NamespaceSystem, addon.CoreDNSName}
}

type oldPod struct {
	Obstacle
	owner workload
}

// fate is what becomes of a workload's pods.
type fate struct {
	what    string
	passing bool
	// restarted names the workload, if this pass has restarted it.
	restarted string
}

const workloadsAtOnce = 8

// oldPods restarts the workloads that it may, and returns the pods that are left.
func (p *pass) oldPods(ctx context.Context, now time.Time) (left []Obstacle, _ error) {
	pods, err := paging.Collect(ctx, p.client.CoreV1().Pods(metav1.NamespaceAll).List, metav1.ListOptions{}, func(pod *corev1.Pod) (oldPod, bool) {
		reason := p.State.AwaitsPod(pod, now)
		return oldPod{Obstacle{"Pod " + pod.Namespace + "/" + pod.Name, reason, pod.DeletionTimestamp != nil}, controllerOf(pod)}, reason != ""
	})
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	fates := map[workload]*fate{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workloadsAtOnce)
	for _, pod := range pods {
		if !pod.Passing && fates[pod.owner] == nil {
			own := new(fate)
			fates[pod.owner] = own
			group.Go(func() (err error) {
				if *own, err = retry.Value(ctx, func(ctx context.Context) (fate, error) { return p.restart(ctx, pod.owner) }); err != nil {
					return fmt.Errorf("restart %s: %w", pod.owner, err)
				}
				return nil
			})
		}
	}
	err = group.Wait()
	for _, pod := range pods {
		own := fates[pod.owner]
		if pod.Passing {
			own = &fate{what: "it is ending", passing: true}
		}
		left = append(left, Obstacle{pod.Name, pod.Reason + "; " + own.what, own.passing})
		if own.restarted != "" {
			p.report(store.Change{Name: own.restarted, Action: store.Updated, Reason: "restarted"})
			own.restarted = ""
		}
	}
	return left, err
}

// restart rolls a workload once in a stage, and says what becomes of its pods.
func (p *pass) restart(ctx context.Context, w workload) (fate, error) {
	w, template, err := p.rollable(ctx, w)
	switch {
	case apierrors.IsNotFound(err):
		return fate{what: w.String() + " is gone", passing: true}, nil
	case err != nil:
		return fate{}, err
	case template == nil:
		return fate{what: "no rollout replaces it, so delete it when you can"}, nil
	}
	rolling := fate{what: w.String() + " is restarting", passing: true}
	if template.Annotations[RestartAnnotation] == p.State.RestartMark() {
		return rolling, nil
	}
	if !p.opts.RestartPods && !w.isAddon() {
		return fate{what: "restart " + w.String()}, nil
	}
	// A patch, because an update would lose the fields that this client does not know.
	type object = map[string]any
	patch, err := json.Marshal(object{"spec": object{"template": object{"metadata": object{"annotations": object{RestartAnnotation: p.State.RestartMark()}}}}})
	if err != nil {
		return fate{}, err
	}
	switch apps := p.client.AppsV1(); w.kind {
	case "Deployment":
		_, err = apps.Deployments(w.namespace).Patch(ctx, w.name, types.MergePatchType, patch, metav1.PatchOptions{})
	case "DaemonSet":
		_, err = apps.DaemonSets(w.namespace).Patch(ctx, w.name, types.MergePatchType, patch, metav1.PatchOptions{})
	default:
		_, err = apps.StatefulSets(w.namespace).Patch(ctx, w.name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err == nil {
		rolling.restarted = w.String()
	}
	return rolling, err
}

// rollable returns the workload at the top, with its template if a change to
// that replaces its pods.
func (p *pass) rollable(ctx context.Context, w workload) (workload, *corev1.PodTemplateSpec, error) {
	switch apps := p.client.AppsV1(); w.kind {
	case "ReplicaSet":
		set, err := apps.ReplicaSets(w.namespace).Get(ctx, w.name, metav1.GetOptions{})
		if err != nil || controllerOf(set).kind != "Deployment" {
			return w, nil, err
		}
		return p.rollable(ctx, controllerOf(set))
	case "Deployment":
		deployment, err := apps.Deployments(w.namespace).Get(ctx, w.name, metav1.GetOptions{})
		if err != nil || deployment.Spec.Paused {
			return w, nil, err
		}
		return w, &deployment.Spec.Template, nil
	case "DaemonSet":
		set, err := apps.DaemonSets(w.namespace).Get(ctx, w.name, metav1.GetOptions{})
		if err != nil || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			return w, nil, err
		}
		return w, &set.Spec.Template, nil
	case "StatefulSet":
		set, err := apps.StatefulSets(w.namespace).Get(ctx, w.name, metav1.GetOptions{})
		if err != nil || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			return w, nil, err
		}
		return w, &set.Spec.Template, nil
	}
	return w, nil, nil
}
