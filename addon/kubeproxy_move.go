package addon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// movedAnnotation is written with the ConfigMap and then copied to the pods'
// template, so that a call that was cut short between the two still restarts them.
const movedAnnotation = "kubeboot.io/moved"

// MoveKubeProxy points a cluster's kube-proxy at another endpoint, and starts a
// rolling restart. All its other settings are kept. It leaves alone a kube-proxy
// that uses a balancer on loopback, and a cluster that has none.
func MoveKubeProxy(ctx context.Context, client kubernetes.Interface, server endpoint.Endpoint) (store.Changes, error) {
	return editKubeProxy(ctx, client, func(live *corev1.ConfigMap) error { return moveProxyConfig(live, server) })
}

// ReconfigureKubeProxy gives a cluster's kube-proxy the [KubeProxyConfig] of opts
// and, if that differs, starts a rolling restart. The server that it talks to
// stays, and a cluster that has no kube-proxy gets none.
func ReconfigureKubeProxy(ctx context.Context, client kubernetes.Interface, opts Options) (store.Changes, error) {
	config, err := KubeProxyConfig(opts)
	if err != nil {
		return nil, err
	}
	return editKubeProxy(ctx, client, func(live *corev1.ConfigMap) error {
		if text := strings.TrimSuffix(string(config), "\n"); live.Data != nil && live.Data[KubeProxyConfigKey] != text {
			live.Data[KubeProxyConfigKey] = text
			metav1.SetMetaDataAnnotation(&live.ObjectMeta, movedAnnotation, componentconfig.Hash(live.Data))
		}
		return nil
	})
}

// editKubeProxy edits the ConfigMap, and restarts the pods that have not seen its mark.
func editKubeProxy(ctx context.Context, client kubernetes.Interface, edit func(*corev1.ConfigMap) error) (store.Changes, error) {
	configMap, change, err := upsert.Edit(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), KubeProxyName, edit)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	changes, mark := store.Changes{change}, configMap.Annotations[movedAnnotation]
	if mark == "" {
		return changes, nil
	}
	_, change, err = upsert.Edit(ctx, client.AppsV1().DaemonSets(metav1.NamespaceSystem), KubeProxyName, func(live *appsv1.DaemonSet) error {
		metav1.SetMetaDataAnnotation(&live.Spec.Template.ObjectMeta, movedAnnotation, mark)
		return nil
	})
	if apierrors.IsNotFound(err) {
		return changes, nil
	}
	if err != nil {
		return changes, err
	}
	return append(changes, change), nil
}

func moveProxyConfig(live *corev1.ConfigMap, server endpoint.Endpoint) error {
	text := live.Data[KubeProxyKubeconfigKey]
	if text == "" {
		return nil
	}
	config, err := kubeconfig.Parse([]byte(text))
	if err != nil {
		return fmt.Errorf("%s: %w", KubeProxyKubeconfigKey, err)
	}
	old, err := config.Server()
	if err == nil && (old == server || old.OnLoopback()) {
		return nil
	}
	// Where it can, the text keeps its comments and layout.
	if line := "server: " + old.URL() + "\n"; err == nil && strings.Count(text, line) == 1 {
		text = strings.Replace(text, line, "server: "+server.URL()+"\n", 1)
	} else {
		data, err := config.WithServer(server).Marshal()
		if err != nil {
			return err
		}
		text = string(data)
	}
	generated := live.Annotations[componentconfig.HashAnnotation] == componentconfig.Hash(live.Data)
	live.Data[KubeProxyKubeconfigKey] = text
	hash := componentconfig.Hash(live.Data)
	if metav1.SetMetaDataAnnotation(&live.ObjectMeta, movedAnnotation, hash); generated {
		live.Annotations[componentconfig.HashAnnotation] = hash
	}
	return nil
}

// UnmovedKubeProxies names the nodes on which the restart that [MoveKubeProxy]
// began has not yet given a running pod.
func UnmovedKubeProxies(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	set, err := retry.Value(ctx, func(ctx context.Context) (*appsv1.DaemonSet, error) {
		return client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, KubeProxyName, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) || err == nil && set.Spec.Template.Annotations[movedAnnotation] == "" {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	proxies := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
	nodes, err := paging.Collect(ctx, client.CoreV1().Pods(set.Namespace).List, proxies, func(pod *corev1.Pod) (string, bool) {
		moved := pod.Annotations[movedAnnotation] == set.Spec.Template.Annotations[movedAnnotation]
		return daemonNode(pod), !moved || pod.Status.Phase != corev1.PodRunning
	})
	slices.Sort(nodes)
	return slices.Compact(nodes), err
}

// daemonNode returns the node that a DaemonSet's pod is for, also before it is scheduled.
func daemonNode(pod *corev1.Pod) string {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				if len(term.MatchFields) > 0 && len(term.MatchFields[0].Values) > 0 {
					return term.MatchFields[0].Values[0]
				}
			}
		}
	}
	return pod.Name
}
