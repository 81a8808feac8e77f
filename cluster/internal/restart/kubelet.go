package restart

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/wait"
)

// kubeletHealthy looks once. A kubelet with no health port is taken at its service's word.
func (r *round) kubeletHealthy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	settings, err := kubelet.ReadSettings(ctx, r.Host.Files)
	if err != nil {
		return wait.Fatal(err)
	}
	if !settings.Health.IsZero() {
		return wait.KubeletHealthy(wait.Options{Dial: r.Host.Dial, Kubelet: settings.Health})(ctx)
	}
	if active, err := r.Host.Services.Active(ctx, kubelet.Service); err != nil || active {
		return err
	}
	return wait.ErrKubeletDown
}

// awaitKubelet keeps a pod from being stopped that nothing would start again.
func (r *round) awaitKubelet(ctx context.Context) error {
	if r.kubeletHealthy(ctx) == nil {
		return nil
	}
	return until(ctx, r.kubeletHealthy, r.watch(Kubelet))
}

func (r *round) restartKubelet(ctx context.Context) error {
	err := r.Do(ctx, "restart "+kubelet.Service, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, r.timeout())
		defer cancel()
		r.Progress("restarting %s", Kubelet)
		watch := r.watch(Kubelet)
		if err := r.Host.Services.Restart(ctx, kubelet.Service); err != nil {
			return fmt.Errorf("restart %s: %w", Kubelet, err)
		}
		err := until(ctx, r.kubeletHealthy, watch)
		if err == nil || errors.Is(err, context.Canceled) {
			return err
		}
		return &Error{Kubelet, err}
	})
	if err != nil {
		return err
	}
	r.kubeletOwed = false
	return r.paid(ctx, Kubelet)
}
