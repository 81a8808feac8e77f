package balancer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// On a node, the kubelet's files say all that the balancer needs.
func ExampleStart() {
	ctx := context.Background()
	b, err := balancer.Start(ctx, balancer.Options{
		Node:     store.Dir("/"),
		OnChange: func(server balancer.Server) { log.Print(server) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	<-ctx.Done()
}

func ExamplePoint() {
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	admin, err := kubeconfig.ForClient(endpoint.MustParse("api.example.com"), ca, kubeconfig.Admin)
	if err != nil {
		log.Fatal(err)
	}
	if admin, err = balancer.Point(admin, balancer.DefaultPort); err != nil {
		log.Fatal(err)
	}
	config, err := admin.REST()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Host, config.ServerName)
	// Output: https://127.0.0.1:7445 kubernetes.default.svc
}
