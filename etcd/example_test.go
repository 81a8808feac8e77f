package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// A new control plane joins etcd. It needs the etcd CA and its own certificates first.
func Example() {
	ctx, address := context.Background(), netip.MustParseAddr("192.0.2.12")
	client, err := etcd.Connect(ctx, store.Dir("/etc/kubernetes/pki"), etcd.Options{Endpoints: []string{"https://192.0.2.11:2379"}})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	peers, _, err := client.AddLearner(ctx, "cp-2", etcd.PeerURL(address))
	if err != nil {
		log.Panic(err)
	}
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp-2", Address: address,
		Etcd: staticpod.EtcdOptions{InitialCluster: peers}}, staticpod.Etcd)
	if err != nil {
		log.Panic(err)
	}
	if _, err := staticpod.Ensure(ctx, store.Dir("/etc/kubernetes/manifests"), pods...); err != nil {
		log.Panic(err)
	}
	fmt.Println(client.Promote(ctx, etcd.PeerURL(address)))
}

func ExampleClient_Remove() {
	ctx := context.Background()
	client, err := etcd.Connect(ctx, store.Dir("/etc/kubernetes/pki"), etcd.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	switch change, err := client.Remove(ctx, "https://192.0.2.12:2380"); {
	case errors.Is(err, etcd.ErrLastMember):
		fmt.Println("there is no cluster to leave")
	case err != nil:
		fmt.Println("keep the member's data:", err)
	default:
		fmt.Println(change)
	}
}

func ExampleMember_HasPeerURL() {
	member := etcd.Member{Name: "cp-2", PeerURLs: []string{"https://[2001:db8:0:1:0e5f::1]:2380"}}
	fmt.Println(member.HasPeerURL(etcd.PeerURL(netip.MustParseAddr("2001:db8:0:1:e5f::1"))))
	// Output: true
}
