package wait_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

func ExampleFor() {
	replicas := 0
	err := wait.For(context.Background(), func(context.Context) error {
		if replicas++; replicas < 3 {
			return fmt.Errorf("%d of 3 replicas are ready", replicas)
		}
		return nil
	})
	fmt.Println(replicas, err)
	// Output: 3 <nil>
}

func ExampleRace() {
	looked := make(chan struct{})
	err := wait.Race(context.Background(),
		func(ctx context.Context) error { close(looked); <-ctx.Done(); return ctx.Err() },
		func(context.Context) error { <-looked; return errors.New("the process exited: unknown flag --foo") })
	fmt.Println(err)
	// Output: the process exited: unknown flag --foo
}

// The pods say where to probe, and the dialer how to get there. Here nothing runs on the node.
func ExampleControlPlane() {
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp-1", Address: netip.MustParseAddr("192.0.2.10")})
	if err != nil {
		log.Fatal(err)
	}
	tunnel := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("connection refused") }

	err = wait.ControlPlane(context.Background(), pods, wait.Options{Dial: tunnel, KubeletGrace: time.Millisecond})
	fmt.Println(errors.Is(err, wait.ErrKubeletDown))
	// Output: true
}
