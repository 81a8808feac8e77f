package secretstore_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
)

func Example() {
	client := dryrun.NewCluster() // any kubernetes.Interface
	set, err := pki.ClusterSet(pki.ClusterOptions{
		NodeName: "blue", Address: netip.MustParseAddr("192.0.2.10"), KeyType: pki.ECDSAP256, RenewBefore: 30 * 24 * time.Hour,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 { // two reconciles
		s, err := secretstore.New(client, "tenants", secretstore.ClusterAPI("blue"), secretstore.Options{})
		if err != nil {
			log.Fatal(err)
		}
		changes, err := pki.Ensure(context.Background(), s, set)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d files written; come back in %.0f days\n", len(changes.Changed()), time.Until(changes.Due()).Hours()/24)
	}
	// Output:
	// 22 files written; come back in 335 days
	// 0 files written; come back in 335 days
}

func ExampleLayout_Place() {
	layout := secretstore.ClusterAPI("blue")
	for _, file := range []string{"etcd/ca.crt", "etcd/peer.crt", "admin.conf"} {
		fmt.Println(layout.Place(file))
	}
	// Output:
	// {blue-etcd tls.crt} <nil>
	// {blue-certs etcd_peer.crt} <nil>
	// {blue-kubeconfig value} <nil>
}
