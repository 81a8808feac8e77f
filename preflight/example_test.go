package preflight_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/release"
)

func Example() {
	ctx := context.Background()
	runtime, err := cri.Connect(cri.ContainerdSocket, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer runtime.Close()

	machine, version := preflight.Local(), release.MustParse("1.34.3")
	checks := preflight.ControlPlane(machine, preflight.Options{Version: version, Runtime: runtime})
	checks = append(checks, preflight.Program(machine, "iscsiadm"))
	warnings, err := preflight.Run(ctx, checks, "NumCPU")
	fmt.Println(warnings)
	if err != nil {
		log.Fatal(err)
	}
	err = preflight.PullImages(ctx, runtime, release.Images{Version: version}.All(), preflight.PullOptions{
		OnProgress: func(pull preflight.Pull) { fmt.Println(pull) },
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleRun() {
	checks := []preflight.Check{
		{Name: "Licence", Run: func(context.Context) error { return errors.New("no licence file; fetch one") }},
		{Name: "Disk", Run: func(context.Context) error { return errors.New("the disk is slow") }},
		{Name: "Clock", Run: func(context.Context) error { return preflight.Warn(errors.New("no time server is set")) }},
	}
	warnings, err := preflight.Run(context.Background(), checks, "disk")
	for _, warning := range warnings {
		fmt.Println("warning:", warning)
	}
	fmt.Println(err)
	// Output:
	// warning: Disk: the disk is slow
	// warning: Clock: no time server is set
	// preflight checks failed:
	//   Licence: no licence file; fetch one
	// put these right, or ignore them by name: Licence
}
