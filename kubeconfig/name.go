package kubeconfig

import (
	"context"
	"fmt"

	"github.com/kubeboot/kubeboot/store"
)

// WithClusterName returns a copy whose cluster's entry has another name.
// Contexts follow it, and keep their own names. Nothing is renamed if the name
// is empty, or if an entry has it already.
func (c *Config) WithClusterName(name string) *Config {
	copied := c.clone()
	if !c.lacksCluster(name) {
		return copied
	}
	copied.clusterName, copied.raw.Clusters[name] = name, copied.cluster()
	delete(copied.raw.Clusters, c.clusterName)
	for _, entry := range copied.raw.Contexts {
		if entry != nil && entry.Cluster == c.clusterName {
			entry.Cluster = name
		}
	}
	return copied
}

func (c *Config) lacksCluster(name string) bool { return name != "" && c.raw.Clusters[name] == nil }

// requiredName returns the name that a store's other readers look a file's cluster up by, or "".
func requiredName(ctx context.Context, s store.Store, file string) string {
	if named, ok := s.(interface {
		ClusterName(ctx context.Context, file string) string
	}); ok {
		return named.ClusterName(ctx, file)
	}
	return ""
}

func (c *Config) whyRenamed(name string) string {
	return fmt.Sprintf("the cluster was named %.100q, not %q", c.clusterName, name)
}
