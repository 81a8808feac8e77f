// Package endpointchange keeps, in the cluster, how far a change of the
// control-plane endpoint has come. Only administrators write the record, and
// nodes read it.
package endpointchange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// Name names the ConfigMap in kube-system, and the Role that lets nodes read it.
const Name = "kubeboot-endpoint"

const (
	key    = "change.json"
	format = 1
	// mostWaiting keeps the record small: a ConfigMap holds 1 MiB, and every node reads this one.
	mostWaiting = 100
)

// Record is the latest change. The zero value means that there has been none.
type Record struct {
	Format int `json:"format"`
	// ID is random, so that neither an earlier change nor a copy of the cluster has it.
	ID   string              `json:"id"`
	From []endpoint.Endpoint `json:"from,omitempty"`
	To   endpoint.Endpoint   `json:"to"`
	// Serving names the control planes whose certificate has the new name.
	Serving []string `json:"serving,omitempty"`
	// Published says that the cluster's objects name To, and nodes may follow.
	Published bool `json:"published,omitempty"`
	// Waiting is for workers, which may not list the other nodes. [Edit] keeps the first 100.
	Waiting  []string `json:"waiting,omitempty"`
	Complete bool     `json:"complete,omitempty"`
}

// Read returns the record, after one attempt.
func Read(ctx context.Context, client kubernetes.Interface) (Record, error) {
	configMap, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, Name, metav1.GetOptions{})
	// Nodes get the right to read it with the first change.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return Record{}, nil
	}
	if err != nil {
		return Record{}, fmt.Errorf("read ConfigMap kube-system/%s: %w", Name, err)
	}
	return decode(configMap)
}

// Edit changes the record, and makes it if there is none. edit may be called more than once.
func Edit(ctx context.Context, client kubernetes.Interface, edit func(*Record) error) (store.Changes, error) {
	objects := componentconfig.Readers(Name, Name, token.NodesGroup)
	changes, err := upsert.Objects(ctx, client, objects...)
	if err != nil {
		return changes, err
	}
	apply := func(configMap *corev1.ConfigMap) error {
		record, err := decode(configMap)
		if err != nil {
			return err
		}
		if err := edit(&record); err != nil {
			return err
		}
		record.Format, record.Waiting = format, record.Waiting[:min(len(record.Waiting), mostWaiting)]
		data, err := json.MarshalIndent(record, "", "  ")
		configMap.Data = map[string]string{key: string(data)}
		return err
	}
	configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	_, change, err := upsert.Edit(ctx, configMaps, Name, apply)
	if apierrors.IsNotFound(err) {
		first := componentconfig.ConfigMap(Name, nil, false)
		if err = apply(first); err == nil {
			_, change, err = upsert.Mutate(ctx, configMaps, first, apply)
		}
	}
	return append(changes, change), err
}

// ErrUnreadable reports a record that is damaged, or from a newer release of this library.
var ErrUnreadable = errors.New("ConfigMap kube-system/" + Name + " cannot be read")

func decode(configMap *corev1.ConfigMap) (record Record, _ error) {
	if len(configMap.Data) == 0 {
		return Record{}, nil
	}
	err := json.Unmarshal([]byte(configMap.Data[key]), &record)
	if record.Format > format {
		return Record{}, fmt.Errorf("%w: it has format %d, and this program knows %d; use a newer one", ErrUnreadable, record.Format, format)
	}
	if err != nil || record.Format != format {
		return Record{}, fmt.Errorf("%w: it is damaged; delete it, and set the endpoint again", ErrUnreadable)
	}
	return record, nil
}
