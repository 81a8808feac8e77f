// Package addon installs the two add-ons that kubeadm installs: CoreDNS and
// kube-proxy. They are independent, so leave out the one that you replace.
//
// [CoreDNS] and [KubeProxy] return the typed objects, with no client.
// [EnsureCoreDNS] and [EnsureKubeProxy] make a cluster hold them, and are safe
// to call again, also with a newer version. A Corefile or a replica count that
// somebody changed in the cluster is kept.
package addon

import (
	"encoding/json"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// Options describes both add-ons. The zero value is kubeadm's default, except
// that kube-proxy needs an Endpoint.
type Options struct {
	Version release.Version
	Network endpoint.Network
	// ImageRepository replaces registry.k8s.io.
	ImageRepository string
	// Patches apply if they are for [staticpod.CoreDNSDeployment] or [staticpod.KubeProxyDaemonSet].
	Patches []staticpod.Patch

	// CoreDNSImage is a whole image reference, in place of the release's.
	CoreDNSImage string
	// Replicas is the number of CoreDNS pods. Nil means what the cluster has
	// now, and two in a new one.
	Replicas *int32

	// Endpoint is where kube-proxy reaches the API server.
	Endpoint endpoint.Endpoint
	// Address is the API server's advertise address. kube-proxy binds to its IP
	// family, or, if it is not set, to that of the first service subnet.
	Address netip.Addr
	// KubeProxyImage is a whole image reference, in place of the release's.
	KubeProxyImage string
	// KubeProxyDocument is your own KubeProxyConfiguration, as YAML or JSON.
	// The defaults go under it, and fields unknown to this package are kept.
	KubeProxyDocument []byte
	// KubeProxyEnv is added to kube-proxy's environment.
	KubeProxyEnv []corev1.EnvVar
}

func (o Options) images() release.Images {
	return release.Images{Version: o.Version, Repository: o.ImageRepository}
}

// patched returns a copy of object with the patches for target applied.
func patched[T any, P interface {
	*T
	upsert.Object
}](patches []staticpod.Patch, target staticpod.Target, object P) (P, error) {
	document, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	if document, err = staticpod.ApplyPatches(patches, target, document, object); err != nil {
		return nil, err
	}
	result := P(new(T))
	if err := yamldoc.Decode(document, result); err != nil {
		return nil, fmt.Errorf("%s after its patches: %w", target, err)
	}
	if result.GetName() != object.GetName() || result.GetNamespace() != object.GetNamespace() {
		return nil, fmt.Errorf("a patch cannot rename %s to %s/%s", object.GetName(), result.GetNamespace(), result.GetName())
	}
	return result, nil
}

const appLabel = "k8s-app"

func app(name string) map[string]string { return map[string]string{appLabel: name} }

func labelled(name string, labels map[string]string) metav1.ObjectMeta {
	meta := componentconfig.System(name)
	meta.Labels = labels
	return meta
}

func linuxOnly() map[string]string { return map[string]string{corev1.LabelOSStable: "linux"} }

// identity returns a ServiceAccount and its binding to a ClusterRole.
func identity(account, binding, role string) []upsert.Object {
	return []upsert.Object{
		&corev1.ServiceAccount{
			TypeMeta:   componentconfig.Type(corev1.SchemeGroupVersion, "ServiceAccount"),
			ObjectMeta: componentconfig.System(account),
		},
		componentconfig.Bind(binding, role, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: account}),
	}
}

func configMapVolume(name, configMap string, items ...corev1.KeyToPath) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: configMap}, Items: items,
	}}}
}
