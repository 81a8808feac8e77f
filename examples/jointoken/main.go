// Command jointoken mints a token in an existing cluster, and prints the
// command with which a machine joins it. The command works at once.
//
//	go run ./examples/jointoken --kubeconfig /etc/kubernetes/admin.conf --ttl 1h
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/token"
)

func main() {
	log.SetFlags(0)
	file := flag.String("kubeconfig", "/etc/kubernetes/admin.conf", "an admin's kubeconfig")
	ttl := flag.Duration("ttl", time.Hour, "how long the token lives")
	flag.Parse()
	if flag.NArg() > 0 || *ttl <= 0 {
		log.Fatal("usage: jointoken [--kubeconfig FILE] [--ttl DURATION], with a duration above zero")
	}
	invitation, err := invite(context.Background(), *file, *ttl)
	if err != nil {
		log.Fatal(err)
	}
	// Without Reveal, the token's secret half is hidden.
	fmt.Println(invitation.JoinCommand(discovery.JoinOptions{}).Reveal())
}

func invite(ctx context.Context, file string, ttl time.Duration) (discovery.Invitation, error) {
	admin, err := kubeconfig.LoadFile(ctx, file)
	if err != nil {
		return discovery.Invitation{}, err
	}
	config, err := admin.REST()
	if err != nil {
		return discovery.Invitation{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return discovery.Invitation{}, err
	}
	return discovery.Invite(ctx, client, token.Options{TTL: ttl})
}
