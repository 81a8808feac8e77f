package diagnose

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/proxyenv"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
)

// client is what one kubeconfig dials, trusts and shows.
type client struct {
	file       string
	server     endpoint.Endpoint
	serverName string
	ca, chain  []*x509.Certificate
	config     *rest.Config
}

// bootstrap reports whether this is what a kubelet with no certificate uses to ask for one.
func (c client) bootstrap() bool { return path.Base(c.file) == kubeconfig.BootstrapKubeletFile }

// readClients reads the kubeconfigs that the node has.
func (l *look) readClients(ctx context.Context) (clients []client, invalid Findings) {
	for _, name := range []string{
		kubeconfig.KubeletFile, kubeconfig.BootstrapKubeletFile, kubeconfig.AdminFile,
		kubeconfig.SuperAdminFile, kubeconfig.ControllerManagerFile, kubeconfig.SchedulerFile,
	} {
		file := path.Join(l.KubernetesDir, name)
		c, err := l.readClient(ctx, file)
		// Once the kubelet has credentials of its own, its token no longer matters.
		if errors.Is(err, fs.ErrNotExist) || name == kubeconfig.BootstrapKubeletFile && len(clients) > 0 {
			continue
		}
		if err != nil {
			invalid = append(invalid, fileInvalid(file, err))
			continue
		}
		// The kubelet writes its kubeconfig before it has the certificate that this names.
		if clients = append(clients, c); c.bootstrap() {
			invalid = nil
		}
	}
	return clients, invalid
}

func (l *look) readClient(ctx context.Context, file string) (client, error) {
	loaded, err := kubeconfig.Load(ctx, l.Machine.Files, file)
	if err != nil {
		return client{}, err
	}
	c := client{file: file}
	if c.config, err = loaded.REST(); err != nil {
		return client{}, err
	}
	if c.server, err = endpoint.Parse(c.config.Host); err != nil {
		return client{}, err
	}
	c.serverName = cmp.Or(c.config.ServerName, c.server.Host().String())
	// Either may be absent, as with an exec plugin or a publicly trusted server.
	c.ca, _ = pki.ParseCertificates(c.config.CAData)
	c.chain, _ = pki.ParseCertificates(c.config.CertData)
	return c, nil
}

// routeFindings tries each server, once for each CA that it is expected to have.
func (l *look) routeFindings(ctx context.Context, clients []client) (found Findings) {
	results := make([]Findings, len(clients))
	var group sync.WaitGroup
	for i, c := range clients {
		if !slices.ContainsFunc(clients[:i], func(other client) bool {
			return other.server == c.server && other.serverName == c.serverName && slices.EqualFunc(other.ca, c.ca, (*x509.Certificate).Equal)
		}) {
			group.Go(func() { results[i] = l.tryRoute(ctx, c) })
		}
	}
	group.Wait()
	return slices.Concat(results...)
}

func (l *look) tryRoute(ctx context.Context, c client) Findings {
	subject, named := c.server.String(), "it is the server in "+c.file
	// A proxy that works is no fault, whatever the direct way is like.
	proxied := false
	for _, env := range l.environments(ctx) {
		if proxy := proxyenv.For(env.getenv, c.server); proxy != nil {
			if _, err := l.request(ctx, c, proxy, ""); err != nil {
				return Findings{newFinding(EndpointProxied, subject,
					fmt.Sprintf("add %s to NO_PROXY for %s", c.server.Host(), env.owner),
					fmt.Sprintf("HTTPS_PROXY sends %s through %s: %v", env.owner, proxy.Host, err), named)}
			}
			proxied = true
		}
	}
	if proxied {
		return nil
	}
	if _, isAddr := c.server.Host().Addr(); !isAddr {
		lookup, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if _, err := l.Machine.Resolve(lookup, c.server.Host().String()); err != nil {
			return Findings{newFinding(EndpointUnresolved, subject, remedyUnresolved, err.Error(), named)}
		}
	}
	token := ""
	if c.bootstrap() {
		token = c.config.BearerToken
	}
	code, err := l.request(ctx, c, nil, token)
	if err != nil {
		finding, ok := explainConnection(err, subject, "the CA in "+c.file, l.Now(), named)
		if !ok {
			finding = newFinding(EndpointUnreachable, subject, remedyUnreachableEndpoint, err.Error(), named)
		}
		return Findings{finding}
	}
	if code == http.StatusUnauthorized && token != "" {
		return Findings{newFinding(TokenUnknown, c.file, remedyToken, subject+" refuses the token in it, which has expired, was deleted or is mistyped")}
	}
	return nil
}

// request makes one verified request, and returns the reply's status.
func (l *look) request(ctx context.Context, c client, proxy *url.URL, token string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), DisableKeepAlives: true, TLSHandshakeTimeout: probeTimeout,
		TLSClientConfig: &tls.Config{ServerName: c.serverName, Time: l.Now, InsecureSkipVerify: c.config.Insecure},
		DialContext:     l.Machine.Dial,
	}
	if c.ca != nil {
		transport.TLSClientConfig.RootCAs = poolOf(c.ca)
	}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.URL()+"/version", nil)
	if err != nil {
		return 0, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return reply.StatusCode, reply.Body.Close()
}

type environment struct {
	owner  string
	getenv func(string) string
}

// environments returns those of the programs on the node that dial an API server.
func (l *look) environments(ctx context.Context) []environment {
	all := []environment{{"this program", l.Machine.Getenv}}
	if l.running {
		data, _ := l.Machine.Files.Read(ctx, path.Join("/proc", l.process.PID, "environ"))
		values := map[string]string{}
		for pair := range strings.SplitSeq(string(data), "\x00") {
			name, value, _ := strings.Cut(pair, "=")
			values[name] = value
		}
		all = append(all, environment{"the kubelet", func(name string) string { return values[name] }})
	}
	return all
}
