package diagnose_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/wait"
)

func ExampleExamine() {
	findings, err := diagnose.Examine(context.Background(), diagnose.Node{Machine: preflight.Local()})
	if err != nil {
		log.Fatal(err)
	}
	for _, finding := range findings {
		fmt.Println(finding)
	}
}

func ExampleWatch() {
	check := diagnose.Watch(diagnose.Node{Machine: preflight.Local()})

	// Write the manifests and start the kubelet here.

	err := wait.Race(context.Background(), func(ctx context.Context) error {
		return wait.APIServer(ctx, endpoint.MustParse("192.0.2.10"), wait.Options{})
	}, check)
	if errors.Is(err, diagnose.UnknownFlag) {
		fmt.Println("correct the configuration:", err)
	}
}

func ExampleExplain() {
	err := fmt.Errorf("token abcdef: %w", token.ErrExpired)
	if finding, ok := diagnose.Explain(err); ok {
		fmt.Println(finding)
	}
	// Output:
	// TokenExpired: bootstrap token
	//   token abcdef: expired
	//   remedy: create a token on a control plane, and join with that
}

func ExampleScrub() {
	fmt.Println(diagnose.Scrub("cannot join with abcdef.0123456789abcdef"))
	// Output: cannot join with abcdef.<hidden>
}
