package pki_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func ExampleCA_Issue() {
	ca, err := pki.NewCA(pki.CAOptions{Name: "webhooks", KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	pair, err := ca.Issue(pki.Request{
		CommonName: "hook",
		Names:      []string{"*.Example.com", "2001:db8:0::1"},
		Usage:      pki.ServerAuth,
		KeyType:    pki.ECDSAP256,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pair.Cert.Issuer, pki.Names(pair.Cert))
	// Output: CN=webhooks [*.example.com 2001:db8::1]
}

func ExampleEnsure() {
	files := new(store.Memory) // or store.Dir(pki.DefaultDir)
	opts := pki.ClusterOptions{NodeName: "node-1", Address: netip.MustParseAddr("192.0.2.10"), KeyType: pki.ECDSAP256}

	for _, names := range [][]string{nil, {"api2.example.com"}} {
		opts.APIServerNames = names
		set, err := pki.ClusterSet(opts)
		if err != nil {
			log.Fatal(err)
		}
		changes, err := pki.Ensure(context.Background(), files, set.Only(pki.APIServer))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(changes.Changed())
	}
	// Output:
	// ca.key created
	// ca.crt created
	// apiserver.key created
	// apiserver.crt created
	// apiserver.crt updated: name api2.example.com was missing
}

func ExampleEnsureCSRs() {
	ctx, files := context.Background(), new(store.Memory)
	outside, err := pki.NewCA(pki.CAOptions{Name: "Example Root", KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	// The store gets the certificate and not the key, which makes the CA external.
	if _, err := (&pki.CA{Cert: outside.Cert}).Save(ctx, files, pki.FrontProxyCA); err != nil {
		log.Fatal(err)
	}
	set, err := pki.ClusterSet(pki.ClusterOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	set = set.Only(pki.FrontProxyClient)

	if _, err := pki.Ensure(ctx, files, set); errors.Is(err, pki.ErrExternalCA) {
		changes, err := pki.EnsureCSRs(ctx, files, set)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(changes)
	}
	// Output:
	// front-proxy-client.key created
	// front-proxy-client.csr created
}

func ExampleSet_WithSigner() {
	signer, err := pki.GenerateKey(pki.ECDSAP256) // or a key in hardware
	if err != nil {
		log.Fatal(err)
	}
	set, err := pki.ClusterSet(pki.ClusterOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pki.Ensure(context.Background(), new(store.Memory), set.Only(pki.EtcdCA).WithSigner(pki.EtcdCA, signer)))
	// Output: etcd/ca.crt created <nil>
}

func ExampleParsePin() {
	fmt.Println(pki.ParsePin(" SHA256:0123456789ABCDEF0123456789ABCDEF0123456789ABCDEF0123456789ABCDEF\n"))
	// Output: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef <nil>
}
