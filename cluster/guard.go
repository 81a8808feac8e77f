package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

// The reasons for which a node is refused, and left untouched.
var (
	// ErrOtherCluster reports a node that belongs to another cluster, or has begun to.
	ErrOtherCluster = errors.New("this node belongs to another cluster; reset it first")
	// ErrDifferentConfig reports a finished node and a configuration that is not its own.
	ErrDifferentConfig = errors.New("this node is finished, and the configuration differs from the one that it runs with")
	// ErrEtcdDataMissing reports a finished control plane whose etcd data is gone.
	ErrEtcdDataMissing = errors.New("the etcd data of this control plane is missing")
	// ErrHalfReset reports a node whose reset was cut short.
	ErrHalfReset = errors.New("a reset of this node was cut short; run reset again")
)

// findFinished decides whether the node has finished init or a join, by ours or
// by kubeadm's hand. kubeadm leaves no record, but both of its flows end with
// the kubelet on its rotating certificate.
func (n *Node) findFinished(ctx context.Context) error {
	if n.record.Resetting {
		return ErrHalfReset
	}
	if n.record.Flow != "" {
		n.finished = n.record.Finished
		return nil
	}
	identity, err := n.kubeletIdentity(ctx)
	n.finished = identity != nil && identity.CertificatePath() != ""
	return err
}

// kubeletIdentity returns kubelet.conf, or nil if there is none.
func (n *Node) kubeletIdentity(ctx context.Context) (*kubeconfig.Config, error) {
	return unlessAbsent(kubeconfig.Load(ctx, n.Host.Files, kubelet.KubeconfigPath))
}

// manifest returns a component's pod as the node has it, or nil if it has none.
func (n *Node) manifest(ctx context.Context, component staticpod.Component) (*corev1.Pod, error) {
	return unlessAbsent(staticpod.Read(ctx, n.Manifests(), component))
}

// localAPIServer returns where the node's API server listens, patches and all.
func (n *Node) localAPIServer(ctx context.Context) (endpoint.Endpoint, error) {
	pod, err := n.manifest(ctx, staticpod.APIServer)
	if pod == nil || pod.Annotations[staticpod.APIServerEndpointAnnotation] == "" {
		return n.Config.LocalEndpoint(), err
	}
	return endpoint.Parse(pod.Annotations[staticpod.APIServerEndpointAnnotation])
}

func (n *Node) exists(ctx context.Context, file string) bool {
	_, err := n.Host.Files.Read(ctx, file)
	return !errors.Is(err, fs.ErrNotExist)
}

func unlessAbsent[T any](value T, err error) (T, error) {
	if errors.Is(err, fs.ErrNotExist) {
		var none T
		return none, nil
	}
	return value, err
}

// changedSettings names the node's own settings that differ from those that it
// was set up with. Of a node that kubeadm made, only the name is known.
func (n *Node) changedSettings(ctx context.Context) []string {
	if n.record.Flow == n.plan.flow.name && n.record.Settings != nil {
		changed := changedDigests(n.record.Settings, n.settings())
		// An upgrade changes these in the cluster, so the cluster is asked.
		return slices.DeleteFunc(changed, func(name string) bool {
			return name == kubeadmconfig.ClusterKind || name == servicesSetting || n.record.Settings[name] == superseded
		})
	}
	if name := n.kubeletName(ctx); name != "" && name != n.Config.Registration().Name {
		return []string{nameSetting}
	}
	return nil
}

// kubeletName returns the node that the kubelet has a certificate for, or "".
func (n *Node) kubeletName(ctx context.Context) string {
	identity, _ := n.kubeletIdentity(ctx)
	if identity == nil {
		return ""
	}
	certs, err := identity.Certificates()
	if err != nil {
		return ""
	}
	return strings.TrimPrefix(certs[0].Subject.CommonName, kubeconfig.Kubelet("").Name)
}

// changedClusterFields names the fields in which two configurations differ in meaning.
func changedClusterFields(a, b *kubeadmconfig.ClusterConfiguration) ([]string, error) {
	var fields [2]map[string]any
	for i, cluster := range []*kubeadmconfig.ClusterConfiguration{a, b} {
		defaulted := (&kubeadmconfig.Config{Cluster: cluster}).WithDefaults(kubeadmconfig.Node{})
		data, err := defaulted.Cluster.Marshal()
		if err := errors.Join(err, yaml.Unmarshal(data, &fields[i])); err != nil {
			return nil, err
		}
	}
	return differing(fields[0], fields[1], func(a, b any) bool { return reflect.DeepEqual(a, b) }), nil
}

func refuseChanged(changed []string) error {
	if len(changed) == 0 {
		return nil
	}
	return fmt.Errorf("%w, in %s: change a live cluster with an upgrade, or reset the node to begin again",
		ErrDifferentConfig, strings.Join(changed, ", "))
}

// anyPinned reports whether one of the certificates has one of the pins.
func anyPinned(certs []*x509.Certificate, pins []pki.Pin) bool {
	return slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return slices.Contains(pins, pki.PinOf(cert)) })
}

// markFinished ends a run of init or join that has brought the kubelet up.
func markFinished(ctx context.Context, n *Node) error {
	if n.Config.IsControlPlane() {
		n.result.AdminKubeconfig = kubeconfig.DefaultDir + "/" + kubeconfig.AdminFile
	}
	if n.result.AlreadyDone = n.finished; n.finished || n.recorded().Settings == nil {
		return nil
	}
	return n.remember(ctx, func(r *record) { r.Finished, r.ConfigNotUploaded = true, n.plan.skips("upload-config/kubeadm") })
}
