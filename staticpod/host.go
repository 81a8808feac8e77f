package staticpod

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/store"
)

// FindCADirs returns the folders for [Options.CADirs] that a node has, out of
// those in which Linux distributions keep trusted certificates. root is the
// node's root folder, such as store.Dir("/").
func FindCADirs(ctx context.Context, root store.Store) ([]string, error) {
	var found []string
	for _, dir := range []string{
		"/etc/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
		"/usr/local/share/ca-certificates", "/usr/share/ca-certificates",
	} {
		// Only its parent tells an empty folder from an absent one.
		siblings, err := root.List(ctx, path.Dir(dir))
		if err != nil {
			return nil, fmt.Errorf("look for %s: %w", dir, err)
		}
		// A link to a folder is listed with no slash.
		if name := path.Base(dir); slices.Contains(siblings, name+"/") || slices.Contains(siblings, name) {
			found = append(found, dir)
		}
	}
	return found, nil
}

// ProxyEnv picks the variables for [Options.ProxyEnv] out of an environment
// such as [os.Environ] returns: those with a value whose names end in _proxy,
// in either case.
func ProxyEnv(environ []string) []corev1.EnvVar {
	var picked []corev1.EnvVar
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); value != "" && strings.HasSuffix(strings.ToLower(name), "_proxy") {
			picked = append(picked, corev1.EnvVar{Name: name, Value: value})
		}
	}
	return mergeEnv(picked)
}
