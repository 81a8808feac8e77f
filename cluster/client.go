package cluster

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
)

func direct(*http.Request) (*url.URL, error) { return nil, nil }

// closingClient is a clientset whose connections end with the run.
type closingClient struct {
	kubernetes.Interface
	transport http.RoundTripper
	dialled   *connrotation.Dialer
}

func (c closingClient) Close() error {
	utilnet.CloseIdleConnectionsFor(c.transport)
	c.dialled.CloseAll() // one whose request was just cancelled is not idle yet
	return nil
}

func connectAPI(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	dialled := connrotation.NewDialer(endpoint.Dialer(config.Dial).DialContext)
	config.Dial = dialled.DialContext
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfigAndClient(config, httpClient)
	return closingClient{client, httpClient.Transport, dialled}, err
}

// Client returns the node's own client. On a control plane it is an
// administrator's, and on a worker the kubelet's. During init it talks to the
// API server on this node, so that no load balancer has to be up.
func (n *Node) Client(ctx context.Context) (kubernetes.Interface, error) {
	return n.client.get(func() (kubernetes.Interface, error) { return n.newClient(ctx) })
}

func (n *Node) newClient(ctx context.Context) (kubernetes.Interface, error) {
	credentials, err := n.credentials(ctx)
	if err != nil {
		return nil, err
	}
	return n.Connect(ctx, credentials)
}

// Connect is [Node.Client] with other credentials, and makes a new client each time.
func (n *Node) Connect(ctx context.Context, credentials *kubeconfig.Config) (kubernetes.Interface, error) {
	if n.Config.Init == nil {
		return n.connect(ctx, credentials, endpoint.Endpoint{})
	}
	local, err := n.localAPIServer(ctx)
	if err != nil {
		return nil, err
	}
	return n.connect(ctx, credentials, local)
}

// credentials returns the node's most capable kubeconfig. super-admin.conf
// comes first because admin.conf has no rights until its binding exists.
func (n *Node) credentials(ctx context.Context) (*kubeconfig.Config, error) {
	for _, name := range []string{kubeconfig.SuperAdminFile, kubeconfig.AdminFile} {
		config, err := kubeconfig.Load(ctx, n.Host.Files, kubeconfig.DefaultDir+"/"+name)
		if !errors.Is(err, fs.ErrNotExist) {
			return config, err
		}
	}
	return kubelet.LoadKubeconfig(ctx, n.Host.Files)
}

// connect makes a client for a kubeconfig. If local is set, it goes there
// instead of to the kubeconfig's server, and through no proxy.
func (n *Node) connect(ctx context.Context, credentials *kubeconfig.Config, local endpoint.Endpoint) (kubernetes.Interface, error) {
	config, err := credentials.REST()
	if err != nil {
		return nil, err
	}
	config.Dial = n.Host.Dial
	if config.Proxy == nil {
		config.Proxy = n.Host.Proxy
	}
	if !local.IsZero() {
		config.Host, config.Proxy = local.URL(), nil
	}
	if config.Proxy == nil {
		config.Proxy = direct // client-go would otherwise read the environment
	}
	client, err := n.Host.ConnectAPI(ctx, config)
	if err != nil {
		return nil, err
	}
	n.closeLater(client)
	return client, nil
}
