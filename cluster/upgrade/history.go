package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	// historyName names the ConfigMap in kube-system, and the Role that lets nodes read it.
	historyName   = "kubeboot-upgrade"
	historyKey    = "history.json"
	historyFormat = 1
	historyLength = 3
)

// history holds the configurations that the cluster had before, newest first. By
// them, a node that has never been upgraded tells what the cluster has changed
// from what was edited on the node.
type history struct {
	Format  int      `json:"format"`
	Cluster []string `json:"cluster,omitempty"`
	Kubelet []string `json:"kubelet,omitempty"`
}

func readHistory(ctx context.Context, client kubernetes.Interface) (history, error) {
	configMap, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, historyName, metav1.GetOptions{})
	})
	// Nodes get the right to read it with the first change.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return history{}, nil
	}
	if err != nil {
		return history{}, fmt.Errorf("read ConfigMap kube-system/%s: %w", historyName, err)
	}
	var h history
	if err := decodeStored([]byte(configMap.Data[historyKey]), &h, &h.Format, historyFormat); err != nil {
		return h, fmt.Errorf("%w: ConfigMap kube-system/%s %w", cluster.ErrUnreadableRecord, historyName, err)
	}
	return h, nil
}

// retire adds a configuration that is about to be replaced to one of the lists.
func retire(ctx context.Context, client kubernetes.Interface, text []byte, pick func(*history) *[]string) (store.Changes, error) {
	h, err := readHistory(ctx, client)
	if err != nil {
		return nil, err
	}
	list := pick(&h)
	*list = slices.Insert(without(*list, string(text)), 0, string(text))
	*list, h.Format = (*list)[:min(len(*list), historyLength)], historyFormat
	data, err := json.MarshalIndent(h, "", "  ")
	if err != nil {
		return nil, err
	}
	configMap := componentconfig.ConfigMap(historyName, map[string]string{historyKey: string(data)}, false)
	return upsert.Objects(ctx, client, append(componentconfig.Readers(historyName, historyName, token.NodesGroup), configMap)...)
}
