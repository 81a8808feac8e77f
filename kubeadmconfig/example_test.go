package kubeadmconfig_test

import (
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

func Example() {
	cfg, err := kubeadmconfig.Parse([]byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com
`))
	if err != nil {
		log.Fatal(err)
	}
	cfg = cfg.WithDefaults(kubeadmconfig.Node{Name: "CP-1", Address: netip.MustParseAddr("192.0.2.10")})
	if err := cfg.Validate(); err != nil {
		log.Fatal(err)
	}
	opts, err := cfg.StaticPodOptions()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(opts.NodeName, cfg.Endpoint(), opts.Image(staticpod.APIServer))
	// Output: cp-1 api.example.com:6443 registry.k8s.io/kube-apiserver:v1.34.3
}

func ExampleParse_problems() {
	_, err := kubeadmconfig.Parse([]byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  certSAN: [api.example.com]
  extraArgs:
    - {name: v, value: 2}
certificatesDir: pki
`))
	fmt.Println(err)
	// Output:
	// invalid configuration:
	//   ClusterConfiguration.apiServer.certSAN: unknown field; did you mean certSANs?
	//   ClusterConfiguration.apiServer.extraArgs[0].value: must be text, not a whole number; put it in quotes
	//   ClusterConfiguration.certificatesDir: "pki" must be an absolute path, on one line
}

func ExampleConfig_Marshal() {
	cfg := kubeadmconfig.Config{
		Init: &kubeadmconfig.InitConfiguration{
			BootstrapTokens: []kubeadmconfig.BootstrapToken{{Token: token.MustParse("abcdef.0123456789abcdef"), TTL: new(time.Hour)}},
		},
		Kubelet: kubeadmconfig.KubeletConfiguration{"maxPods": 200},
	}
	data, err := cfg.Marshal()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(data))
	// Output:
	// apiVersion: kubeadm.k8s.io/v1beta4
	// bootstrapTokens:
	// - token: abcdef.0123456789abcdef
	//   ttl: 1h0m0s
	// kind: InitConfiguration
	// ---
	// apiVersion: kubelet.config.k8s.io/v1beta1
	// kind: KubeletConfiguration
	// maxPods: 200
}

func ExampleConfig_Override() {
	cfg := &kubeadmconfig.Config{Init: &kubeadmconfig.InitConfiguration{}}
	_, err := cfg.Override(kubeadmconfig.Overrides{NodeName: "cp-1", DiscoveryFile: "/root/cluster.conf"})
	fmt.Println(err)
	// Output: invalid configuration: Overrides.DiscoveryFile: cannot take effect on init; leave it out
}

func ExampleObjects() {
	objects, err := kubeadmconfig.Objects(&kubeadmconfig.ClusterConfiguration{KubernetesVersion: "v1.34.3"})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range objects {
		fmt.Println(object.GetObjectKind().GroupVersionKind().Kind, object.GetName())
	}
	// Output:
	// ConfigMap kubeadm-config
	// Role kubeadm:nodes-kubeadm-config
	// RoleBinding kubeadm:nodes-kubeadm-config
}
