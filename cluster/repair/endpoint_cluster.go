package repair

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/endpointchange"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/wait"
)

// certify adds the new name to the serving certificate, which keeps its key and
// its other names, and waits for the API server to reload it.
func (m endpointMove) certify(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	stored, err := kubeadmconfig.Download(ctx, client)
	if err != nil {
		return err
	}
	// A configuration that cannot be stored again would stop the change half way.
	stored.ControlPlaneEndpoint = m.to
	if _, err := kubeadmconfig.Objects(stored); err != nil {
		return fmt.Errorf("the cluster's %s: %w", kubeadmconfig.ConfigMapName, err)
	}
	pair, err := pki.LoadPair(ctx, n.PKI(), pki.APIServer)
	if err != nil {
		return err
	}
	changes, err := pki.Ensure(ctx, n.PKI(), pki.Set{
		Joining: true,
		CAs:     []pki.Authority{{Name: pki.ClusterCA}},
		Leaves: []pki.Leaf{{Name: pki.APIServer, CA: pki.ClusterCA, Request: pki.Request{
			CommonName: pair.Cert.Subject.CommonName, Groups: pair.Cert.Subject.Organization,
			Names: []string{m.to.Host().String()}, Usage: pki.ServerAuth, Validity: stored.CertificateValidityPeriod,
		}}},
	})
	for _, change := range changes {
		change.Name = path.Join(n.Config.CertificatesDir(), change.Name)
		n.Report(change)
	}
	if err != nil {
		return err
	}
	return n.Wait(ctx, endpointSettleTimeout, func(ctx context.Context) error {
		return wait.For(ctx, func(ctx context.Context) error { return m.servesName(ctx, n, n.Config.LocalEndpoint()) })
	})
}

// announce begins the change, unless it has begun, and enters this control plane in it.
func (m endpointMove) announce(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	if !n.Config.IsControlPlane() {
		return nil
	}
	var abandoned endpoint.Endpoint
	changes, err := endpointchange.Edit(ctx, client, func(record *endpointchange.Record) error {
		// These are read after the record, so that they are at least as new.
		stored, info, err := storedEndpoints(ctx, client)
		if err != nil {
			return err
		}
		if record.To != m.to || record.Published && stored.ControlPlaneEndpoint != m.to {
			old := []endpoint.Endpoint{stored.ControlPlaneEndpoint}
			if info != nil {
				old = append(old, info.Endpoint)
			}
			if !record.Complete {
				old, abandoned = append(old, record.From...), record.To
			}
			*record = endpointchange.Record{ID: rand.Text(), To: m.to}
			for _, e := range old {
				if !e.IsZero() && e != m.to && !slices.Contains(record.From, e) {
					record.From = append(record.From, e)
				}
			}
		}
		if name := n.Config.Registration().Name; !slices.Contains(record.Serving, name) {
			record.Serving = append(record.Serving, name)
		}
		return nil
	})
	if n.Report(changes...); err == nil && !abandoned.IsZero() && abandoned != m.to {
		n.Warn("this takes the place of an unfinished change to %s", abandoned)
	}
	return err
}

// storedEndpoints returns kubeadm-config and, if the cluster has it, cluster-info.
func storedEndpoints(ctx context.Context, client kubernetes.Interface) (*kubeadmconfig.ClusterConfiguration, *discovery.Cluster, error) {
	stored, err := kubeadmconfig.Download(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	info, err := discovery.Read(ctx, client)
	if errors.Is(err, discovery.ErrNotPublished) {
		return stored, nil, nil
	}
	return stored, info, err
}

// publish changes the cluster's objects, once every API server has the new name.
func (m endpointMove) publish(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	if !n.Config.IsControlPlane() {
		_, err := m.published(ctx, client)
		return err
	}
	record, err := m.change(ctx, client)
	if err != nil {
		return err
	}
	if !record.Published {
		lacking, err := m.lackingName(ctx, n, client, record)
		if err != nil {
			return err
		}
		if len(lacking) > 0 {
			if err := m.advance(ctx, n, client, record.ID, func(r *endpointchange.Record) { r.Waiting = lacking }); err != nil {
				return err
			}
			return m.waitingForCertificates(lacking)
		}
		if err := m.checkLive(ctx, n, record.ID); err != nil {
			return err
		}
	}
	if err := m.moveObjects(ctx, n, client); err != nil {
		return err
	}
	return m.advance(ctx, n, client, record.ID, func(r *endpointchange.Record) { r.Published = true })
}

func (m endpointMove) moveObjects(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	stored, info, err := storedEndpoints(ctx, client)
	if err != nil {
		return err
	}
	if info != nil && info.Endpoint != m.to {
		changes, err := discovery.Publish(ctx, client, m.to, info.CA)
		if n.Report(changes...); err != nil {
			return err
		}
	}
	if stored.ControlPlaneEndpoint != m.to {
		stored.ControlPlaneEndpoint = m.to
		changes, err := kubeadmconfig.Upload(ctx, client, stored)
		if n.Report(changes...); err != nil {
			return err
		}
	}
	changes, err := addon.MoveKubeProxy(ctx, client, m.to)
	n.Report(changes...)
	return err
}

// lackingName names the other control planes that may not have the new name.
// It goes by nothing that a kubelet can write. The API servers list themselves
// in their EndpointSlice, and each is asked by TLS. One that is down is missing
// there, so each Node with the role must also have entered itself in the record.
func (m endpointMove) lackingName(ctx context.Context, n *cluster.Node, client kubernetes.Interface, record endpointchange.Record) ([]string, error) {
	nodes, err := paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{LabelSelector: kubelet.ControlPlaneLabel},
		func(node *corev1.Node) (*corev1.Node, bool) { return node, true })
	if err != nil {
		return nil, fmt.Errorf("list the control planes: %w", err)
	}
	servers, err := controlplane.Advertised(ctx, client)
	if err != nil {
		return nil, err
	}
	var lacking []string
	labels := map[string]string{}
	for _, node := range nodes {
		if !slices.Contains(record.Serving, node.Name) {
			lacking = append(lacking, node.Name)
		}
		for _, address := range node.Status.Addresses {
			labels[address.Address] = node.Name // only for the message
		}
	}
	for _, server := range servers {
		name, known := labels[server.Host().String()]
		if !known {
			name = server.String()
		}
		if server.Host() == n.Config.LocalEndpoint().Host() || slices.Contains(lacking, name) {
			continue
		}
		if err := m.servesName(ctx, n, server); err != nil {
			n.Progress("%s: %v", server, err)
			lacking = append(lacking, name)
		}
	}
	slices.Sort(lacking)
	return lacking, ctx.Err()
}

// confirm ends the change once every node has followed it. A node's annotation
// is its own word, which is enough here: nothing is trusted or removed for it.
func (m endpointMove) confirm(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	record, err := m.published(ctx, client)
	if err != nil || record.Complete {
		return err
	}
	reason := "to move to " + m.to.String()
	if !n.Config.IsControlPlane() {
		others := slices.DeleteFunc(record.Waiting, func(name string) bool { return name == n.Config.Registration().Name })
		if len(others) == 0 {
			others, reason = record.Serving, "to confirm that all nodes have moved"
		}
		return &cluster.WaitingError{Nodes: others, Reason: reason}
	}
	waiting, err := paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (string, bool) {
		return node.Name, node.Annotations[endpointAnnotation] != record.ID
	})
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	if len(waiting) == 0 {
		reason = "to restart kube-proxy"
		if waiting, err = awaitMovedProxies(ctx, n, client); err != nil {
			return err
		}
	}
	err = m.advance(ctx, n, client, record.ID, func(r *endpointchange.Record) {
		if !r.Complete {
			r.Waiting, r.Complete = waiting, len(waiting) == 0
		}
	})
	if err != nil || len(waiting) == 0 {
		return err
	}
	return &cluster.WaitingError{Nodes: waiting, Reason: reason}
}

// awaitMovedProxies gives the rolling restart some time, and names the nodes that it has not reached.
func awaitMovedProxies(ctx context.Context, n *cluster.Node, client kubernetes.Interface) ([]string, error) {
	err := n.Wait(ctx, endpointSettleTimeout, func(ctx context.Context) error {
		return retry.Do(ctx, func(ctx context.Context) error {
			nodes, err := addon.UnmovedKubeProxies(ctx, client)
			if len(nodes) > 0 {
				return retry.Again(errors.New("kube-proxy is restarting"))
			}
			return err
		})
	})
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	return addon.UnmovedKubeProxies(ctx, client)
}
