package rotation_test

import (
	"fmt"
	"log"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
)

// An operator that keeps the state itself needs no client.
func Example() {
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	old := rotation.AnchorOf(ca.Cert)
	next, _, err := rotation.Successor(old, 0)
	if err != nil {
		log.Fatal(err)
	}
	state, err := rotation.Begin(rotation.EtcdCA, old, next, certshare.GenerateKey())
	if err != nil {
		log.Fatal(err)
	}

	census := rotation.Census{Nodes: []rotation.Node{{Name: "cp-1", ControlPlane: true}}}
	for trusted := (rotation.Bundle{old}); state.UnderWay(); {
		trusted = state.Bundle(trusted)
		fmt.Printf("%s: trusts %d, signs with the new CA: %t\n", state.Stage, len(trusted), state.Signer().Pin() == next.Pin())
		state.Acknowledge("cp-1", rotation.Acknowledgement{Step: state.Step()})
		if err := state.Advance(census); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(state)
	// Output:
	// trust: trusts 2, signs with the new CA: false
	// sign: trusts 2, signs with the new CA: true
	// reissue: trusts 2, signs with the new CA: true
	// drop: trusts 1, signs with the new CA: true
	// the rotation of etcd-ca is complete
}
