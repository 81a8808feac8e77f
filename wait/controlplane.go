package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/staticpod"
)

// ErrNoProbe reports a pod that does not say how to probe it over the network.
var ErrNoProbe = errors.New("no HTTP or TCP probe")

// ControlPlane waits until each of the rendered static pods passes its own
// probe. It therefore looks at this node's components, with the ports that
// patches gave them, and never at a load balancer in front of them.
//
// It ends early with [ErrKubeletDown] if the kubelet stays down.
func ControlPlane(ctx context.Context, pods []*corev1.Pod, opts Options) error {
	if len(pods) == 0 {
		return errors.New("wait for the control plane: no pods were given")
	}
	var goals []goal
	for _, pod := range pods {
		goals = append(goals, goal{pod.Name, ComponentReady(pod, opts)})
	}
	wait := func(ctx context.Context) error { return forAll(ctx, opts.OnWait, goals...) }
	if opts.IgnoreKubelet {
		return wait(ctx)
	}
	return Race(ctx, wait, KubeletStaysUp(opts))
}

// Component is [ControlPlane] for one pod, with no look at the kubelet.
func Component(ctx context.Context, pod *corev1.Pod, opts Options) error {
	return forAll(ctx, opts.OnWait, goal{pod.Name, ComponentReady(pod, opts)})
}

// APIServer waits until the API server, or the load balancer, at server is ready.
func APIServer(ctx context.Context, server endpoint.Endpoint, opts Options) error {
	return forAll(ctx, opts.OnWait, goal{"the API server", APIServerReady(server, opts)})
}

// APIServerReady is the condition that [APIServer] waits for.
func APIServerReady(server endpoint.Endpoint, opts Options) Condition {
	if server.IsZero() {
		return never(fmt.Errorf("%w: the API server's endpoint is not set", endpoint.ErrInvalid))
	}
	return getOK(opts.Dial, server.URL()+"/readyz", nil, opts.apiServerTLS())
}

// ComponentReady is the condition that [Component] waits for: the first HTTP
// or TCP probe among the readiness, startup and liveness probes of the pod's
// main container passes. With none, it fails with [ErrNoProbe].
func ComponentReady(pod *corev1.Pod, opts Options) Condition {
	cond, err := podProbe(pod, opts)
	if err != nil {
		return never(fmt.Errorf("cannot probe pod %s: %w", pod.Name, err))
	}
	return cond
}

func never(err error) Condition { return func(context.Context) error { return Fatal(err) } }

func podProbe(pod *corev1.Pod, opts Options) (Condition, error) {
	containers := pod.Spec.Containers
	if len(containers) == 0 {
		return nil, ErrNoProbe
	}
	// A patch may have put a sidecar first.
	main := &containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == pod.Name }))]
	for _, probe := range []*corev1.Probe{main.ReadinessProbe, main.StartupProbe, main.LivenessProbe} {
		switch {
		case probe == nil:
		case probe.HTTPGet != nil:
			return httpProbe(main, probe.HTTPGet, opts)
		case probe.TCPSocket != nil:
			at, err := probeEndpoint(main, probe.TCPSocket.Host, probe.TCPSocket.Port)
			return accepts(opts.Dial, at.String()), err
		}
	}
	return nil, ErrNoProbe
}

func httpProbe(container *corev1.Container, get *corev1.HTTPGetAction, opts Options) (Condition, error) {
	at, err := probeEndpoint(container, get.Host, get.Port)
	if err != nil {
		return nil, err
	}
	scheme, config := "http://", unverified()
	if get.Scheme == corev1.URISchemeHTTPS {
		scheme = "https://"
	}
	if container.Name == string(staticpod.APIServer) {
		config = opts.apiServerTLS()
		if addr, _ := at.Host().Addr(); addr.IsLoopback() || at.Host().String() == "localhost" {
			config.ServerName = "kubernetes" // the certificate has no loopback name
		}
	}
	header := http.Header{}
	for _, field := range get.HTTPHeaders {
		header.Add(field.Name, field.Value)
	}
	return getOK(opts.Dial, scheme+at.String()+"/"+strings.TrimPrefix(get.Path, "/"), header, config), nil
}

func probeEndpoint(container *corev1.Container, address string, port intstr.IntOrString) (endpoint.Endpoint, error) {
	number := port.IntValue()
	for _, named := range container.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	if number < 1 || number > math.MaxUint16 {
		return endpoint.Endpoint{}, fmt.Errorf("%w: the probe's port %q is neither a port number nor the name of a container port",
			endpoint.ErrInvalid, port.String())
	}
	host, err := dialable(address)
	return endpoint.New(host, uint16(number)), err
}

// dialable returns the host at which a node reaches its own server that binds to address.
func dialable(address string) (endpoint.Host, error) {
	host, err := endpoint.ParseHost(cmp.Or(address, "0.0.0.0"))
	if addr, _ := host.Addr(); addr.IsUnspecified() {
		host = endpoint.HostOf(endpoint.Loopback(addr))
	}
	return host, err
}
