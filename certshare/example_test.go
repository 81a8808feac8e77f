package certshare_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func Example() {
	ctx, client := context.Background(), fake.NewClientset()
	var first, second store.Memory // on a node, store.Dir(pki.DefaultDir)
	set, err := pki.ClusterSet(pki.ClusterOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := pki.Ensure(ctx, &first, set.Only(pki.ClusterCA, pki.FrontProxyCA, pki.EtcdCA, pki.ServiceAccount)); err != nil {
		log.Fatal(err)
	}

	key := certshare.GenerateKey()
	if _, err := certshare.Upload(ctx, client, &first, key, certshare.Options{}); err != nil {
		log.Fatal(err)
	}

	changes, err := certshare.Download(ctx, client, &second, key, certshare.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(changes)
	// Output:
	// sa.key created
	// ca.key created
	// front-proxy-ca.key created
	// etcd/ca.key created
	// sa.pub created
	// ca.crt created
	// front-proxy-ca.crt created
	// etcd/ca.crt created
}
