package cri_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/cri"
)

func ExampleConnect() {
	ctx := context.Background()
	socket, err := cri.Detect(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	runtime, err := cri.Connect(socket, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer runtime.Close()

	pods, err := runtime.Pods(ctx, "kube-system")
	if err != nil {
		log.Fatal(err)
	}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			fmt.Println(pod.Name, container.State, container.ExitCode, container.LogPath)
		}
	}
}

func ExampleStatus_Conflicts() {
	status := cri.Status{Name: "containerd", CgroupDriver: cri.CgroupFS}
	fmt.Println(status.Conflicts(cri.CgroupSystemd))

	status.TellsKubelet = true
	fmt.Println(status.Conflicts(cri.CgroupSystemd))
	// Output:
	// true
	// false
}
