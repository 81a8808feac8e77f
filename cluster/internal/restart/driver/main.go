// Driver lets the lab's tests call package restart on a node.
//
//	driver settle [PROGRAM...]          owes the programs, and settles
//	driver replace FLAG COMPONENT...    gives each pod one more flag or, with "-", a new label
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/staticpod"
)

func main() {
	_, err := cluster.NewPlan("driver", cluster.LocalHost(), cluster.Step{Name: "restart", Run: run}).
		OnEvent(func(event cluster.Event) { fmt.Fprintln(os.Stdout, time.Now().UTC().Format("15:04:05.0"), event) }).Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, n *cluster.Node) error {
	switch args := os.Args[1:]; {
	case len(args) > 2 && args[0] == "replace":
		return replace(ctx, n, args[1], args[2:])
	case len(args) > 0 && args[0] == "settle":
		for _, program := range args[1:] {
			if err := restart.Owe(ctx, n, staticpod.Component(program)); err != nil {
				return err
			}
		}
		return restart.Settle(ctx, n)
	}
	return errors.New("usage: driver settle [PROGRAM...] | replace FLAG COMPONENT [COMPONENT...]")
}

// replace rolls back a pod that does not come up.
func replace(ctx context.Context, n *cluster.Node, flag string, components []string) error {
	old := map[staticpod.Component]*corev1.Pod{}
	var pods []*corev1.Pod
	for _, name := range components {
		pod, err := staticpod.Read(ctx, n.Manifests(), staticpod.Component(name))
		if err != nil {
			return err
		}
		old[staticpod.Component(name)] = pod.DeepCopy()
		if flag == "-" {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, "replaced", strconv.FormatInt(time.Now().UnixNano(), 10))
		} else {
			pod.Spec.Containers[0].Command = append(pod.Spec.Containers[0].Command, flag)
		}
		pods = append(pods, pod)
	}
	err := restart.Replace(ctx, n, pods...)
	if failed, ok := errors.AsType[*restart.Error](err); ok && old[failed.Program] != nil {
		return errors.Join(err, restart.Replace(ctx, n, old[failed.Program]))
	}
	return err
}
