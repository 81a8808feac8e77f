package dryrun_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func Example() {
	ctx := context.Background()
	cluster, files := dryrun.NewCluster(), store.NewOverlay(&store.Memory{})

	// The code under test takes a kubernetes.Interface and a store.Store.
	if _, err := upsert.Objects(ctx, cluster, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "database"},
		StringData: map[string]string{"login": "hunter2"},
	}); err != nil {
		log.Fatal(err)
	}
	if _, err := store.Put(ctx, files, "join.yaml", []byte("node: worker-1\ntoken: abcdef.0123456789abcdef\n"), store.Private); err != nil {
		log.Fatal(err)
	}

	var plan dryrun.Plan
	if err := plan.AddFiles(ctx, files); err != nil {
		log.Fatal(err)
	}
	plan.AddObjects(cluster)
	plan.AddAction("restart kubelet")
	fmt.Println(&plan)
	// Output:
	// create file join.yaml (0600)
	//     @@ -0,0 +1,2 @@
	//     +node: worker-1
	//     +token: (hidden)
	// create Secret default/database
	//     @@ -0,0 +1,8 @@
	//     +apiVersion: v1
	//     +data:
	//     +  login: (hidden)
	//     +kind: Secret
	//     +metadata:
	//     +  name: database
	//     +  namespace: default
	//     +type: Opaque
	// restart kubelet
}

func ExampleNewCluster() {
	cluster := dryrun.NewCluster(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1"}})
	if err := cluster.CoreV1().Nodes().Delete(context.Background(), "worker-1", metav1.DeleteOptions{}); err != nil {
		log.Fatal(err)
	}
	var plan dryrun.Plan
	plan.AddObjects(cluster)
	fmt.Println(plan.Summary())
	// Output: delete Node worker-1
}
