package kubeboot_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

func mintAndDiscover(ctx context.Context, client kubernetes.Interface, server endpoint.Endpoint, ca *pki.CA) error {
	// With an administrator's client: let token bearers become nodes, and publish the CA.
	if _, err := upsert.Objects(ctx, client, token.RBAC()...); err != nil {
		return err
	}
	if _, err := discovery.Publish(ctx, client, server, ca.Bundle()); err != nil {
		return err
	}
	invite, err := discovery.Invite(ctx, client, token.Options{TTL: time.Hour})
	if err != nil {
		return err
	}

	// On the new machine, which knows only the address, the token and the pins.
	found, err := discovery.Fetch(ctx, invite.Endpoint, invite.Token, discovery.Options{Pins: invite.Pins})
	if err != nil {
		return err // says which is wrong: the pin, the secret or the address
	}
	fmt.Println("trusting", found.CA[0].Subject) // found.Kubeconfig bootstraps the kubelet
	return nil
}

func Example() {
	ctx := context.Background()
	cluster, err := clustertest.Start(ctx, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = cluster.Stop() }()
	if err := mintAndDiscover(ctx, cluster.Client, cluster.Endpoint, cluster.CA); err != nil {
		fmt.Println(err)
	}
	// Output: trusting CN=kubernetes
}

func TestTheReadmeShowsCodeThatRuns(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	source, err := os.ReadFile("readme_test.go")
	require.NoError(t, err)
	shown := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]
	assert.Contains(t, strings.ReplaceAll(string(source), "\n\t", "\n"), string(shown))
}
