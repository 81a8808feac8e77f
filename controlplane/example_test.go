package controlplane_test

import (
	"fmt"

	"github.com/kubeboot/kubeboot/controlplane"
)

func ExampleCompare() {
	existing := controlplane.Settings{Name: "node1", Issuers: []string{"https://kubernetes.default.svc.cluster.local"}}
	planned := controlplane.Settings{Name: "talos", Issuers: []string{"https://api.example.com:6443"}}
	for _, difference := range controlplane.Compare(existing.Accepting(planned), planned) {
		fmt.Println(difference)
	}
	// Output:
	// service-account issuers: node1 signs tokens as https://kubernetes.default.svc.cluster.local, which talos refuses
	// service-account audiences: node1 accepts tokens for https://kubernetes.default.svc.cluster.local, which talos refuses
}

func ExampleSettings_SigningAs() {
	before := controlplane.Settings{Issuers: []string{"https://old"}}
	first := before.Accepting(controlplane.Settings{Issuers: []string{"https://new"}})
	fmt.Println(first.IssuerArgs())
	fmt.Println(first.SigningAs("https://new").IssuerArgs())
	// Output:
	// [--service-account-issuer=https://old --service-account-issuer=https://new]
	// [--service-account-issuer=https://new --service-account-issuer=https://old]
}
