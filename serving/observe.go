package serving

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
)

// Observe reads a [Cluster] from kubeadm-config, cluster-info, the ServiceCIDRs,
// the API servers' EndpointSlice and the Nodes. Any of them may be absent, but
// one that cannot be read is an error.
func Observe(ctx context.Context, client kubernetes.Interface) (Cluster, error) {
	var c Cluster
	for _, read := range []func(context.Context, kubernetes.Interface) error{c.readConfig, c.readClusterInfo, c.readServiceCIDRs, c.readMembers} {
		if err := read(ctx, client); err != nil {
			return Cluster{}, fmt.Errorf("learn which names a kubelet may not have: %w", err)
		}
	}
	return c, nil
}

func (c *Cluster) readConfig(ctx context.Context, client kubernetes.Interface) error {
	stored, err := kubeadmconfig.Download(ctx, client)
	if errors.Is(err, kubeadmconfig.ErrNotUploaded) {
		return nil
	} else if err != nil {
		return err
	}
	network := (&kubeadmconfig.Config{Cluster: stored}).Network().WithDefaults()
	c.Services, c.DNSDomain, c.APIServerNames = network.Services.All(), network.DNSDomain, stored.APIServer.CertSANs
	if !stored.ControlPlaneEndpoint.IsZero() {
		c.Endpoints = append(c.Endpoints, stored.ControlPlaneEndpoint.Host())
	}
	return nil
}

func (c *Cluster) readClusterInfo(ctx context.Context, client kubernetes.Interface) error {
	info, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, bootstrapapi.ConfigMapClusterInfo, metav1.GetOptions{})
	})
	if err != nil {
		return unlessNotFound(err)
	}
	config, err := kubeconfig.Parse([]byte(info.Data[bootstrapapi.KubeConfigKey]))
	if err != nil {
		return fmt.Errorf("cluster-info: %w", err)
	}
	server, err := config.Server()
	c.Endpoints = append(c.Endpoints, server.Host())
	return err
}

func (c *Cluster) readServiceCIDRs(ctx context.Context, client kubernetes.Interface) error {
	list, err := retry.Value(ctx, func(ctx context.Context) (*networkingv1.ServiceCIDRList, error) {
		return client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return unlessNotFound(err) // they came with 1.33
	}
	for _, item := range list.Items {
		for _, cidr := range item.Spec.CIDRs {
			prefix, err := netip.ParsePrefix(cidr)
			if err != nil {
				return fmt.Errorf("ServiceCIDR %s: %w", item.Name, err)
			}
			c.Services = append(c.Services, prefix)
		}
	}
	return nil
}

func (c *Cluster) readMembers(ctx context.Context, client kubernetes.Interface) error {
	advertised, err := controlplane.Advertised(ctx, client)
	if err != nil {
		return err
	}
	for _, server := range advertised {
		c.APIServerAddresses = append(c.APIServerAddresses, server.Host())
	}
	c.Nodes, err = paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(item *corev1.Node) (Node, bool) {
		node := Node{Name: item.Name}
		_, node.ControlPlane = item.Labels[kubelet.ControlPlaneLabel]
		for _, address := range item.Status.Addresses {
			if host, err := endpoint.ParseHost(address.Address); err == nil {
				node.Claims = append(node.Claims, host)
			}
		}
		return node, true
	})
	return err
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
