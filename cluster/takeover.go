package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// checkTakeover lets a control plane have the name of a Ready Node only if that
// Node is what it was before it lost its disk. A Node shows Ready for most of a
// minute after its machine has died, so etcd is asked.
func (n *Node) checkTakeover(ctx context.Context, old *corev1.Node) error {
	taken := fmt.Errorf("%s: %w", old.Name, ErrNameTaken)
	if !n.Config.IsControlPlane() || externalEtcd(n) != "" || !metav1.HasLabel(old.ObjectMeta, kubelet.ControlPlaneLabel) {
		return taken
	}
	member, err := n.plannedMember(ctx)
	if err != nil {
		return err
	}
	health, err := n.healthBeforeJoining(ctx, member)
	if err != nil {
		return fmt.Errorf("the Node %s is Ready, and etcd cannot be asked whether its machine is gone: %w", old.Name, err)
	}
	err = health.CheckReplace(member.name, member.PeerURL)
	if errors.Is(err, etcd.ErrNotMember) {
		// Its member was removed, or a restore left it out.
		if !health.Quorum || !hasAddress(old, advertiseAddress(n.Config)) {
			return taken
		}
	} else if err != nil {
		return fmt.Errorf("%w. It cannot be taken over: %w", taken, err)
	}
	n.Progress("taking over the Node %s, which is this machine's from before", old.Name)
	return nil
}

func hasAddress(node *corev1.Node, want netip.Addr) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool {
		addr, err := netip.ParseAddr(address.Address)
		return err == nil && addr.Unmap() == want
	})
}

// healthBeforeJoining asks etcd with credentials that are only ever in memory,
// so that a node that is refused stays untouched.
func (n *Node) healthBeforeJoining(ctx context.Context, member *etcdRecord) (etcd.Health, error) {
	scratch := &Node{Host: n.Host, Config: n.Config, run: n.run, step: &stepState{name: n.step.name, start: n.step.start}}
	scratch.Host.Files = store.NewOverlay(n.Host.Files)
	if key := n.Config.CertificateKey(); !key.IsZero() && !n.recorded().HasSharedCertificates {
		if _, err := certshare.Download(ctx, n.joiner, scratch.PKI(), key, n.Config.CertShareOptions(scratch.Host.Files)); err != nil {
			return etcd.Health{}, err
		}
	}
	for _, ensure := range []stepFunc{ensureCertificates(pki.EtcdHealthcheckClient), ensureKubeconfigs(kubeconfig.AdminFile)} {
		if err := ensure(ctx, scratch); err != nil {
			return etcd.Health{}, err
		}
	}
	api, err := scratch.newClient(ctx)
	if err != nil {
		return etcd.Health{}, err
	}
	client, _, err := scratch.findEtcd(ctx, api, member, etcd.Options{})
	if err != nil {
		return etcd.Health{}, err
	}
	return client.Health(ctx)
}

// replaceMember removes the member that this node was before it lost its data.
// etcd cannot start again under that identity: it would have forgotten its votes.
func (n *Node) replaceMember(ctx context.Context, client Etcd, member *etcdRecord, old etcd.Member) error {
	health, err := client.Health(ctx)
	if err != nil {
		return err
	}
	if err := health.CheckReplace(member.name, member.PeerURL); errors.Is(err, etcd.ErrNotMember) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w, and the member %s cannot be replaced: %w", ErrEtcdDataMissing, old, err)
	}
	n.Progress("replacing the member %s, which does not answer and whose data is gone", old)
	return n.didOne(client.Remove(ctx, member.PeerURL))
}
