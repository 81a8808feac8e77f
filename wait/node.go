package wait

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// hashAnnotation is where the kubelet records which manifest a mirror pod stands for.
const hashAnnotation = "kubernetes.io/config.hash"

// NodeRegistered waits until the Node exists.
func NodeRegistered(ctx context.Context, client kubernetes.Interface, node string, opts Options) error {
	return forNode(ctx, client, node, opts, func(*corev1.Node) error { return nil })
}

// NodeReady waits until the Node is Ready, which takes a network add-on.
func NodeReady(ctx context.Context, client kubernetes.Interface, node string, opts Options) error {
	return forNode(ctx, client, node, opts, func(node *corev1.Node) error {
		for _, c := range node.Status.Conditions {
			switch {
			case c.Type != corev1.NodeReady:
			case c.Status == corev1.ConditionTrue:
				return nil
			default:
				return fmt.Errorf("its Ready condition is %s: %s", c.Status, excerpt(c.Reason+": "+c.Message))
			}
		}
		return fmt.Errorf("the kubelet of %s has not reported its status", node.Name)
	})
}

func forNode(ctx context.Context, client kubernetes.Interface, name string, opts Options, check func(*corev1.Node) error) error {
	name = nodeName(name)
	if name == "" {
		return fmt.Errorf("wait for a Node: %w", errNoNodeName)
	}
	// A refusal is waited out like any other error: rights may be on their way.
	return forAll(ctx, opts.OnWait, goal{"Node " + name, func(ctx context.Context) error {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return check(node)
	}})
}

var errNoNodeName = errors.New("the node name is empty")

// nodeName spells a host name as the kubelet registers it.
func nodeName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// StaticPodHash identifies the manifest from which a node runs a static pod,
// such as "kube-apiserver". It is empty if the pod has no mirror pod. Call it
// before changing the manifest, and pass the result to [StaticPodChange].
func StaticPodHash(ctx context.Context, client kubernetes.Interface, node, pod string) (string, error) {
	hash, err := retry.Value(ctx, func(ctx context.Context) (string, error) { return mirrorHash(ctx, client, node, pod) })
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("read the mirror pod of %s on %s: %w", pod, node, err)
	}
	return hash, nil
}

// StaticPodChange waits until the kubelet has taken up a manifest other than
// the one with the hash before. The new pod may not be ready yet. A change to
// comments or certificates alone is no change to the kubelet.
func StaticPodChange(ctx context.Context, client kubernetes.Interface, node, pod, before string, opts Options) error {
	return forAll(ctx, opts.OnWait, goal{"a new " + pod + " on " + nodeName(node), func(ctx context.Context) error {
		hash, err := mirrorHash(ctx, client, node, pod)
		if err == nil && (hash == before || hash == "") {
			return fmt.Errorf("the mirror pod still has the hash %q", hash)
		}
		return err
	}})
}

func mirrorHash(ctx context.Context, client kubernetes.Interface, node, pod string) (string, error) {
	if nodeName(node) == "" {
		return "", Fatal(errNoNodeName)
	}
	mirror, err := client.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, pod+"-"+nodeName(node), metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return mirror.Annotations[hashAnnotation], nil
}
