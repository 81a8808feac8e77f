package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"sync"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/text"
)

var (
	// ErrKubeletDown reports a kubelet that stayed down for [Options].KubeletGrace.
	ErrKubeletDown = errors.New("the kubelet is not running")
	// ErrKubeletHealthOff reports a configuration under which the kubelet cannot be probed.
	ErrKubeletHealthOff = errors.New("the kubelet's health endpoint is switched off by healthzPort: 0")
)

// Kubelet waits until the kubelet reports good health.
func Kubelet(ctx context.Context, opts Options) error {
	return forAll(ctx, opts.OnWait, goal{"the kubelet", KubeletHealthy(opts)})
}

// KubeletHealthy is the condition that [Kubelet] waits for.
func KubeletHealthy(opts Options) Condition {
	at := cmp.Or(opts.Kubelet, endpoint.FromAddr(endpoint.Loopback(netip.IPv4Unspecified()), endpoint.KubeletHealthPort))
	return getOK(opts.Dial, "http://"+at.String()+"/healthz", nil, nil)
}

// KubeletStaysUp is a check for one [Race]. It fails with [ErrKubeletDown]
// once nothing has listened at the kubelet's health endpoint for the whole of
// [Options].KubeletGrace. A kubelet that restarts, is slow to answer or
// reports ill health is still there.
func KubeletStaysUp(opts Options) Condition {
	healthy, grace := KubeletHealthy(opts), cmp.Or(opts.KubeletGrace, DefaultKubeletGrace)
	var mu sync.Mutex
	var downSince time.Time
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		// A tunnel reports a closed port in its own words, so any quick failure counts.
		probe, failed := errors.AsType[*ProbeError](healthy(ctx))
		down := failed && probe.Code == 0 && ctx.Err() == nil && !timedOut(probe.Err)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case !down:
			downSince = time.Time{}
		case downSince.IsZero():
			downSince = time.Now()
		case time.Since(downSince) >= grace:
			return fmt.Errorf("%w: no answer for %s from %w; see `systemctl status kubelet` and `journalctl -u kubelet`",
				ErrKubeletDown, grace, probe)
		}
		return nil
	}
}

// KubeletEndpoint returns where a kubelet serves its health, for
// [Options].Kubelet. Pass the KubeletConfiguration that it runs with, after
// patches, as YAML or JSON: the content of /var/lib/kubelet/config.yaml.
func KubeletEndpoint(config []byte) (endpoint.Endpoint, error) {
	var fields struct {
		Address string `json:"healthzBindAddress"`
		Port    *int   `json:"healthzPort"`
	}
	config, err := text.Decode(config)
	if err == nil {
		err = yaml.Unmarshal(config, &fields)
	}
	if err != nil {
		return endpoint.Endpoint{}, fmt.Errorf("read the kubelet's configuration: %w", err)
	}
	port := ptr.Deref(fields.Port, endpoint.KubeletHealthPort)
	if port == 0 {
		return endpoint.Endpoint{}, ErrKubeletHealthOff
	}
	if port < 0 || port > math.MaxUint16 {
		return endpoint.Endpoint{}, fmt.Errorf("the kubelet's healthzPort: %w: %d is not a port", endpoint.ErrInvalid, port)
	}
	host, err := dialable(fields.Address)
	if err != nil {
		return endpoint.Endpoint{}, fmt.Errorf("the kubelet's healthzBindAddress: %w", err)
	}
	return endpoint.New(host, uint16(port)), nil
}

// dialable returns the host at which a node reaches its own server that binds to address.
func dialable(address string) (endpoint.Host, error) {
	host, err := endpoint.ParseHost(cmp.Or(address, "0.0.0.0"))
	if addr, _ := host.Addr(); addr.IsUnspecified() {
		host = endpoint.HostOf(endpoint.Loopback(addr))
	}
	return host, err
}
