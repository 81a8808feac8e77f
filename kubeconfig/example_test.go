package kubeconfig_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func ExampleForClient() {
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	cfg, err := kubeconfig.ForClient(endpoint.MustParse("api.example.com"), ca, kubeconfig.User{Name: "auditor", Groups: []string{"readers"}})
	if err != nil {
		log.Fatal(err)
	}
	settings, err := cfg.REST() // for kubernetes.NewForConfig
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg)
	fmt.Println(settings.Host)
	// Output:
	// kubeconfig of "auditor" at https://api.example.com:6443
	// https://api.example.com:6443
}

func ExampleEnsure() {
	ctx, dir := context.Background(), new(store.Memory) // or store.Dir(kubeconfig.DefaultDir)
	files, err := kubeconfig.ClusterFiles(kubeconfig.ClusterOptions{NodeName: "node-1", Address: netip.MustParseAddr("192.0.2.10")})
	if err != nil {
		log.Fatal(err)
	}
	// Optional: the users' keys are generated while the CA's is.
	keys := kubeconfig.StartKeys(ctx, dir, pki.ECDSAP256, files...)
	defer keys.Close()
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	changes, err := kubeconfig.Ensure(ctx, dir, ca, kubeconfig.Options{KeyType: pki.ECDSAP256, Keys: keys}, files...)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(changes)
	// Output:
	// admin.conf created
	// super-admin.conf created
	// kubelet.conf created
	// controller-manager.conf created
	// scheduler.conf created
}
