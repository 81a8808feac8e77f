package restart

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Kubelet names the kubelet among the programs, which are otherwise static pods.
const Kubelet staticpod.Component = kubelet.Service

// A debt is an empty file in the kubelet's folder, which every reset empties.
const (
	anyMarker = "kubeboot-restart-"
	ourMarker = anyMarker + "v1-"
)

// order has each program after those that it depends on.
func order() []staticpod.Component {
	return []staticpod.Component{staticpod.Etcd, staticpod.APIServer, staticpod.ControllerManager, staticpod.Scheduler, Kubelet}
}

func marker(program staticpod.Component) string {
	return path.Join(kubelet.Dir, ourMarker+string(program))
}

// Owe notes on disk that programs must restart. Call it before changing a file
// that they read only at start, so that a run that is killed still owes it.
func Owe(ctx context.Context, n *cluster.Node, programs ...staticpod.Component) error {
	for _, program := range programs {
		if !slices.Contains(order(), program) {
			return fmt.Errorf("cannot restart %q: it is not one of %q", program, order())
		}
		if _, err := store.Put(ctx, n.Host.Files, marker(program), nil, store.Private); err != nil {
			return fmt.Errorf("note that %s must restart: %w", program, err)
		}
	}
	return nil
}

// Owed returns the programs that [Settle] would restart, in its order.
func Owed(ctx context.Context, n *cluster.Node) ([]staticpod.Component, error) {
	names, err := n.Host.Files.List(ctx, kubelet.Dir)
	if err != nil {
		return nil, fmt.Errorf("look for restarts that are owed: %w", err)
	}
	for _, name := range names {
		if strings.HasPrefix(name, anyMarker) && !strings.HasPrefix(name, ourMarker) {
			return nil, fmt.Errorf("%s has a newer format than this program knows: finish with the release that wrote it", path.Join(kubelet.Dir, name))
		}
	}
	return slices.DeleteFunc(order(), func(program staticpod.Component) bool { return !slices.Contains(names, ourMarker+string(program)) }), nil
}
