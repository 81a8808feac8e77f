package restart

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/staticpod"
)

// leaseTimeout keeps an absent API server from costing more than the lease would.
const leaseTimeout = 3 * time.Second

// leaseOf returns what to call once a controller manager has stopped. It does
// not give up its lease as the scheduler does, and the cluster would go without
// one for fifteen seconds. A failure costs only that time.
func (r *round) leaseOf(ctx context.Context, j *job) (release func()) {
	// The holder is known by its host name, so that has to be this node's alone.
	hostname, err := r.Host.Hostname()
	if err != nil || !strings.EqualFold(hostname, r.Config.Registration().Name) {
		return func() {}
	}
	var holder string
	r.asComponent(ctx, j, func(ctx context.Context, client kubernetes.Interface) {
		lease, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, string(j.component), metav1.GetOptions{})
		if err == nil && lease.Spec.HolderIdentity != nil {
			holder = *lease.Spec.HolderIdentity
		}
	})
	if !strings.HasPrefix(holder, hostname+"_") {
		return func() {}
	}
	return func() {
		r.asComponent(ctx, j, func(ctx context.Context, client kubernetes.Interface) {
			leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
			lease, err := leases.Get(ctx, string(j.component), metav1.GetOptions{})
			if err == nil && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == holder {
				lease.Spec.HolderIdentity = new("")
				_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{}) // a conflict means that another has it
			}
		})
	}
}

// asComponent calls use with a component's own credentials, if it can. The run's
// client may be from before the files changed.
func (r *round) asComponent(ctx context.Context, j *job, use func(context.Context, kubernetes.Interface)) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	file, _ := staticpod.ArgsOf(j.old).Get("kubeconfig")
	credentials, err := kubeconfig.Load(ctx, r.Host.Files, staticpod.PathOnNode(j.old, file))
	if err != nil {
		return
	}
	if client, err := r.Connect(ctx, credentials); err == nil {
		use(ctx, client)
	}
}
