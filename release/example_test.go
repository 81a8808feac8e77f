package release_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/kubeboot/kubeboot/release"
)

func ExampleImages() {
	for _, image := range (release.Images{Version: release.MustParse("1.34.3")}).All() {
		fmt.Println(image)
	}
	// Output:
	// registry.k8s.io/kube-apiserver:v1.34.3
	// registry.k8s.io/kube-controller-manager:v1.34.3
	// registry.k8s.io/kube-scheduler:v1.34.3
	// registry.k8s.io/kube-proxy:v1.34.3
	// registry.k8s.io/coredns/coredns:v1.12.1
	// registry.k8s.io/pause:3.10.1
	// registry.k8s.io/etcd:3.6.5-0
}

func ExampleVersion_Validate() {
	fmt.Println(release.MustParse("v1.29.0").Validate())
	// Output: unsupported Kubernetes version v1.29.0: use v1.31.0 or later
}

func ExampleResolve() {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "v1.34.3") }))
	defer mirror.Close()

	resolved, err := release.Resolve(context.Background(), "stable-1.34", release.ResolveOptions{BaseURL: mirror.URL})
	if err != nil {
		log.Fatal(err)
	}
	if resolved.Fallback != nil {
		fmt.Println("warning:", resolved.Fallback)
	}
	fmt.Println(resolved.Version)
	// Output: v1.34.3
}
