package cluster_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// fakeHosts returns two machines that are only folders, so that the examples
// can run anywhere. A program uses [cluster.LocalHost].
func fakeHosts() (first, second cluster.Host, remove func()) {
	w := openWorld(nil)
	return w.node("first").host(), w.node("second").host(), w.close
}

func ExampleInit() {
	host, _, remove := fakeHosts() // in a program: cluster.LocalHost()
	defer remove()

	cfg, err := kubeadmconfig.Parse([]byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
encryptionAlgorithm: ECDSA-P256
`))
	check(err)
	plan, err := cluster.Init(cfg, host)
	check(err)
	result, err := plan.Skip("addon/kube-proxy").OnEvent(func(event cluster.Event) {
		if event.Kind == cluster.Finished && strings.HasPrefix(event.Step, "control-plane/api") {
			fmt.Println(event)
		}
	}).Run(context.Background())
	check(err)

	fmt.Println(result.KubectlSetup())
	fmt.Println(strings.Fields(result.JoinCommand("kubeadm").Reveal())[:4])
	// Output:
	// [control-plane/apiserver] /etc/kubernetes/manifests/kube-apiserver.yaml created
	// export KUBECONFIG=/etc/kubernetes/admin.conf
	// [kubeadm join 192.0.2.1:6443 --token]
}

func ExampleJoin() {
	ctx := context.Background()
	first, host, remove := fakeHosts()
	defer remove()
	invitation := must(must(cluster.Init(parse(clusterYAML), first)).Run(ctx)).Invitation

	cfg, err := new(kubeadmconfig.Config).ForJoin() // or parse a file
	check(err)
	cfg, err = cfg.Override(kubeadmconfig.Overrides{Endpoint: invitation.Endpoint, Token: invitation.Token, Pins: invitation.Pins})
	check(err)
	plan, err := cluster.Join(cfg, host)
	check(err)
	for range 2 {
		result, err := plan.Run(ctx)
		check(err)
		fmt.Println("had joined already:", result.AlreadyDone)
	}
	// Output:
	// had joined already: false
	// had joined already: true
}

func ExampleReset() {
	ctx := context.Background()
	host, _, remove := fakeHosts()
	defer remove()
	must(must(cluster.Init(parse(clusterYAML), host)).Run(ctx))

	plan, err := cluster.Reset(nil, host)
	check(err)
	_, err = plan.OnEvent(func(event cluster.Event) {
		if event.Kind == cluster.Progress && strings.Contains(event.Message, "etcd") {
			fmt.Println(event)
		}
	}).Run(ctx)
	fmt.Println(err)
	// Output:
	// [remove-etcd-member] this node is etcd's only member
	// <nil>
}

// A step that acts through its Node is part of a dry run too.
func ExamplePlan_Add() {
	host, _, remove := fakeHosts()
	defer remove()
	plan, err := cluster.Init(parse(clusterYAML), host)
	check(err)

	policy := cluster.Step{Name: "audit-policy", After: []string{"preflight"}, Run: func(ctx context.Context, node *cluster.Node) error {
		change, err := store.Put(ctx, node.Host.Files, "/etc/kubernetes/audit.yaml", []byte("kind: Policy\n"), store.Public)
		node.Report(change)
		return err
	}}
	_, err = plan.Add(policy, "kubelet-start").OnEvent(func(event cluster.Event) {
		if event.Step == policy.Name && event.Kind == cluster.Finished {
			fmt.Println(event)
		}
	}).Run(context.Background())
	check(err)
	// Output: [audit-policy] /etc/kubernetes/audit.yaml created
}

func ExamplePlan_DryRun() {
	host, _, remove := fakeHosts()
	defer remove()
	plan, err := cluster.Init(parse(clusterYAML), host)
	check(err)

	result, err := plan.Only("certs/ca").DryRun().Run(context.Background())
	check(err)
	for _, file := range result.DryRun.Files { // or print result.DryRun, for a diff
		fmt.Println(file.Name, file.Action)
	}
	// Output:
	// etc/kubernetes/pki/ca.crt created
	// etc/kubernetes/pki/ca.key created
}

func ExampleJoinObjects() {
	cfg, err := kubeadmconfig.Parse([]byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
`))
	check(err)
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	check(err)

	objects, err := cluster.JoinObjects(cfg, ca.Bundle())
	check(err)
	for _, object := range objects { // apply them with upsert.Objects
		if configMap, ok := object.(*corev1.ConfigMap); ok {
			fmt.Println(configMap.Namespace, configMap.Name)
		}
	}
	// Output:
	// kube-system kubeadm-config
	// kube-system kubelet-config
	// kube-public cluster-info
}

func ExampleRender() {
	var dir store.Memory // or store.Dir("out")
	node := kubeadmconfig.Node{Name: "first", Address: netip.MustParseAddr("192.0.2.1")}
	_, err := cluster.Render(context.Background(), parse(clusterYAML), &dir, cluster.RenderOptions{Node: node})
	check(err)
	fmt.Println(dir.List(context.Background(), "manifests"))
	// Output: [etcd.yaml kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml] <nil>
}
