package addon_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
)

func ExampleEnsureCoreDNS() {
	client := fake.NewClientset()
	for _, version := range []string{"v1.33.4", "v1.34.3"} {
		changes, err := addon.EnsureCoreDNS(context.Background(), client, addon.Options{Version: release.MustParse(version)})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(changes.Changed())
	}
	// Output:
	// ServiceAccount kube-system/coredns created
	// ClusterRoleBinding system:coredns created
	// ClusterRole system:coredns created
	// Service kube-system/kube-dns created
	// ConfigMap kube-system/coredns created
	// Deployment kube-system/coredns created
	// Deployment kube-system/coredns updated: spec.template.spec.containers differed
}

func ExampleKubeProxy() {
	objects, err := addon.KubeProxy(addon.Options{
		Endpoint: endpoint.MustParse("api.example.com:6443"),
		KubeProxyDocument: []byte(`
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
`),
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range objects {
		fmt.Println(object.GetObjectKind().GroupVersionKind().Kind, object.GetName())
	}
	// Output:
	// ServiceAccount kube-proxy
	// ClusterRoleBinding kubeadm:node-proxier
	// Role kube-proxy
	// RoleBinding kube-proxy
	// ConfigMap kube-proxy
	// DaemonSet kube-proxy
}
