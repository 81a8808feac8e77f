package discovery_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/discovery/discoverytest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

func ExampleInvite() {
	ctx, client := context.Background(), fake.NewClientset()
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := discovery.Publish(ctx, client, endpoint.MustParse("api.example.com"), ca.Bundle()); err != nil {
		log.Fatal(err)
	}

	invite, err := discovery.Invite(ctx, client, token.Options{TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(invite.Endpoint, invite.Pins[0] == pki.PinOf(ca.Cert))
	// Output: api.example.com:6443 true
}

func ExampleFetch() {
	server, err := discoverytest.Start(discoverytest.Options{Endpoint: endpoint.MustParse("api.example.com")})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, invite := context.Background(), server.Invitation

	cluster, err := discovery.Fetch(ctx, invite.Endpoint, invite.Token, discovery.Options{Pins: invite.Pins})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cluster.Endpoint, cluster.CA[0].Subject)

	mistyped := token.MustParse(invite.Token.ID() + ".0000000000000000")
	_, err = discovery.Fetch(ctx, invite.Endpoint, mistyped, discovery.Options{Pins: invite.Pins})
	fmt.Println(errors.Is(err, discovery.ErrWrongSecret))
	// Output:
	// api.example.com:6443 CN=kubernetes
	// true
}

func ExampleInvitation_JoinCommand() {
	pin, err := pki.ParsePin("sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff")
	if err != nil {
		log.Fatal(err)
	}
	invite := discovery.Invitation{
		Endpoint: endpoint.MustParse("2001:db8::1"),
		Token:    token.MustParse("abcdef.0123456789abcdef"),
		Pins:     []pki.Pin{pin},
	}

	command := invite.JoinCommand(discovery.JoinOptions{Program: "installer"})
	fmt.Println(command)
	fmt.Println(command.Reveal())
	// Output:
	// installer join '[2001:db8::1]:6443' --token abcdef.HIDDEN --discovery-token-ca-cert-hash sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
	// installer join '[2001:db8::1]:6443' --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
}
