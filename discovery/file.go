package discovery

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

const mostRedirects = 10

// FileOptions tunes a discovery that starts from a kubeconfig.
type FileOptions struct {
	// Token is the joiner's credential. It is needed only if the kubeconfig has
	// none, and replaces any that it has.
	Token token.Token
	// RootCAs verifies the server that [FromURL] downloads from. Nil means the system's.
	RootCAs *x509.CertPool
	// Dial, Proxy and OnWait are as in [Options]. A proxy-url in the kubeconfig
	// comes before Proxy.
	Dial   endpoint.Dialer
	Proxy  func(*http.Request) (*url.URL, error)
	OnWait func(reason error)
}

// FromFile is [FromKubeconfig] for a file in a store, through which the files
// that it names are read too. With a store of the node's root folder, name is
// an absolute path.
func FromFile(ctx context.Context, s store.Store, name string, opts FileOptions) (*Cluster, error) {
	config, err := kubeconfig.Load(ctx, s, name)
	if err != nil {
		return nil, fmt.Errorf("discovery file: %w", err)
	}
	return opts.from(ctx, "discovery file "+store.Locate(s, name), config)
}

// FromURL is [FromKubeconfig] for a file of at most 4 MiB at an https URL. The
// file must embed its certificates, and is trusted as a local one is: an exec
// plugin in it runs when the result is used. Errors show neither the URL's user
// nor its query.
func FromURL(ctx context.Context, address string, opts FileOptions) (*Cluster, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Scheme != "https" || parsed.Host == "" {
		return nil, invalid("a discovery file's URL must be a well-formed https one")
	}
	source := "discovery file https://" + parsed.Host + parsed.EscapedPath()
	client := network{opts.Dial, opts.Proxy}.client(&tls.Config{RootCAs: opts.RootCAs})
	client.CheckRedirect = followHTTPS
	defer client.CloseIdleConnections()
	config, err := await(ctx, opts.OnWait, func(ctx context.Context) (*kubeconfig.Config, error) {
		data, err := get(ctx, client, parsed.String())
		if err != nil {
			return nil, err
		}
		return kubeconfig.Parse(data)
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return opts.from(ctx, source, config)
}

func followHTTPS(next *http.Request, via []*http.Request) error {
	if next.URL.Scheme != "https" || len(via) > mostRedirects {
		return invalid("the server redirects away from https, or more than %d times", mostRedirects)
	}
	next.Header.Del("Referer") // it would carry a signed URL's query to another host
	return nil
}

// FromKubeconfig discovers the cluster that a trusted kubeconfig names. The
// result's kubeconfig embeds the files that this one refers to.
//
// It waits, as [Fetch] does, until the API server proves itself against the
// kubeconfig's CA, and then takes the current address and CA from cluster-info.
// Where that is not open to anonymous readers, the kubeconfig's own stand. No
// credential is sent, and no plugin is run.
func FromKubeconfig(ctx context.Context, config *kubeconfig.Config, opts FileOptions) (*Cluster, error) {
	return opts.from(ctx, "discovery kubeconfig", config)
}

func (o FileOptions) from(ctx context.Context, source string, config *kubeconfig.Config) (*Cluster, error) {
	cluster, err := o.describe(config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	current, err := o.refresh(ctx, cluster)
	if err != nil {
		return nil, fmt.Errorf("%s: reach the cluster at %s: %w", source, cluster.Endpoint, err)
	}
	current.Kubeconfig = cluster.Kubeconfig.WithServer(current.Endpoint).WithCA(current.CA...)
	return current, nil
}

// describe returns the cluster as config has it.
func (o FileOptions) describe(config *kubeconfig.Config) (_ *Cluster, err error) {
	if !o.Token.IsZero() {
		config = config.WithToken(o.Token)
	}
	if !config.HasCredentials() {
		return nil, ErrNoCredentials
	}
	var cluster Cluster
	if cluster.Kubeconfig, err = config.Embedded(); err != nil {
		return nil, err
	}
	if cluster.Endpoint, err = config.Server(); err != nil {
		return nil, err
	}
	cluster.CA, err = config.CA()
	return &cluster, err
}

func (o FileOptions) refresh(ctx context.Context, cluster *Cluster) (*Cluster, error) {
	entry := cluster.Kubeconfig.Raw().Clusters[cluster.Kubeconfig.ClusterName()]
	trust, network := trusting(cluster.CA), network{o.Dial, o.Proxy}
	trust.ServerName = entry.TLSServerName
	if entry.ProxyURL != "" {
		proxy, err := url.Parse(entry.ProxyURL)
		if err != nil {
			return nil, invalid("proxy-url is no URL")
		}
		network.proxy = http.ProxyURL(proxy)
	}
	return await(ctx, o.OnWait, func(ctx context.Context) (*Cluster, error) {
		info, err := network.getVerified(ctx, cluster.Endpoint, trust)
		if errors.Is(err, ErrNotPublished) || errors.Is(err, ErrAnonymousRefused) {
			return cluster, nil
		}
		if err != nil {
			return nil, err
		}
		return parse(info)
	})
}
