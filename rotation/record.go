package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// ConfigMapName names the ConfigMap in kube-system that has the latest rotation
// of each root, and the Role that lets nodes read it.
const ConfigMapName = "kubeboot-rotation"

func (r Root) entry() string { return string(r) + ".json" }

// Parse reads a state from its JSON form. Its error matches [ErrUnreadableRecord].
func Parse(data []byte) (State, error) {
	var head struct{ Format int }
	if err := json.Unmarshal(data, &head); err == nil && head.Format > Format {
		return State{}, fmt.Errorf("%w: it has format %d, and this program knows %d; use a newer one", ErrUnreadableRecord, head.Format, Format)
	}
	var s State
	err := json.Unmarshal(data, &s)
	if err == nil && s.Format != Format {
		err = errors.New("it has no format")
	}
	if err == nil {
		err = s.check()
	}
	if err != nil {
		return State{}, fmt.Errorf("%w: it is damaged: %w", ErrUnreadableRecord, err)
	}
	return s, nil
}

func decode(configMap *corev1.ConfigMap) (states []State, _ error) {
	for _, entry := range slices.Sorted(maps.Keys(configMap.Data)) {
		s, err := Parse([]byte(configMap.Data[entry]))
		if err == nil && s.Root.entry() != entry {
			err = fmt.Errorf("%w: it is about %s", ErrUnreadableRecord, s.Root)
		}
		if err != nil {
			return nil, fmt.Errorf("%s in ConfigMap kube-system/%s: %w", entry, ConfigMapName, err)
		}
		states = append(states, s)
	}
	return states, nil
}

func encode(configMap *corev1.ConfigMap, s State) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	configMap.Data[s.Root.entry()] = string(data)
	return err
}

func pick(states []State, root Root) State {
	if i := slices.IndexFunc(states, func(s State) bool { return s.Root == root }); i >= 0 {
		return states[i]
	}
	return State{}
}

// List returns the latest rotation of each root that has had one. At most one
// is under way. A node's client is Forbidden until the first has begun.
func List(ctx context.Context, client kubernetes.Interface) ([]State, error) {
	configMap, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, ConfigMapName, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read ConfigMap kube-system/%s: %w", ConfigMapName, err)
	}
	return decode(configMap)
}

// Read returns the latest rotation of a root, which is zero if it has had none.
func Read(ctx context.Context, client kubernetes.Interface, root Root) (State, error) {
	states, err := List(ctx, client)
	return pick(states, root), err
}

// CheckIdle fails with [ErrUnderWay] if any of the rotations is.
func CheckIdle(states ...State) error {
	if i := slices.IndexFunc(states, State.UnderWay); i >= 0 {
		return fmt.Errorf("%w: %s; finish or abandon it first", ErrUnderWay, states[i])
	}
	return nil
}

// Start records what [Begin] returned, or fails with [ErrUnderWay]. It first
// stores the private keys, sealed under key, for [OpenKeys]. Save key before you
// call it: the cluster never has it.
func Start(ctx context.Context, client kubernetes.Interface, s State, keys Keys, key certshare.Key) (store.Changes, error) {
	secret, err := s.seal(keys, key)
	if err != nil {
		return nil, err
	}
	changes, err := upsert.Objects(ctx, client, append(componentconfig.Readers(ConfigMapName, ConfigMapName, token.NodesGroup), secret)...)
	if err != nil {
		return changes, err
	}
	first := componentconfig.ConfigMap(ConfigMapName, nil, false)
	if err := encode(first, s); err != nil {
		return changes, err
	}
	_, change, err := upsert.Mutate(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), first, func(live *corev1.ConfigMap) error {
		states, err := decode(live)
		if err != nil || pick(states, s.Root).ID == s.ID {
			return err
		}
		if err := CheckIdle(states...); err != nil {
			return err
		}
		if last := pick(states, s.Root); last.BeganWith(key) {
			return fmt.Errorf("%w, or was, with this certificate key: %s", ErrUnderWay, last)
		}
		return encode(live, s)
	})
	if errors.Is(err, ErrUnderWay) {
		_, deleteErr := deleteSecret(ctx, client, secret.Name)
		return nil, errors.Join(err, deleteErr)
	}
	return append(changes, change), err
}

// Edit changes the record of a rotation, and returns it as it now is. edit may
// be called more than once, and gets the latest state, which may be further on
// than s. If another rotation has taken its place, the error matches [ErrNotBegun].
func Edit(ctx context.Context, client kubernetes.Interface, s State, edit func(*State) error) (State, store.Change, error) {
	var latest State
	_, change, err := upsert.Edit(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), ConfigMapName, func(live *corev1.ConfigMap) error {
		states, err := decode(live)
		if err != nil {
			return err
		}
		if latest = pick(states, s.Root); latest.IsZero() || latest.ID != s.ID {
			return ErrNotBegun
		}
		if err := edit(&latest); err != nil {
			return err
		}
		return encode(live, latest)
	})
	if apierrors.IsNotFound(err) {
		err = ErrNotBegun
	}
	if err != nil {
		return s, change, err
	}
	if change.Action == store.Updated {
		change.Reason = latest.String()
	}
	return latest, change, nil
}
