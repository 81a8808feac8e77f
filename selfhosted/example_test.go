package selfhosted_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
)

func Example() {
	ctx, client := context.Background(), fake.NewClientset()
	opts := selfhosted.Options{Name: "blue", Namespace: "tenants", Endpoint: endpoint.MustParse("192.0.2.1:6443")}
	opts.Components.Version = release.MustParse("1.34.3")

	secrets, err := secretstore.New(client, opts.Namespace, secretstore.ClusterAPI(opts.Name), secretstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := selfhosted.EnsureCredentials(ctx, secrets, opts); err != nil {
		log.Fatal(err)
	}
	progress, err := selfhosted.Ensure(ctx, client, secrets, opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(progress.Changes)
	fmt.Println(progress.Pending)
	// Output:
	// PersistentVolumeClaim tenants/blue-etcd created
	// Service tenants/blue-etcd created
	// Service tenants/blue-kube-apiserver created
	// Deployment tenants/blue-etcd created
	// Deployment blue-etcd is rolling out: 1 wanted, 0 present, 0 up to date, 0 available
}

func ExampleDefine() {
	opts := selfhosted.Options{Name: "blue", Namespace: "tenants", Endpoint: endpoint.MustParse("192.0.2.1:6443")}
	opts.Components.Version = release.MustParse("1.34.3")
	scheduler, err := selfhosted.Define(opts, staticpod.Scheduler)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(scheduler.Container.Image)
	fmt.Println(scheduler.Args.Get("kubeconfig"))
	fmt.Println(scheduler.Files)
	// Output:
	// registry.k8s.io/kube-scheduler:v1.34.3
	// /etc/kubernetes/pki/scheduler.conf true
	// [scheduler.conf]
}
