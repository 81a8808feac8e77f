package kubeadmconfig

import (
	"strings"

	"github.com/kubeboot/kubeboot/discovery"
)

// Discovery returns a copy of Join's discovery settings, with their defaults.
// It is zero if there is no Join.
func (c *Config) Discovery() Discovery {
	if c.Join == nil {
		return Discovery{}
	}
	join := c.Join.DeepCopy()
	join.setDefaults(Node{})
	return join.Discovery
}

// Options returns the options for discovery.Fetch.
func (d *BootstrapTokenDiscovery) Options() discovery.Options {
	return discovery.Options{Pins: clone(d.CACertHashes), UnsafeSkipPins: d.UnsafeSkipCAVerification}
}

// FileOptions returns the options for discovery.FromFile and FromURL.
func (d Discovery) FileOptions() discovery.FileOptions {
	return discovery.FileOptions{Token: d.TLSBootstrapToken}
}

// IsURL reports whether KubeConfigPath is for discovery.FromURL.
func (d *FileDiscovery) IsURL() bool {
	return strings.HasPrefix(strings.ToLower(d.KubeConfigPath), "https://")
}
