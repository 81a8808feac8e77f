package token_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/token"
)

func ExampleParse() {
	t, err := token.Parse("abcdef.0123456789abcdef")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(t)
	fmt.Println(t.Reveal())
	// Output:
	// abcdef
	// abcdef.0123456789abcdef
}

func ExampleCreate() {
	ctx, client := context.Background(), fake.NewClientset()

	info, err := token.Create(ctx, client, token.Options{
		TTL:    time.Hour,
		Groups: []string{token.DefaultGroup, "system:bootstrappers:gpu"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.Usages, info.Groups)
	// Output: [authentication signing] [system:bootstrappers:kubeadm:default-node-token system:bootstrappers:gpu]
}

func ExampleEnsure() {
	ctx, client := context.Background(), fake.NewClientset()

	for range 2 {
		_, change, err := token.Ensure(ctx, client, token.Options{Token: token.MustParse("abcdef.0123456789abcdef")})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(change)
	}
	// Output:
	// Secret kube-system/bootstrap-token-abcdef created
	// Secret kube-system/bootstrap-token-abcdef unchanged
}
