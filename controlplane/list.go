package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/apiservers"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Server is one API server of a cluster.
type Server struct {
	// Settings are named for the Node or, with no Node, for the address.
	Settings
	Endpoint endpoint.Endpoint
	// Signer is the issuer that the running server says it signs as, if it says.
	Signer string
	// Err is why the server could not be asked.
	Err error
}

// Advertised returns the addresses that running API servers give for themselves.
func Advertised(ctx context.Context, client kubernetes.Interface) ([]endpoint.Endpoint, error) {
	slice, err := retry.Value(ctx, func(ctx context.Context) (*discoveryv1.EndpointSlice, error) {
		return client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, apiservers.SliceName, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the EndpointSlice default/kubernetes: %w", err)
	}
	return apiservers.In(slice), nil
}

// List returns a cluster's API servers, running or not, with the settings that
// their mirror pods show. It passes over the pods of Nodes that lack
// [kubelet.ControlPlaneLabel], because any node can write a mirror pod.
func List(ctx context.Context, client kubernetes.Interface) ([]Server, error) {
	nodes, err := retry.Value(ctx, func(ctx context.Context) (*corev1.NodeList, error) {
		return client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: kubelet.ControlPlaneLabel})
	})
	if err != nil {
		return nil, fmt.Errorf("list the control planes: %w", err)
	}
	advertised, err := Advertised(ctx, client)
	if err != nil {
		return nil, err
	}
	var servers []Server
	for _, node := range nodes.Items {
		pod, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Pod, error) {
			return client.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, string(staticpod.APIServer)+"-"+node.Name, metav1.GetOptions{})
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read the API server's pod on %s: %w", node.Name, err)
		}
		server := Server{Settings: Settings{Name: node.Name}, Endpoint: nodeEndpoint(&node, advertised)}
		if err == nil && pod.Spec.NodeName == node.Name {
			// A range that cannot be read stays unknown.
			server.Settings, _ = FromArgs(node.Name, staticpod.ArgsOf(pod))
			server.Endpoint = podEndpoint(pod, server.Endpoint)
		}
		servers = append(servers, server)
	}
	for _, at := range advertised {
		if !slices.ContainsFunc(servers, func(s Server) bool { return s.Endpoint.Host() == at.Host() }) {
			servers = append(servers, Server{Settings: Settings{Name: at.Host().String()}, Endpoint: at})
		}
	}
	return servers, nil
}

// nodeEndpoint prefers an address at which an API server is known to run.
func nodeEndpoint(node *corev1.Node, advertised []endpoint.Endpoint) (guess endpoint.Endpoint) {
	for _, address := range node.Status.Addresses {
		host, err := endpoint.ParseHost(address.Address)
		if i := slices.IndexFunc(advertised, func(at endpoint.Endpoint) bool { return at.Host() == host }); i >= 0 {
			return advertised[i]
		}
		if err == nil && address.Type == corev1.NodeInternalIP {
			guess = cmp.Or(guess, endpoint.New(host, endpoint.APIServerPort))
		}
	}
	return guess
}

// podEndpoint takes from fallback what the flags leave open, or to a variable.
func podEndpoint(pod *corev1.Pod, fallback endpoint.Endpoint) endpoint.Endpoint {
	args := staticpod.ArgsOf(pod)
	address, _ := args.Get("advertise-address")
	host, err := endpoint.ParseHost(address)
	if addr, _ := host.Addr(); err != nil || addr.IsUnspecified() {
		host = fallback.Host()
	}
	if host.IsZero() {
		return endpoint.Endpoint{}
	}
	given, _ := args.Get("secure-port")
	port, _ := strconv.ParseUint(given, 10, 16)
	return endpoint.New(host, cmp.Or(uint16(port), endpoint.APIServerPort))
}
