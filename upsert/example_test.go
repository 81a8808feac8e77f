package upsert_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/upsert"
)

func ExampleObjects() {
	client := fake.NewClientset()
	for _, level := range []string{"info", "debug"} {
		changes, err := upsert.Objects(context.Background(), client,
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "installer"}},
			&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "installer", Name: "settings"},
				Data:       map[string]string{"level": level},
			},
		)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(changes)
	}
	// Output:
	// Namespace installer created
	// ConfigMap installer/settings created
	// Namespace installer unchanged
	// ConfigMap installer/settings updated: data.level differed
}

func ExampleEdit() {
	client := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	_, change, err := upsert.Edit(context.Background(), client.CoreV1().Nodes(), "node-1", func(node *corev1.Node) error {
		node.Spec.Unschedulable = true
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(change)
	// Output: Node node-1 updated: spec.unschedulable differed
}
