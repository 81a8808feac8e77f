package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// ErrNotANode reports a machine that neither init nor join has set up.
var ErrNotANode = errors.New("this machine is not a node: run init or join first")

// NewPlan returns a flow of your own steps for a node that is set up, by this
// library or by kubeadm. It gets what our flows have: the node's lock, events,
// a dry run, and the cause of a failure.
//
// [Node].Config is read off the node's files, so the cluster need not be up. It
// holds the node's name and runtime and, on a control plane, its address, its
// version and its certificates folder; all else in it is default.
func NewPlan(name string, host Host, steps ...Step) Plan {
	plan := Plan{flow: flow{name: name, examine: examineExisting}, config: &kubeadmconfig.Config{}, host: host}
	for _, step := range steps {
		plan = plan.Add(step)
	}
	return plan
}

func examineExisting(ctx context.Context, n *Node) error {
	if n.finished = true; n.record.Resetting {
		return ErrHalfReset
	}
	settings, err := kubelet.ReadSettings(ctx, n.Host.Files)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotANode
	}
	hostname, hostnameErr := n.Host.Hostname()
	pod, podErr := n.manifest(ctx, staticpod.APIServer)
	if err := errors.Join(err, hostnameErr, podErr); err != nil {
		return err
	}
	facts := kubeadmconfig.Node{Name: cmp.Or(n.kubeletName(ctx), settings.NodeName, hostname), CRISocket: settings.CRISocket}
	n.note("on %s", facts.Name)
	if pod == nil {
		n.Config = (&kubeadmconfig.Config{Join: &kubeadmconfig.JoinConfiguration{}}).WithDefaults(facts)
		return nil
	}
	local, err := n.localAPIServer(ctx)
	if err != nil {
		return err
	}
	facts.Address, _ = local.Host().Addr()
	if len(pod.Spec.Containers) > 0 {
		image, _, _ := strings.Cut(pod.Spec.Containers[0].Image, "@")
		facts.Version, _ = release.Parse(image[strings.LastIndex(image, ":")+1:])
	}
	n.Config = (&kubeadmconfig.Config{
		Init:    &kubeadmconfig.InitConfiguration{LocalAPIEndpoint: kubeadmconfig.APIEndpoint{BindPort: local.Port()}},
		Cluster: &kubeadmconfig.ClusterConfiguration{CertificatesDir: certificatesDirOf(pod)},
	}).WithDefaults(facts)
	return nil
}

// certificatesDirOf returns the folder that an API server has its keys in, or
// "" if they are not laid out as usual.
func certificatesDirOf(apiServer *corev1.Pod) string {
	key, _ := staticpod.ArgsOf(apiServer).Get("service-account-signing-key-file")
	if file := staticpod.PathOnNode(apiServer, key); path.Base(file) == pki.KeyFile(pki.ServiceAccount) {
		return path.Dir(file)
	}
	return ""
}

// Etcd returns a client for the cluster that this node's etcd is a member of.
func (n *Node) Etcd(ctx context.Context) (Etcd, error) {
	member, err := n.localMember(ctx)
	if member == nil {
		return nil, cmp.Or(err, fmt.Errorf("%s runs no etcd: use a control plane with a stacked one", n.Config.Registration().Name))
	}
	endpoints := append(member.Endpoints, n.advertisedEndpoints(ctx)...)
	return n.connectEtcd(ctx, n.Host.folder(cmp.Or(member.PKIDir, n.Config.CertificatesDir())), etcd.Options{Endpoints: endpoints})
}
