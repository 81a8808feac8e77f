package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

var someNode = cluster.RenderOptions{Node: kubeadmconfig.Node{Name: "first", Address: netip.MustParseAddr("192.0.2.1")}}

func TestRenderKeepsWhatIsValidAndFollowsTheConfiguration(t *testing.T) {
	var dir store.Memory
	assert.Len(t, must(cluster.Render(t.Context(), parse(clusterYAML), &dir, someNode)).Changed(), len(dir.Files()))
	assert.Empty(t, must(cluster.Render(t.Context(), parse(clusterYAML), &dir, someNode)).Changed())
	changes := must(cluster.Render(t.Context(), parse(clusterYAML+"apiServer: {certSANs: [api.example.com]}\n"), &dir, someNode))
	assert.Equal(t, []string{"pki/apiserver.crt updated"}, listed(changes))
}

func TestRenderWritesNothingForAMistake(t *testing.T) {
	var dir store.Memory
	_, err := cluster.Render(t.Context(), parse(clusterYAML), &dir, cluster.RenderOptions{})
	require.ErrorContains(t, err, "advertiseAddress")
	_, err = cluster.RenderNode(t.Context(), parse(clusterYAML+initHeader+"patches: {directory: /patches}\n"), &dir, someNode)
	require.ErrorContains(t, err, "RenderOptions.Source")
	assert.Empty(t, dir.Files())
}

// invite applies JoinObjects, and nothing else, to a bare control plane.
func invite(t *testing.T, server *clustertest.Cluster, admin kubernetes.Interface) discovery.Invitation {
	invitation := discovery.Invitation{Endpoint: server.Endpoint, Token: token.Generate(), Pins: server.CA.Pins()}
	objects, err := cluster.JoinObjects(parse(clusterHeader+"controlPlaneEndpoint: "+server.Endpoint.String()+"\n"+
		initHeader+"bootstrapTokens: [{token: "+invitation.Token.Reveal()+"}]\n"), server.CA.Bundle())
	require.NoError(t, err)
	assert.Len(t, must(upsert.Objects(t.Context(), admin, objects...)).Changed(), len(objects))
	assert.Empty(t, must(upsert.Objects(t.Context(), admin, objects...)).Changed())
	return invitation
}

func TestJoinObjectsAreAllThatJoinReads(t *testing.T) {
	w := realWorld(t)
	w.outside = must(sharedServer())
	n := w.node("worker")
	run(t, n.joinWorker(&cluster.Result{Invitation: invite(t, w.outside, w.admin)}))
	assert.True(t, n.has(kubelet.ConfigPath))
}

func TestJoinObjectsNeedAnEndpointAndACA(t *testing.T) {
	_, err := cluster.JoinObjects(parse(clusterYAML), nil)
	require.Error(t, err)
	_, err = cluster.JoinObjects(parse(clusterHeader), must(sharedServer()).CA.Bundle())
	require.Error(t, err)
}

func TestFiveHundredWorkersJoinAtOnce(t *testing.T) {
	t.Parallel()
	server := clustertest.New(t, clustertest.Options{
		Components: []staticpod.Component{staticpod.ControllerManager},
		Args:       map[staticpod.Component][]staticpod.Arg{staticpod.ControllerManager: {{Name: "controllers", Value: "csrapproving,csrsigning"}}},
	})
	invitation := invite(t, server, server.Client)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	errs := make([]error, 500)
	var workers sync.WaitGroup
	for i := range errs {
		workers.Go(func() { errs[i] = simulateWorker(ctx, invitation, fmt.Sprint("worker-", i)) })
	}
	workers.Wait()
	require.NoError(t, errors.Join(errs...))
	assert.Len(t, must(server.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})).Items, len(errs))
	assert.Len(t, must(server.Client.CertificatesV1().CertificateSigningRequests().List(ctx, metav1.ListOptions{})).Items, len(errs))
}

// simulateWorker does what a join and its kubelet do, on connections of its own.
func simulateWorker(ctx context.Context, invitation discovery.Invitation, name string) error {
	found, err := discovery.Fetch(ctx, invitation.Endpoint, invitation.Token, discovery.Options{Pins: invitation.Pins})
	if err != nil {
		return err
	}
	config := must(found.Kubeconfig.REST())
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // client-go then shares no transport
	connect := func(config *rest.Config) (kubernetes.Interface, func()) {
		client := must(rest.HTTPClientFor(config))
		return must(kubernetes.NewForConfigAndClient(config, client)), func() { utilnet.CloseIdleConnectionsFor(client.Transport) }
	}
	bootstrap, hangUp := connect(config)
	defer hangUp()
	credential, err := kubelet.RequestCertificate(ctx, bootstrap, name, kubelet.CertificateOptions{})
	if err != nil {
		return err
	}
	own, hangUp := connect(must(credential.REST(config)))
	defer hangUp()
	return retry.Do(ctx, func(ctx context.Context) error {
		_, err := own.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return unlessExists(err)
	})
}

func BenchmarkRender(b *testing.B) {
	cfg := parse(clusterYAML)
	for b.Loop() {
		must(cluster.Render(b.Context(), cfg, new(store.Memory), someNode))
	}
}

// BenchmarkFlows measures our own share of a flow: the node's programs answer at once.
func BenchmarkFlows(b *testing.B) {
	for name, setUp := range flows {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				w := openWorld(nil)
				_, plan := setUp(b, w)
				b.StartTimer()
				run(b, plan)
				b.StopTimer()
				w.close()
				b.StartTimer()
			}
		})
	}
}

func BenchmarkInitOnAFinishedNode(b *testing.B) {
	first, _ := memoryWorld(b).started(b)
	plan := first.init("")
	for b.Loop() {
		run(b, plan)
	}
}
