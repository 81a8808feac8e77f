package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/store"
)

// guardedServices puts the kubelet's unit right before each start, in every
// flow. Removing kubeadm's package takes its drop-in from a running node, and
// the next kubelet would then let anyone in.
type guardedServices struct {
	kubelet.ServiceManager
	node *Node
}

func (s guardedServices) Start(ctx context.Context, name string) error {
	return s.launch(ctx, name, s.ServiceManager.Start)
}

func (s guardedServices) Restart(ctx context.Context, name string) error {
	return s.launch(ctx, name, s.ServiceManager.Restart)
}

func (s guardedServices) launch(ctx context.Context, name string, launch func(context.Context, string) error) error {
	if name == kubelet.Service {
		if err := s.node.did(s.node.ensureKubeletUnit(ctx, s.node.Host.Files)); err != nil {
			return err
		}
	}
	return launch(ctx, name)
}

// ensureKubeletUnit writes a whole unit only on a host whose services are systemd's.
func (n *Node) ensureKubeletUnit(ctx context.Context, root store.Store) (store.Changes, error) {
	changes, err := kubelet.EnsureUnit(ctx, root, "")
	if !errors.Is(err, kubelet.ErrNoService) {
		return changes, err
	}
	if _, systemd := n.plan.host.Services.(kubelet.Systemd); !systemd {
		return nil, nil
	}
	if enabled, _ := n.Host.Services.Enabled(ctx, kubelet.Service); enabled {
		return nil, nil // systemd has the unit in a place of its own
	}
	program, err := n.Host.LookPath("kubelet")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubelet.Service, kubelet.ErrNoService)
	}
	return kubelet.EnsureUnit(ctx, root, program)
}

// checkKubeletService fails if kubelet-start could not start a kubelet that reads the node's files.
func (n *Node) checkKubeletService() preflight.Check {
	return preflight.Check{Name: "Service-" + kubelet.Service, Run: func(ctx context.Context) error {
		_, err := n.Host.Services.Active(ctx, kubelet.Service)
		if err != nil && !errors.Is(err, kubelet.ErrNoService) {
			err = fmt.Errorf("the node's services cannot be managed; on a machine without systemd, set Host.Services: %w", err)
		} else {
			_, err = n.ensureKubeletUnit(ctx, store.NewOverlay(n.Host.Files))
		}
		if slices.ContainsFunc(n.plan.steps, func(s Step) bool { return s.Name == "kubelet-start" && (s.skip || s.replaced) }) {
			return preflight.Warn(err) // the caller starts the kubelet in a way of their own
		}
		return err
	}}
}

// runsBareKubelet reports a kubelet that was started with none of the node's files.
func (n *Node) runsBareKubelet(ctx context.Context) bool {
	process, running := n.Host.Find(ctx, "kubelet")
	return running && process.Flag("config") == "" && process.Flag("kubeconfig") == ""
}

// mendKubeletService gives a finished node the drop-in and the start at boot that it lacks.
func (n *Node) mendKubeletService(ctx context.Context) error {
	if n.plan.skips("kubelet-start") {
		return nil
	}
	changes, err := n.ensureKubeletUnit(ctx, n.Host.Files)
	if err := n.did(changes, err); err != nil {
		return err
	}
	if err := n.enableService(ctx, kubelet.Service); err != nil {
		return err
	}
	if len(changes.Changed()) > 0 || n.runsBareKubelet(ctx) {
		return n.Host.Services.Restart(ctx, kubelet.Service)
	}
	return nil
}

// stopUnconfiguredKubelet ends a kubelet that a wrapper, or another init
// system, has started without the node's files. It returns err.
func (n *Node) stopUnconfiguredKubelet(ctx context.Context, err error) error {
	if n.finished || !errors.Is(err, diagnose.KubeletUnconfigured) {
		return err
	}
	n.Progress("stopping the kubelet, which does not read the node's files")
	return errors.Join(err, n.Host.Services.Stop(ctx, kubelet.Service))
}
