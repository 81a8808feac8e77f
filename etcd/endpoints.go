package etcd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Endpoints returns the client URLs that a cluster's etcd pods advertise, for
// [Options].Endpoints. They are hints: a node can write its own mirror pods,
// and only the TLS handshake proves that an address is a member. So a pod with
// a missing or malformed annotation is passed over.
//
// Mirror pods appear some time after a cluster starts, so Endpoints waits for
// the first until ctx ends, and then fails with [ErrNoEndpoints]. Do not call
// it for a cluster with external etcd.
func Endpoints(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	const selector = staticpod.ComponentLabel + "=" + string(staticpod.Etcd) + "," + staticpod.TierLabel + "=" + staticpod.Tier
	urls, err := retry.Value(ctx, func(ctx context.Context) ([]string, error) {
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
			metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		if urls := advertised(pods.Items); len(urls) > 0 {
			return urls, nil
		}
		return nil, retry.Again(fmt.Errorf("%w: %d found in kube-system, and none has a usable annotation %s",
			ErrNoEndpoints, len(pods.Items), staticpod.EtcdClientURLsAnnotation))
	})
	if err != nil {
		return nil, fmt.Errorf("find etcd's endpoints: %w", err)
	}
	return urls, nil
}

func advertised(pods []corev1.Pod) (urls []string) {
	for i := range pods {
		for url := range strings.SplitSeq(pods[i].Annotations[staticpod.EtcdClientURLsAnnotation], ",") {
			if at, err := parseURL(url, "https", endpoint.EtcdClientPort); err == nil && at.scheme == "https" {
				urls = append(urls, at.String())
			}
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}
