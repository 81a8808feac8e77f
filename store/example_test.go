package store_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/store"
)

func ExamplePut() {
	var files store.Memory // or store.Dir("/etc/kubernetes")
	for _, content := range []string{"one", "one", "two"} {
		change, err := store.Put(context.Background(), &files, "audit.yaml", []byte(content), store.Private)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(change)
	}
	// Output:
	// audit.yaml created
	// audit.yaml unchanged
	// audit.yaml updated: the content differed
}

func ExampleSub() {
	var node store.Memory
	pki := store.Sub(&node, "/etc/kubernetes/pki")
	if err := pki.Write(context.Background(), "etcd/ca.key", []byte("secret"), store.Private); err != nil {
		log.Fatal(err)
	}
	fmt.Println(node.Files())
	// Output: [etc/kubernetes/pki/etcd/ca.key (0600, 6 bytes)]
}

// An overlay turns any Ensure into a dry run.
func ExampleOverlay() {
	ctx := context.Background()
	var disk store.Memory
	overlay := store.NewOverlay(&disk)
	if err := overlay.Write(ctx, "manifests/etcd.yaml", []byte("kind: Pod"), store.Private); err != nil {
		log.Fatal(err)
	}
	edits, err := overlay.Edits(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(edits, disk.Files())
	// Output: [manifests/etcd.yaml created] []
}
