package clustertest_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/staticpod"
)

// In a test, clustertest.New(t, options) also stops the control plane for you.
func ExampleStart() {
	ctx := context.Background()
	cluster, err := clustertest.Start(ctx, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	if err != nil {
		log.Fatal(err)
	}
	namespaces, err := cluster.Client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, namespace := range namespaces.Items {
		fmt.Println(namespace.Name)
	}
	if err := cluster.Stop(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// default
	// kube-node-lease
	// kube-public
	// kube-system
}
