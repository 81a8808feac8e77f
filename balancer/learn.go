package balancer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/apiservers"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	slicePath     = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
	endpointsPath = "/api/v1/namespaces/default/endpoints/kubernetes"
	// learnChecks is how many intervals pass between two looks at the cluster's list.
	learnChecks = 10
)

// follow keeps the credentials and the set of servers up to date.
func (b *Balancer) follow(ctx context.Context) {
	var known []remembered
	for lastErr := ""; ; {
		learnt, err := b.refresh(ctx, &known)
		if err == nil {
			lastErr = ""
		} else if err.Error() != lastErr && ctx.Err() == nil && b.opts.OnError != nil {
			lastErr = err.Error()
			b.reporting.Lock()
			b.opts.OnError(err)
			b.reporting.Unlock()
		}
		next := b.opts.Interval
		if learnt {
			next *= learnChecks
		}
		if !pause(ctx, next) {
			return
		}
	}
}

// refresh looks once at the node and the cluster, and reports whether the cluster answered.
func (b *Balancer) refresh(ctx context.Context, known *[]remembered) (bool, error) {
	config, err := b.credentials(ctx)
	if err != nil {
		return false, err
	}
	stored, loadErr := loadMemory(ctx, b.opts.Memory)
	if *known == nil {
		*known = stored
	}
	// The kubeconfig's server is kept, since the file may come to name the balancer instead.
	first, _ := endpoint.Parse(config.Host)
	if !first.IsZero() && !b.isSelf(first) && !slices.ContainsFunc(*known, func(r remembered) bool { return r.Address == first }) {
		*known = append(*known, remembered{first, time.Now().UTC().Truncate(time.Second)})
	}
	own := b.localServer(ctx)
	b.setServers(ctx, b.ranks(own, *known))

	current, learnErr := b.learn(ctx)
	if len(current) > 0 {
		*known = merge(*known, current, first, time.Now())
		b.setServers(ctx, b.ranks(own, *known))
	}
	var saveErr error
	if len(*known) > 0 && !errors.Is(loadErr, errNewerMemory) {
		saveErr = saveMemory(ctx, b.opts.Memory, *known)
	}
	return len(current) > 0 || isRefusal(learnErr), errors.Join(loadErr, learnErr, saveErr)
}

func (b *Balancer) ranks(own endpoint.Endpoint, known []remembered) map[endpoint.Endpoint]rank {
	ranks := map[endpoint.Endpoint]rank{}
	for _, server := range known {
		if ranks[server.Address] = other; server.Unlisted.IsZero() {
			ranks[server.Address] = listed
		}
	}
	for _, address := range b.opts.Servers {
		ranks[address] = listed
	}
	ranks[own] = local
	for address := range ranks {
		if address.IsZero() || b.isSelf(address) {
			delete(ranks, address)
		}
	}
	return ranks
}

func (b *Balancer) isSelf(server endpoint.Endpoint) bool {
	return server.Port() == b.opts.Port && server.OnLoopback()
}

// credentials brings the client up to date: a kubelet's certificate rotates, and so may the CA.
func (b *Balancer) credentials(ctx context.Context) (*rest.Config, error) {
	if b.opts.Config != nil {
		return b.opts.Config, b.useCredentials(b.opts.Config)
	}
	var errs []error
	for _, name := range []string{kubeconfig.KubeletFile, kubeconfig.BootstrapKubeletFile} {
		var config *rest.Config
		loaded, err := kubeconfig.Load(ctx, b.opts.Node, kubeconfig.DefaultDir+"/"+name)
		if err == nil {
			config, err = loaded.REST()
		}
		if err == nil {
			return config, b.useCredentials(config)
		}
		if errs == nil || !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return nil, fmt.Errorf("waiting for the kubelet's credentials: %w", errors.Join(errs...))
}

func (b *Balancer) localServer(ctx context.Context) endpoint.Endpoint {
	if !b.opts.Local.IsZero() || b.opts.Node == nil {
		return b.opts.Local
	}
	pod, err := staticpod.Read(ctx, store.Sub(b.opts.Node, staticpod.DefaultManifestsDir), staticpod.APIServer)
	if err != nil {
		return endpoint.Endpoint{}
	}
	own, _ := endpoint.Parse(pod.Annotations[staticpod.APIServerEndpointAnnotation])
	return own
}

// learn asks the best server which servers there are.
func (b *Balancer) learn(ctx context.Context) ([]endpoint.Endpoint, error) {
	servers := b.usable()
	if len(servers) == 0 {
		return nil, nil // their states say why
	}
	server, client := servers[0].Address, b.currentClient()
	read := readSlice
	data, err := client.get(ctx, server, slicePath)
	// Without RBAC, a kubelet may read only the older form of the list.
	if status, ok := errors.AsType[*statusError](err); ok && status.code == http.StatusForbidden {
		read = readEndpoints
		data, err = client.get(ctx, server, endpointsPath)
	}
	var found []endpoint.Endpoint
	if err == nil {
		found, err = read(data)
	}
	if err != nil {
		return nil, fmt.Errorf("learn the API servers from %s: %w", server, err)
	}
	return found, nil
}

// isRefusal reports an answer, after which asking again at once would not help.
func isRefusal(err error) bool {
	_, answered := errors.AsType[*statusError](err)
	return answered
}

func readSlice(data []byte) ([]endpoint.Endpoint, error) {
	var slice discoveryv1.EndpointSlice
	err := json.Unmarshal(data, &slice)
	return apiservers.In(&slice), err
}

func readEndpoints(data []byte) (servers []endpoint.Endpoint, err error) {
	var list struct {
		Subsets []struct {
			Addresses []struct{ IP string }
			Ports     []struct{ Port int32 }
		}
	}
	err = json.Unmarshal(data, &list)
	for _, subset := range list.Subsets {
		for _, port := range subset.Ports {
			for _, address := range subset.Addresses {
				servers = apiservers.Append(servers, address.IP, port.Port)
			}
		}
	}
	return servers, err
}
