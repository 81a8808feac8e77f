// Command userconfig issues a user's kubeconfig from a cluster's CA, and prints it.
//
//	go run ./examples/userconfig --server api.example.com:6443 alice developers > alice.conf
//
// The user has the rights that RBAC gives to that name and those groups. A
// certificate cannot be revoked, so keep its life short.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func main() {
	log.SetFlags(0)
	dir := flag.String("cert-dir", pki.DefaultDir, "the folder with ca.crt and ca.key")
	server := flag.String("server", "", "the API server's host and port")
	validity := flag.Duration("validity", 24*time.Hour, "how long the kubeconfig works")
	flag.Parse()
	if *server == "" || flag.NArg() == 0 {
		log.Fatal("usage: userconfig --server HOST:PORT [--cert-dir DIR] [--validity DURATION] USER [GROUP...]")
	}
	user := kubeconfig.User{Name: flag.Arg(0), Groups: flag.Args()[1:]}
	data, err := issue(context.Background(), store.Dir(*dir), *server, user, *validity)
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// issue takes any store, so it works as well on a CA that is kept in Secrets.
func issue(ctx context.Context, certs store.Store, address string, user kubeconfig.User, validity time.Duration) ([]byte, error) {
	// Neither mistake can be taken back: a flag after the name would become a group, and zero means a year.
	if validity <= 0 || slices.ContainsFunc(user.Groups, func(group string) bool { return strings.HasPrefix(group, "-") }) {
		return nil, errors.New("flags go before the user's name, and --validity must be above zero")
	}
	server, err := endpoint.Parse(address)
	if err != nil {
		return nil, err
	}
	ca, err := pki.LoadCA(ctx, certs, pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	config, err := kubeconfig.ForClient(server, ca, user, kubeconfig.Options{Validity: validity})
	if err != nil {
		return nil, err
	}
	return config.Marshal()
}
