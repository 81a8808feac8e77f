package discoverytest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/discovery/discoverytest"
)

// A joiner that arrives before its token is signed for waits, and is told why.
func Example() {
	server, err := discoverytest.Start(discoverytest.Options{}) // in a test, discoverytest.New(t, ...)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	server.Revoke(server.Token)

	_, err = discovery.Fetch(context.Background(), server.Endpoint, server.Token, discovery.Options{
		Pins: server.Pins,
		OnWait: func(reason error) {
			fmt.Println("unsigned:", errors.Is(reason, discovery.ErrUnsigned))
			server.Sign(server.Token)
		},
	})
	fmt.Println("error:", err)
	// Output:
	// unsigned: true
	// error: <nil>
}
