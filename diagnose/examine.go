package diagnose

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
)

// ErrNotRoot reports that the node's files and runtime are closed to the caller.
var ErrNotRoot = errors.New("examining a node needs root")

// Examine looks a node over: its container runtime, kubelet, static pods and
// certificates, its etcd, and the way to each API server that its kubeconfigs
// name. The node may be a control plane or a worker, set up by this library or
// by kubeadm. A healthy one gives no findings.
//
// Examine names causes and leaves out their symptoms: if etcd exits, it does
// not add that the API server is unready. It judges one moment, so a node that
// is starting has findings. The error says only that it could not look.
func Examine(ctx context.Context, node Node) (Findings, error) {
	if node.Machine.EUID() != 0 {
		return nil, ErrNotRoot
	}
	l, done := node.withDefaults().look(ctx)
	defer done()
	found := l.examine(ctx)
	if ctx.Err() != nil {
		return nil, retry.Ended(ctx)
	}
	return found, nil
}

func (l *look) examine(ctx context.Context) Findings {
	if found := l.restoreFindings(ctx); found != nil {
		return found
	}
	clients, unreadable := l.readClients(ctx)
	unconfigured, _ := l.unconfiguredFindings(ctx)
	if errors.Is(l.settingsErr, fs.ErrNotExist) && len(clients)+len(unreadable)+len(l.manifests)+len(l.invalid) == 0 {
		return append(slices.Concat(l.runtimeFindings(), unconfigured), newFinding(NotSetUp, "node", "run init or join",
			"there is no "+kubelet.ConfigPath+", and no kubeconfig or manifest in "+l.KubernetesDir))
	}
	found := l.examineSetUp(ctx, clients, unreadable, unconfigured)
	// This causes no other fault, so it must hide none. A stopped kubelet's remedy covers it.
	if !found.Has(KubeletStopped) {
		found = append(found, l.disabledFindings(ctx)...)
	}
	return found
}

func (l *look) examineSetUp(ctx context.Context, clients []client, unreadable, unconfigured Findings) Findings {
	// Whatever may wait on the network runs together.
	var (
		group                       sync.WaitGroup
		ofKubelet, ofEtcd, ofRoutes Findings
		components                  = staticpod.Components()
		verdicts                    = make([]verdict, len(components))
	)
	group.Go(func() { ofKubelet = l.kubeletFindings(ctx) })
	group.Go(func() { ofEtcd = l.etcdFindings(ctx) })
	group.Go(func() { ofRoutes = l.routeFindings(ctx, clients) })
	for i, c := range components {
		group.Go(func() { verdicts[i] = l.judgeComponent(ctx, c) })
	}
	ofCertificates := l.certificateFindings(ctx, clients)
	group.Wait()
	of := func(c staticpod.Component) verdict { return verdicts[slices.Index(components, c)] }

	found := l.runtimeFindings()
	if found == nil {
		// A kubelet that reads no configuration has the wrong driver as a symptom.
		if unconfigured == nil {
			found = l.driverFindings()
		}
		found = append(found, l.imageFindings(ctx, l.sandboxImage(ctx))...)
	}
	switch {
	case unconfigured != nil:
		found = append(found, unconfigured...)
	case !found.Has(RuntimeDown) || ofKubelet.Has(KubeletStopped): // the kubelet cannot work without its runtime
		found = append(found, ofKubelet...)
	}
	found = slices.Concat(found, l.manifestFindings(ctx), unreadable, ofCertificates)

	// From here on, each part depends on those before it, and their symptoms are left out.
	ownEtcd, apiServer := of(staticpod.Etcd), of(staticpod.APIServer)
	broken := len(found) > 0 || ofEtcd.Has(EtcdNoQuorum, EtcdNoSpace, EtcdCorrupt)
	found = append(found, ownEtcd.told(broken)...)
	if !ofEtcd.Has(EtcdUnreachable) || !ownEtcd.failed() && ofCertificates == nil && !apiServer.findings.Has(FileMissing) {
		found = append(found, ofEtcd...)
	}
	broken = broken || ownEtcd.failed() || ofEtcd.Has(EtcdUnreachable)
	found = append(found, apiServer.told(broken)...)
	broken = broken || apiServer.failed()
	found = slices.Concat(found, of(staticpod.ControllerManager).told(broken), of(staticpod.Scheduler).told(broken))

	for _, route := range ofRoutes {
		silent := route.Cause == EndpointRefuses || route.Cause == EndpointUnreachable
		if ofCertificates.Has(route.Cause) || silent && (apiServer.failed() || l.invalid != nil) {
			continue
		}
		if l.manifests[staticpod.APIServer] != nil && !apiServer.failed() {
			route.Evidence = append(route.Evidence, "this node's own API server is ready")
		}
		if silent || route.Cause == EndpointUnresolved {
			route.Remedy += remedyEndpointGone
		}
		found = append(found, route)
	}
	if !broken && !slices.ContainsFunc(clients, client.bootstrap) {
		found = slices.Concat(found, l.mixedFindings(ctx), l.servingFindings(ctx))
	}
	found = l.withLoopback(ctx, found, clients)
	if len(found) == 0 && slices.ContainsFunc(clients, client.bootstrap) {
		return Findings{newFinding(KubeletNotAdmitted, "kubelet",
			`if it has just started, wait; otherwise see with "kubectl get csr" that its request is approved, and that something signs it`,
			"it reaches the API server, and has no client certificate yet", lastComplaint(l.kubeletLog(), "certificate"))}
	}
	if len(found) == 0 {
		found = l.endpointChangeFindings(ctx, clients)
	}
	return found
}
