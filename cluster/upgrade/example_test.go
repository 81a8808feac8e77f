package upgrade_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

// fakeHost returns a control plane in memory, so that the examples can run
// anywhere. A program uses [cluster.LocalHost].
func fakeHost() (cluster.Host, func()) {
	w := openWorld(clusterYAML("v1.33.4", ""))
	return w.controlPlane().host(), w.close
}

func ExamplePreview() {
	host, remove := fakeHost() // in a program: cluster.LocalHost()
	defer remove()

	cfg := &kubeadmconfig.Config{Upgrade: &kubeadmconfig.UpgradeConfiguration{}}
	cfg.Upgrade.Plan.KubernetesVersion = "v1.34.3"
	report, err := upgrade.Preview(context.Background(), cfg, host)
	if err != nil {
		panic(err)
	}
	for _, move := range report.Moves[:2] {
		fmt.Println(move.Program, move.From, "to", move.To)
	}
	fmt.Println(len(report.Problems), "problems")
	// Output:
	// etcd 3.5.21-0 to 3.6.5-0
	// kube-apiserver v1.33.4 to v1.34.3
	// 0 problems
}

// A changed configuration takes the same path as a new version.
func ExampleApply() {
	host, remove := fakeHost() // in a program: cluster.LocalHost()
	defer remove()

	changed, err := kubeadmconfig.Download(context.Background(), server().Client)
	if err != nil {
		panic(err)
	}
	changed.Scheduler.ExtraArgs = []kubeadmconfig.Arg{{Name: "no-such-flag", Value: "1"}}
	plan, err := upgrade.Apply(&kubeadmconfig.Config{Cluster: changed}, host)
	if err != nil {
		panic(err)
	}
	_, err = plan.Run(context.Background())
	if failed, is := errors.AsType[*upgrade.ComponentError](err); is && failed.NotRestored == nil {
		fmt.Println(failed.Component, "was put back")
	}
	// Output: kube-scheduler was put back
}
