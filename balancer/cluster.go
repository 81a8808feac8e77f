package balancer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/apiservers"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/rbac"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	// RoleName names the Role and RoleBinding of [RBAC].
	RoleName = "kubeboot:balancer"
	// PortAnnotation holds the balancer's port, on a Node whose kubelet uses it
	// and on kube-proxy's pods.
	PortAnnotation = "kubeboot.io/balancer-port"
)

// RBAC returns what lets nodes read the default/kubernetes EndpointSlice.
// Without it a balancer reads the deprecated Endpoints of that name.
func RBAC() []upsert.Object {
	nodes := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "system:nodes"}
	objects := rbac.AllowGet(metav1.NamespaceDefault, RoleName, "endpointslices", apiservers.SliceName, nodes)
	for _, object := range objects {
		if role, ok := object.(*rbacv1.Role); ok {
			role.Rules[0].APIGroups = []string{discoveryv1.GroupName}
		}
	}
	return objects
}

func portText(port uint16) string { return strconv.Itoa(int(Address(port).Port())) }

// Marked reports whether [Mark] was called for a Node.
func Marked(node *corev1.Node, port uint16) bool {
	return node.Annotations[PortAnnotation] == portText(port)
}

// Mark notes on a Node that it runs a balancer, and that its kubelet uses it.
// The node's own credentials are enough.
func Mark(ctx context.Context, client kubernetes.Interface, node string, port uint16) (store.Change, error) {
	_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), node, func(live *corev1.Node) error {
		metav1.SetMetaDataAnnotation(&live.ObjectMeta, PortAnnotation, portText(port))
		return nil
	})
	return change, err
}

// Unmarked returns the names of the Nodes that are not [Marked]. Windows nodes
// are left out, since the kube-proxy DaemonSet does not run on them.
func Unmarked(ctx context.Context, client kubernetes.Interface, port uint16) (names []string, err error) {
	names, err = paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (string, bool) {
		return node.Name, !Marked(node, port) && node.Labels[corev1.LabelOSStable] != string(corev1.Windows)
	})
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return names, nil
}

// PointKubeProxy points kube-proxy at the balancer, as [Point] does, and has its
// pods replaced one by one. All nodes share its kubeconfig, so call this only
// when none is [Unmarked]. With no kube-proxy, the error is NotFound.
func PointKubeProxy(ctx context.Context, client kubernetes.Interface, port uint16) (store.Changes, error) {
	_, config, err := upsert.Edit(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), addon.KubeProxyName, func(live *corev1.ConfigMap) error {
		pointed, err := pointText([]byte(live.Data[addon.KubeProxyKubeconfigKey]), port)
		if err != nil {
			return fmt.Errorf("%s: %w", addon.KubeProxyKubeconfigKey, err)
		}
		// kubeadm takes a ConfigMap whose hash is off for one that a person wrote.
		generated := live.Annotations[componentconfig.HashAnnotation] == componentconfig.Hash(live.Data)
		if live.Data[addon.KubeProxyKubeconfigKey] = string(pointed); generated {
			live.Annotations[componentconfig.HashAnnotation] = componentconfig.Hash(live.Data)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, pods, err := upsert.Edit(ctx, client.AppsV1().DaemonSets(metav1.NamespaceSystem), addon.KubeProxyName, func(live *appsv1.DaemonSet) error {
		template := &live.Spec.Template.ObjectMeta
		// The annotation has outlived a kubeconfig that someone set back.
		if config.Action == store.Updated && template.Annotations[PortAnnotation] == portText(port) {
			template.Annotations[PortAnnotation+"-since"] = strconv.FormatInt(live.Generation, 10)
		}
		metav1.SetMetaDataAnnotation(template, PortAnnotation, portText(port))
		return nil
	})
	if err != nil {
		return store.Changes{config}, err
	}
	return store.Changes{config, pods}, nil
}

// KubeProxyPointed reports whether [PointKubeProxy] was called for a cluster.
// A bootstrap token is enough to ask.
func KubeProxyPointed(ctx context.Context, client kubernetes.Interface, port uint16) (bool, error) {
	data, _, err := componentconfig.Download(ctx, client, addon.KubeProxyName, addon.KubeProxyKubeconfigKey)
	if err != nil {
		return false, err
	}
	pointed, err := pointText(data, port)
	return string(pointed) == string(data), err
}

// CheckNames fails unless the API server at an address serves a certificate
// from ca that has all of [Names].
func CheckNames(ctx context.Context, dial endpoint.Dialer, server endpoint.Endpoint, ca *x509.CertPool) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	raw, err := dial.DialContext(ctx, "tcp", server.String())
	if err != nil {
		return err
	}
	conn := tls.Client(raw, &tls.Config{RootCAs: ca, ServerName: ServerName})
	defer conn.Close()
	if err := conn.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("%s: %w", server, err)
	}
	if missing := missingNames(conn.ConnectionState().PeerCertificates[0]); len(missing) > 0 {
		return fmt.Errorf("the certificate of %s lacks %q", server, missing)
	}
	return nil
}
