package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
)

// ErrKubeletDown reports a kubelet that stayed down for [Options].KubeletGrace.
var ErrKubeletDown = errors.New("the kubelet is not running")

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
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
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
