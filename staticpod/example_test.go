package staticpod_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func Example() {
	opts := staticpod.Options{Version: release.MustParse("v1.34.3"), NodeName: "cp-1", Address: netip.MustParseAddr("192.0.2.10")}
	manifests := &store.Memory{} // on a node, store.Dir(staticpod.DefaultManifestsDir)
	apply := func() {
		pods, err := staticpod.Build(opts)
		if err != nil {
			log.Fatal(err)
		}
		changes, err := staticpod.Ensure(context.Background(), manifests, pods...)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(changes.Changed())
	}
	apply()
	opts.APIServer.Args = []staticpod.Arg{{Name: "audit-log-path", Value: "-"}}
	apply()
	// Output:
	// etcd.yaml created
	// kube-apiserver.yaml created
	// kube-controller-manager.yaml created
	// kube-scheduler.yaml created
	// kube-apiserver.yaml updated: --audit-log-path differed
}

func ExampleFlags() {
	opts := staticpod.Options{KubeconfigDir: "/run/secrets"}
	opts.Scheduler.Args = []staticpod.Arg{{Name: "leader-elect", Value: "false"}}
	args, err := staticpod.Flags(opts, staticpod.Scheduler)
	if err != nil {
		log.Fatal(err)
	}
	for _, arg := range args {
		fmt.Println(arg)
	}
	// Output:
	// --authentication-kubeconfig=/run/secrets/scheduler.conf
	// --authorization-kubeconfig=/run/secrets/scheduler.conf
	// --bind-address=127.0.0.1
	// --kubeconfig=/run/secrets/scheduler.conf
	// --leader-elect=false
}

func ExamplePatch() {
	pods, err := staticpod.Build(staticpod.Options{Patches: []staticpod.Patch{{
		Target: staticpod.Scheduler,
		Data:   []byte("spec: {containers: [{name: kube-scheduler, resources: {limits: {memory: 1Gi}}}]}"),
	}}}, staticpod.Scheduler)
	if err != nil {
		log.Fatal(err)
	}
	resources := pods[0].Spec.Containers[0].Resources
	fmt.Println(resources.Requests.Cpu(), resources.Limits.Memory())
	// Output: 100m 1Gi
}

func ExampleProxyEnv() {
	for _, variable := range staticpod.ProxyEnv([]string{"HOME=/root", "https_proxy=http://proxy.example.com:3128"}) {
		fmt.Println(variable.Name, variable.Value)
	}
	// Output: https_proxy http://proxy.example.com:3128
}
