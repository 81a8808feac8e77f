// Command unittest is a small installer that is here for its tests: see
// main_test.go. It gives a CI system a namespace, rights in it and a kubeconfig.
//
//	go run ./examples/unittest /etc/kubernetes
//
// What makes install easy to test is that its files and its client are arguments.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// install takes files that are laid out as /etc/kubernetes is.
func install(ctx context.Context, files store.Store, client kubernetes.Interface, server endpoint.Endpoint) (store.Changes, error) {
	ca, err := pki.LoadCA(ctx, store.Sub(files, "pki"), pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	changes, err := kubeconfig.Ensure(ctx, files, ca, kubeconfig.Options{}, kubeconfig.File{Name: "ci.conf", Server: server, User: kubeconfig.User{Name: "ci"}})
	if err != nil {
		return changes, err
	}
	more, err := upsert.Objects(ctx, client,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ci"}},
		&rbacv1.Role{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: "ci"},
			Rules:      []rbacv1.PolicyRule{{APIGroups: []string{"batch"}, Resources: []string{"jobs"}, Verbs: []string{"*"}}},
		},
		&rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: "ci"},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "ci"},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "ci"}},
		})
	return append(changes, more...), err
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: unittest DIR, where DIR holds admin.conf and pki")
	}
	ctx, files := context.Background(), store.Dir(os.Args[1])
	client, server, err := connect(ctx, files, kubeconfig.AdminFile)
	if err != nil {
		log.Fatal(err)
	}
	changes, err := install(ctx, files, client, server)
	if fmt.Println(changes); err != nil {
		log.Fatal(err)
	}
}

func connect(ctx context.Context, files store.Store, name string) (client kubernetes.Interface, server endpoint.Endpoint, err error) {
	config, err := kubeconfig.Load(ctx, files, name)
	if err != nil {
		return nil, server, err
	}
	if server, err = config.Server(); err != nil {
		return nil, server, err
	}
	settings, err := config.REST()
	if err != nil {
		return nil, server, err
	}
	client, err = kubernetes.NewForConfig(settings)
	return client, server, err
}
