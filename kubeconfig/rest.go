package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/pki"
)

// Embedded returns a copy that can be moved to another machine: it holds the
// current context alone, with the content of its files in place of their paths.
func (c *Config) Embedded() (*Config, error) { return c.embedded(false) }

func (c *Config) embedded(keepUnread bool) (*Config, error) {
	copied := c.alone()
	for _, f := range append(copied.fields(), copied.tokenField()) {
		data, err := copied.content(f)
		if unread, ok := errors.AsType[*pathError](err); ok && keepUnread && errors.Is(unread.cause, errNoStore) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if !f.isSet() {
			continue
		}
		if f.name == copied.tokenField().name {
			data, err = text.Decode(data)
			copied.user().Token = strings.TrimSpace(string(data))
		} else {
			data, err = pki.Normalize(data)
		}
		if err == nil && len(data) == 0 {
			err = fmt.Errorf("%s is empty", *f.path)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrInvalid, f.name, err)
		}
		f.embed(data)
	}
	// A kubelet's file holds both, and a key must not land in the public field.
	if certs, err := copied.Certificates(); err == nil {
		copied.certField().embed(pki.EncodeCertificates(certs...))
	}
	// A plugin with a folder in its name is found from the kubeconfig's folder.
	if exec := copied.user().Exec; exec != nil && filepath.Base(exec.Command) != exec.Command {
		exec.Command = c.local(exec.Command)
	}
	return copied, nil
}

// alone returns a copy with only the chosen entries, under names that client-go accepts.
func (c *Config) alone() *Config {
	copied := c.clone()
	cluster, user := copied.cluster(), copied.user()
	context := cmp.Or(copied.raw.Contexts[c.raw.CurrentContext], clientcmdapi.NewContext())
	raw := clientcmdapi.NewConfig()
	copied.raw, copied.clusterName = raw, cmp.Or(c.clusterName, DefaultClusterName)
	raw.Clusters[copied.clusterName] = cluster
	if c.hasUser {
		copied.userName = cmp.Or(c.userName, "default-auth")
		raw.AuthInfos[copied.userName] = user
	}
	context.Cluster, context.AuthInfo = copied.clusterName, copied.userName
	raw.CurrentContext = cmp.Or(c.raw.CurrentContext, "default-context")
	raw.Contexts[raw.CurrentContext] = context
	return copied
}

// REST returns the settings for a client, with no client-side throttling.
//
// Files that [Load] or [Config.Resolve] read are embedded as they were then.
// After a bare [Parse], client-go reads them from this machine. An exec plugin
// runs on this machine when the client is first used.
func (c *Config) REST() (*rest.Config, error) {
	cfg, err := c.embedded(true)
	if err != nil {
		return nil, err
	}
	// client-go sends credentials only to a lower-case "https".
	if server, err := cfg.Server(); err == nil {
		cfg.cluster().Server = server.URL()
	}
	settings, err := clientcmd.NewNonInteractiveClientConfig(*cfg.raw, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	settings.QPS = -1
	return settings, nil
}
