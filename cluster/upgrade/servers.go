package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/release"
)

// askTimeout bounds one question to another API server.
const askTimeout = 5 * time.Second

// apiServer is another control plane's, as it describes itself. Its mirror pod
// may lag by a minute, and any node can write one.
type apiServer struct {
	name    string
	version release.Version
	// err is nil if it is ready.
	err error
}

func otherServers(ctx context.Context, n *cluster.Node) ([]apiServer, error) {
	var listed []controlplane.Server
	err := askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (err error) {
		listed, err = controlplane.List(ctx, client)
		return err
	})
	listed = slices.DeleteFunc(listed, func(s controlplane.Server) bool {
		return s.Name == n.Config.Registration().Name || s.Endpoint.Host() == n.Config.LocalEndpoint().Host()
	})
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	admin, err := kubeconfig.Load(ctx, n.Host.Files, kubeconfig.DefaultDir+"/"+kubeconfig.AdminFile)
	if err != nil {
		return nil, err
	}
	config, err := admin.REST()
	if err != nil {
		return nil, err
	}
	config.Dial, config.Timeout = n.Host.Dial, askTimeout
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	defer utilnet.CloseIdleConnectionsFor(client.Transport)
	servers := make([]apiServer, len(listed))
	var group sync.WaitGroup
	for i, server := range listed {
		group.Go(func() { servers[i] = askServer(ctx, client, server.Name, server.Endpoint) })
	}
	group.Wait()
	return servers, nil
}

func askServer(ctx context.Context, client *http.Client, name string, at endpoint.Endpoint) apiServer {
	get := func(path string) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, at.URL()+path, nil)
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s answers %s", request.URL, response.Status)
		}
		return text.ReadAll(response.Body)
	}
	server := apiServer{name: name}
	body, err := get("/version")
	if err == nil {
		var info version.Info
		_ = json.Unmarshal(body, &info) // what is no version fails next
		server.version, err = release.Parse(info.GitVersion)
	}
	if server.err = err; err == nil {
		_, server.err = get("/readyz")
	}
	return server
}

// behind names the other API servers that are not known to run the target.
func (u *run) behind(servers []apiServer) (names []string) {
	for _, server := range servers {
		if !sameRelease(server.version, u.version) {
			names = append(names, server.name)
		}
	}
	return names
}
