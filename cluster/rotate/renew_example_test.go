package rotate_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
)

// Run this on every node, once a day.
func ExampleRenew() {
	result, err := rotate.Renew(cluster.LocalHost(), rotate.RenewOptions{Due: true}).Run(context.Background())
	if unsigned, ok := errors.AsType[*rotate.UnsignedError](err); ok {
		for _, request := range unsigned.Requests {
			fmt.Printf("have %s sign %s, and save the result as %s\n", request.Certificate.CA, request.File, request.Answer)
		}
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Changes.Changed())
}
