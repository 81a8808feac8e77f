package kubelet_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func ExampleEnsure() {
	ctx, version := context.Background(), release.MustParse("v1.35.0")
	config, err := kubelet.NewConfig(kubelet.ConfigOptions{Version: version})
	if err != nil {
		log.Fatal(err)
	}
	var root store.Memory // or store.Dir("/")
	changes, err := kubelet.Ensure(ctx, &root, config, kubelet.NodeOptions{
		Version: version,
		Name:    "node-1",
		Args:    []staticpod.Arg{{Name: "cloud-provider", Value: "external"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	flags, _ := root.Read(ctx, kubelet.FlagsPath)
	fmt.Printf("%s\n%s", changes, flags)
	// Output:
	// /var/lib/kubelet/kubeadm-flags.env created
	// /var/lib/kubelet/instance-config.yaml created
	// /var/lib/kubelet/config.yaml created
	// KUBELET_KUBEADM_ARGS="--cloud-provider=external --hostname-override=node-1"
}

func ExampleEffective() {
	config, err := kubelet.NewConfig(kubelet.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	settings, err := kubelet.Effective(config, kubelet.NodeOptions{
		Patches: []staticpod.Patch{{Target: staticpod.KubeletConfiguration, Data: []byte("healthzPort: 4321")}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(settings.Health, settings.CgroupDriver, settings.CertDir)
	// Output: 127.0.0.1:4321 systemd /var/lib/kubelet/pki
}

func ExampleMark() {
	client := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	change, err := kubelet.Mark(context.Background(), client, kubelet.NodeOptions{Name: "NODE-1", ControlPlane: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(change.Name, change.Action)
	// Output: Node node-1 updated
}

// A Run function takes the commands to another machine.
func ExampleSystemd() {
	services := kubelet.Systemd{Run: func(_ context.Context, program string, args ...string) ([]byte, error) {
		fmt.Println("ssh node-1", program, strings.Join(args, " "))
		return nil, nil
	}}
	if err := services.Restart(context.Background(), kubelet.Service); err != nil {
		log.Fatal(err)
	}
	// Output:
	// ssh node-1 systemctl daemon-reload
	// ssh node-1 systemctl restart kubelet
}
