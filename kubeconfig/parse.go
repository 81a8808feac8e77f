package kubeconfig

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/tools/clientcmd/api/latest"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/kubeboot/kubeboot/internal/yamldoc"
)

// Parse reads a kubeconfig in YAML or JSON, of at most 4 MiB. An unknown or
// doubled key, or two entries of one name, is an error. With no
// current-context, the file must leave no choice of context, cluster or user.
//
// Parse reads no other file. See [Config.Resolve].
func Parse(data []byte) (*Config, error) {
	raw, err := decode(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return FromRaw(raw)
}

func decode(data []byte) (*clientcmdapi.Config, error) {
	document, err := yamldoc.One(data)
	if err != nil {
		return nil, err
	}
	var file clientcmdv1.Config
	strictErr := yamldoc.Decode(document, &file)
	if cmp.Or(file.Kind, "Config") != "Config" || cmp.Or(file.APIVersion, "v1") != "v1" {
		return nil, fmt.Errorf("the document is a %.60q of %.60q, not a Config of v1", file.Kind, file.APIVersion)
	}
	if _, corrupt := errors.AsType[base64.CorruptInputError](strictErr); corrupt {
		return nil, fmt.Errorf("%w: it must be the base64 of a PEM file", strictErr)
	}
	// client-go finds doubled names too, but its error prints the entries' credentials.
	if err := cmp.Or(strictErr,
		distinct("clusters", file.Clusters, func(e clientcmdv1.NamedCluster) string { return e.Name }),
		distinct("users", file.AuthInfos, func(e clientcmdv1.NamedAuthInfo) string { return e.Name }),
		distinct("contexts", file.Contexts, func(e clientcmdv1.NamedContext) string { return e.Name }),
	); err != nil {
		return nil, err
	}
	// This is what clientcmd.Load does, after parsing the text twice more.
	raw := clientcmdapi.NewConfig()
	latest.Scheme.Default(&file)
	return raw, latest.Scheme.Convert(&file, raw, nil)
}

func distinct[T any](list string, entries []T, nameOf func(T) string) error {
	seen := map[string]int{}
	for i, entry := range entries {
		name := nameOf(entry)
		if first, doubled := seen[name]; doubled {
			return fmt.Errorf("%s[%d] and %s[%d] are both named %.100q: rename or remove one", list, first, list, i, name)
		}
		seen[name] = i
	}
	return nil
}

// FromRaw copies a kubeconfig from client-go's type, choosing its context as [Parse] does.
func FromRaw(raw *clientcmdapi.Config) (*Config, error) {
	if raw == nil {
		return nil, fmt.Errorf("%w: it is nil", ErrInvalid)
	}
	cfg := &Config{raw: raw.DeepCopy()}
	if cfg.raw.AuthInfos == nil {
		cfg.raw.AuthInfos = map[string]*clientcmdapi.AuthInfo{}
	}
	if cfg.raw.Contexts == nil {
		cfg.raw.Contexts = map[string]*clientcmdapi.Context{}
	}
	if err := cfg.choose(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	cluster, user := cfg.cluster(), cfg.user()
	cluster.Server, user.Token = strings.TrimSpace(cluster.Server), strings.TrimSpace(user.Token)
	if cluster.Server == "" {
		return nil, fmt.Errorf("%w: cluster %.100q has no server", ErrInvalid, cfg.clusterName)
	}
	for _, f := range cfg.fields() {
		if *f.path != "" && len(*f.data) > 0 {
			return nil, fmt.Errorf("%w: both %s and %[2]s-data are set: keep one", ErrInvalid, f.name)
		}
	}
	return cfg, nil
}

func (c *Config) choose() error {
	raw := c.raw
	contexts, clusters, users := sortedNames(raw.Contexts), sortedNames(raw.Clusters), sortedNames(raw.AuthInfos)
	if raw.CurrentContext == "" && len(contexts) == 1 {
		raw.CurrentContext = contexts[0]
	}
	switch context := raw.Contexts[raw.CurrentContext]; {
	case len(clusters) == 0:
		return errors.New("it lists no cluster")
	case context != nil:
		c.clusterName, c.userName, c.hasUser = context.Cluster, context.AuthInfo, context.AuthInfo != ""
	case raw.CurrentContext != "":
		return fmt.Errorf("current-context is %.100q, and the contexts are %.100q", raw.CurrentContext, contexts)
	case len(contexts) > 1 || len(clusters) > 1 || len(users) > 1:
		return fmt.Errorf("current-context is not set, and there are %d contexts, %d clusters and %d users: set it", len(contexts), len(clusters), len(users))
	default:
		if c.clusterName, c.hasUser = clusters[0], len(users) == 1; c.hasUser {
			c.userName = users[0]
		}
	}
	switch {
	case c.cluster() == nil:
		return fmt.Errorf("context %.100q names cluster %.100q, and the clusters are %.100q", raw.CurrentContext, c.clusterName, clusters)
	case c.hasUser && len(users) == 0:
		// A discovery file is often an admin's kubeconfig with the users cut out.
		c.userName, c.hasUser = "", false
	case c.user() == nil:
		return fmt.Errorf("context %.100q names user %.100q, and the users are %.100q", raw.CurrentContext, c.userName, users)
	}
	return nil
}
