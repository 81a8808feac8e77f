package secretstore

import (
	"bytes"
	"context"
	"strings"

	"github.com/kubeboot/kubeboot/kubeconfig"
)

// Where Cluster API keeps a cluster's kubeconfig.
const (
	kubeconfigSuffix = "-kubeconfig"
	kubeconfigKey    = "value"
)

// clusterName goes by the file's place, as Cluster API does, so that it holds
// for a layout that was changed or written by hand.
func (l Layout) clusterName(file string) string {
	place, _ := l.Place(file)
	if name, ok := strings.CutSuffix(place.Secret, kubeconfigSuffix); ok && place.Key == kubeconfigKey {
		return name
	}
	return ""
}

// ClusterName returns the name that a kubeconfig's cluster must have, or "" if
// any will do. [kubeconfig.Ensure] calls it. It is CLUSTER for the key "value"
// of the Secret CLUSTER-kubeconfig, where Cluster API looks that name up.
//
// An immutable Secret requires no name: it could never be given one.
func (s *Store) ClusterName(ctx context.Context, file string) string {
	name := s.layout.clusterName(file)
	if name == "" {
		return ""
	}
	// Reading the file reports any error.
	_ = s.with(ctx, func(v *view) error {
		k, err := v.get(ctx, name+kubeconfigSuffix)
		if err == nil && k.secret != nil && k.secret.Immutable != nil && *k.secret.Immutable {
			name = ""
		}
		return err
	})
	return name
}

// toStore returns a copy of data. A kubeconfig for Cluster API gets its
// cluster's name even from a writer that did not ask for [Store.ClusterName].
func (l Layout) toStore(file string, data []byte) content {
	if name := l.clusterName(file); name != "" {
		if cfg, err := kubeconfig.Parse(data); err == nil && cfg.Raw().Clusters[name] == nil {
			if renamed, err := cfg.WithClusterName(name).Marshal(); err == nil {
				return content{renamed, true}
			}
		}
	}
	return content{bytes.Clone(data), true}
}
