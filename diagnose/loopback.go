package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/preflight"
)

// LoopbackNotListening is the cause when a kubeconfig or a pod looks for the API
// server at a loopback port where nothing listens.
const LoopbackNotListening Cause = "LoopbackNotListening"

func loopbackNotListening(server endpoint.Endpoint, evidence ...string) Finding {
	return newFinding(LoopbackNotListening, server.String(), fmt.Sprintf(
		`run the node-local balancer with "installer balance --port %d" (balancer.Start), and enable it with "installer balance enable" (repair.EnableBalancer); or name the control-plane endpoint instead`,
		server.Port()), evidence...)
}

// withLoopback renames the refusals that come from a loopback port, and adds
// the pods that point at one. On a node with other faults it asks no API server.
func (l *look) withLoopback(ctx context.Context, found Findings, clients []client) Findings {
	var working []client
	for _, c := range clients {
		at := slices.IndexFunc(found, func(f Finding) bool { return f.Subject == c.server.String() })
		switch {
		case at < 0:
			working = append(working, c)
		case found[at].Cause == EndpointRefuses && c.server.OnLoopback():
			found[at] = loopbackNotListening(c.server, found[at].Evidence...)
		}
	}
	if len(working) == 0 || slices.ContainsFunc(found, func(f Finding) bool { return f.Cause != LoopbackNotListening }) {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	users := l.loopbackPods(ctx, working[0], nodeName(clients))
	for _, server := range slices.SortedFunc(maps.Keys(users), func(a, b endpoint.Endpoint) int { return strings.Compare(a.String(), b.String()) }) {
		if !l.refuses(ctx, server) {
			continue
		}
		if at := slices.IndexFunc(found, func(f Finding) bool { return f.Subject == server.String() }); at >= 0 {
			found[at] = loopbackNotListening(server, slices.Concat(found[at].Evidence, users[server])...)
		} else {
			found = append(found, loopbackNotListening(server, append([]string{"nothing listens there on this node"}, users[server]...)...))
		}
	}
	return found
}

// nodeName returns the Node that the kubelet has a certificate for, or "".
func nodeName(clients []client) string {
	for _, c := range clients {
		if len(c.chain) > 0 {
			if name, ok := strings.CutPrefix(c.chain[0].Subject.CommonName, kubeconfig.Kubelet("").Name); ok {
				return name
			}
		}
	}
	return ""
}

func (l *look) refuses(ctx context.Context, server endpoint.Endpoint) bool {
	conn, err := l.Machine.Dial.DialContext(ctx, "tcp", server.String())
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// loopbackPods says which of the node's pods look for the API server at which
// loopback address. A pod with a network of its own has its own loopback too.
func (l *look) loopbackPods(ctx context.Context, c client, node string) map[endpoint.Endpoint][]string {
	config := rest.CopyConfig(c.config)
	config.Dial, config.Proxy = l.Machine.Dial, func(*http.Request) (*url.URL, error) { return nil, nil }
	config.WarningHandler = rest.NoWarnings{}
	// A plugin would run on this machine, which may not be the node.
	if node == "" || config.ExecProvider != nil {
		return nil
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil
	}
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	api, err := corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil
	}
	pods, err := api.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil
	}
	users := map[endpoint.Endpoint][]string{}
	for _, pod := range pods.Items {
		if !pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.DeletionTimestamp != nil {
			continue
		}
		configMap := func(name string) map[string]string {
			if live, err := api.ConfigMaps(pod.Namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
				return live.Data
			}
			return nil
		}
		for server, where := range apiServersOf(&pod, configMap) {
			if server.OnLoopback() {
				users[server] = append(users[server], fmt.Sprintf("pod %s/%s has it in %s", pod.Namespace, pod.Name, where))
			}
		}
	}
	return users
}

// apiServersOf returns the API servers that a pod is given, and where.
func apiServersOf(pod *corev1.Pod, configMap func(name string) map[string]string) map[endpoint.Endpoint]string {
	servers := map[endpoint.Endpoint]string{}
	add := func(address, where string) {
		if server, err := endpoint.Parse(address); err == nil {
			servers[server] = where
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		env := environmentOf(container, configMap)
		if host := env["KUBERNETES_SERVICE_HOST"]; host != "" {
			add(net.JoinHostPort(strings.Trim(host, "[]"), cmp.Or(env["KUBERNETES_SERVICE_PORT"], "443")), "KUBERNETES_SERVICE_HOST")
		}
		for _, flag := range []string{"master", "k8s-api-server", "kube-api-url"} {
			add(preflight.Process{Args: commandOf(container)}.Flag(flag), "--"+flag)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.ConfigMap == nil {
			continue
		}
		for key, text := range configMap(volume.ConfigMap.Name) {
			if config, err := kubeconfig.Parse([]byte(text)); err == nil {
				server, _ := config.Server()
				add(server.String(), key+" of ConfigMap "+volume.ConfigMap.Name)
			}
		}
	}
	return servers
}

// environmentOf leaves out what comes from Secrets.
func environmentOf(container corev1.Container, configMap func(name string) map[string]string) map[string]string {
	env := map[string]string{}
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			for key, value := range configMap(source.ConfigMapRef.Name) {
				env[source.Prefix+key] = value
			}
		}
	}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
		if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil && strings.HasPrefix(variable.Name, "KUBERNETES_SERVICE_") {
			env[variable.Name] = configMap(from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		}
	}
	return env
}
