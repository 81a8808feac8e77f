package staticpod

import (
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubeboot/kubeboot/endpoint"
)

const probePortName = "probe-port"

// listener is where a component answers probes. With no host, the kubelet
// dials the node's own address.
type listener struct {
	scheme corev1.URIScheme
	host   string
	port   uint16
}

// listenerOf reads a component's flags for where it listens.
func (o Options) listenerOf(c Component, args Args) (listener, error) {
	if c == Etcd {
		urls, _ := args.Get("listen-metrics-urls")
		first, _, _ := strings.Cut(urls, ",")
		u, err := parseURL("--listen-metrics-urls, which the probes need", first)
		return listener{corev1.URIScheme(strings.ToUpper(u.scheme)), u.Host().String(), u.Port()}, err
	}
	l := listener{scheme: corev1.URISchemeHTTPS}
	switch c {
	case APIServer:
		l.host = o.Address.String()
	case ControllerManager:
		l.port = endpoint.ControllerManagerPort
	case Scheduler:
		l.port = endpoint.SchedulerPort
	}
	if value, set := args.Get("secure-port"); set {
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil || port == 0 {
			return l, invalid("--secure-port", "%.20q is not a port from 1 to 65535, which the probes need", value)
		}
		l.port = uint16(port)
	}
	addr, err := addressFlag(args, "bind-address")
	if addr.IsValid() {
		l.host = addr.String()
	}
	return l, err
}

// addressFlag returns the zero address if the flag is absent or means "any".
func addressFlag(args Args, name string) (netip.Addr, error) {
	value, _ := args.Get(name)
	if value == "" {
		return netip.Addr{}, nil
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(value))
	if err != nil {
		return netip.Addr{}, invalid("--"+name, "%.60q is not an IP address", value)
	}
	if addr = addr.Unmap(); addr.IsUnspecified() {
		return netip.Addr{}, nil
	}
	return addr, nil
}

func (o Options) addProbes(container *corev1.Container, c Component, l listener) {
	port := intstr.FromInt32(int32(l.port))
	if o.Version.NamedProbePort() {
		port = intstr.FromString(probePortName)
		container.Ports = []corev1.ContainerPort{{Name: probePortName, ContainerPort: int32(l.port), Protocol: corev1.ProtocolTCP}}
	}
	probe := func(path string, delay, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: l.scheme, Host: l.host, Port: port, Path: path}},
			InitialDelaySeconds: delay, PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15,
		}
	}
	live, started := "/livez", "/livez"
	if c == ControllerManager || c == Scheduler && !o.Version.SchedulerHasLivez() {
		live, started = "/healthz", "/healthz"
	} else {
		container.ReadinessProbe = probe("/readyz", 0, 1, 3)
	}
	if c == Etcd {
		started = "/readyz"
	}
	const period = 10
	attempts := math.Ceil(float64(o.StartupTimeout) / float64(period*time.Second))
	container.LivenessProbe = probe(live, period, period, 8)
	container.StartupProbe = probe(started, period, period, int32(attempts))
}
