package addon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// The names of CoreDNS's objects.
const (
	// CoreDNSName names the Deployment, the ConfigMap and the ServiceAccount.
	CoreDNSName = "coredns"
	// CoreDNSRole names the ClusterRole and its binding.
	CoreDNSRole = "system:coredns"
	// DNSService names the Service.
	DNSService = "kube-dns"
	// CorefileKey is the key in the ConfigMap.
	CorefileKey = "Corefile"
)

const (
	defaultReplicas = 2
	dnsPort         = 53
	metricsPort     = 9153
)

// CoreDNS returns the objects of the cluster's DNS for a new cluster.
func CoreDNS(opts Options) ([]upsert.Object, error) {
	dns, err := buildCoreDNS(opts)
	if err != nil {
		return nil, err
	}
	return append(dns.fixed, dns.configMap, dns.deployment), nil
}

// EnsureCoreDNS makes the cluster hold what [CoreDNS] returns. It keeps a
// Corefile that is not a default one, and, unless opts or a patch sets it, the
// number of replicas.
func EnsureCoreDNS(ctx context.Context, client kubernetes.Interface, opts Options) (store.Changes, error) {
	dns, err := buildCoreDNS(opts)
	if err != nil {
		return nil, err
	}
	var (
		group       sync.WaitGroup
		corefile    store.Change
		corefileErr error
	)
	group.Go(func() { corefile, corefileErr = ensureCorefile(ctx, client, dns.configMap) })
	changes, err := upsert.Objects(ctx, client, dns.fixed...)
	group.Wait()
	if corefileErr == nil {
		changes = append(changes, corefile)
	}
	if err := errors.Join(err, corefileErr); err != nil {
		return changes, err
	}
	// Last, because a pod that lacks its account or its Corefile backs off.
	_, change, err := upsert.Mutate(ctx, client.AppsV1().Deployments(metav1.NamespaceSystem), dns.deployment, func(live *appsv1.Deployment) error {
		want, err := coreDNSDeployment(opts, live.Spec.Replicas)
		if err != nil {
			return err
		}
		return upsert.Merge(live, want)
	})
	if err != nil {
		return changes, err
	}
	return append(changes, change), nil
}

// EnsureCorefile is the part of [EnsureCoreDNS] that looks after the Corefile.
func EnsureCorefile(ctx context.Context, client kubernetes.Interface, opts Options) (store.Change, error) {
	dns, err := buildCoreDNS(opts)
	if err != nil {
		return store.Change{}, err
	}
	return ensureCorefile(ctx, client, dns.configMap)
}

func ensureCorefile(ctx context.Context, client kubernetes.Interface, want *corev1.ConfigMap) (store.Change, error) {
	var kept bool
	_, change, err := upsert.Mutate(ctx, client.CoreV1().ConfigMaps(want.Namespace), want, func(live *corev1.ConfigMap) error {
		if kept = customised(live.Data[CorefileKey]); kept {
			return nil
		}
		return upsert.Merge(live, want)
	})
	if kept && change.Action == store.Unchanged {
		change.Reason = "the Corefile was customised, and is kept"
	}
	return change, err
}

type coreDNS struct {
	// fixed are the objects that users have no say in.
	fixed      []upsert.Object
	configMap  *corev1.ConfigMap
	deployment *appsv1.Deployment
}

func buildCoreDNS(opts Options) (coreDNS, error) {
	domain, domainErr := opts.dnsDomain()
	address, addressErr := opts.Network.DNSAddr()
	deployment, deploymentErr := coreDNSDeployment(opts, nil)
	if err := errors.Join(opts.Version.Validate(), domainErr, addressErr, deploymentErr); err != nil {
		return coreDNS{}, fmt.Errorf("CoreDNS: %w", err)
	}
	return coreDNS{
		fixed:      slices.Concat(identity(CoreDNSName, CoreDNSRole, CoreDNSRole), []upsert.Object{coreDNSRole(), dnsService(address.String())}),
		configMap:  componentconfig.ConfigMap(CoreDNSName, map[string]string{CorefileKey: corefile(domain, opts.Version.CoreDNSCachesClusterNames())}, false),
		deployment: deployment,
	}, nil
}

func coreDNSRole() *rbacv1.ClusterRole {
	follow := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, APIGroups: []string{group}, Resources: resources}
	}
	return &rbacv1.ClusterRole{
		TypeMeta:   componentconfig.Type(rbacv1.SchemeGroupVersion, "ClusterRole"),
		ObjectMeta: metav1.ObjectMeta{Name: CoreDNSRole},
		Rules: []rbacv1.PolicyRule{
			follow(corev1.GroupName, "endpoints", "services", "pods", "namespaces"),
			follow(discoveryv1.GroupName, "endpointslices"),
		},
	}
}

func dnsPorts() []corev1.ContainerPort {
	return []corev1.ContainerPort{
		{Name: "dns", ContainerPort: dnsPort, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: dnsPort, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: metricsPort, Protocol: corev1.ProtocolTCP},
	}
}

func dnsService(address string) *corev1.Service {
	service := &corev1.Service{
		TypeMeta: componentconfig.Type(corev1.SchemeGroupVersion, "Service"),
		ObjectMeta: labelled(DNSService, map[string]string{
			appLabel: DNSService, "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS",
		}),
		Spec: corev1.ServiceSpec{ClusterIP: address, Selector: app(DNSService)},
	}
	service.Annotations = map[string]string{"prometheus.io/port": fmt.Sprint(metricsPort), "prometheus.io/scrape": "true"}
	for _, port := range dnsPorts() {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort, TargetPort: intstr.FromInt32(port.ContainerPort),
		})
	}
	return service
}
