package addon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	proxyv1alpha1 "k8s.io/kube-proxy/config/v1alpha1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// The names of kube-proxy's objects.
const (
	// KubeProxyName names the DaemonSet, the ConfigMap, the ServiceAccount, and
	// the Role and RoleBinding that let joiners read the ConfigMap.
	KubeProxyName = "kube-proxy"
	// KubeProxyBinding names the ClusterRoleBinding.
	KubeProxyBinding = "kubeadm:node-proxier"
	// KubeProxyConfigKey is the ConfigMap's key for the KubeProxyConfiguration.
	KubeProxyConfigKey = "config.conf"
	// KubeProxyKubeconfigKey is the ConfigMap's key for the kubeconfig.
	KubeProxyKubeconfigKey = "kubeconfig.conf"
)

const proxyDir = "/var/lib/kube-proxy"

// KubeProxy returns the objects that run kube-proxy on every Linux node.
func KubeProxy(opts Options) ([]upsert.Object, error) {
	if opts.Endpoint.IsZero() {
		return nil, errors.New("kube-proxy needs the API server's address: set Options.Endpoint")
	}
	config, err := KubeProxyConfig(opts)
	if err != nil {
		return nil, err
	}
	daemonSet, err := patched(opts.Patches, staticpod.KubeProxyDaemonSet, proxyDaemonSet(opts))
	if err != nil {
		return nil, fmt.Errorf("kube-proxy: %w", err)
	}
	configMap := componentconfig.ConfigMap(KubeProxyName, map[string]string{
		KubeProxyConfigKey:     strings.TrimSuffix(string(config), "\n"),
		KubeProxyKubeconfigKey: proxyKubeconfig(opts.Endpoint),
	}, len(opts.KubeProxyDocument) == 0)
	configMap.Labels = map[string]string{"app": KubeProxyName}
	return slices.Concat(
		identity(KubeProxyName, KubeProxyBinding, "system:node-proxier"),
		componentconfig.Readers(KubeProxyName, KubeProxyName, token.DefaultGroup),
		[]upsert.Object{configMap, daemonSet},
	), nil
}

// EnsureKubeProxy makes the cluster hold what [KubeProxy] returns. To keep the
// configuration that a cluster has, pass what [DownloadKubeProxyConfig] returns.
// Running pods read a changed configuration only when they restart.
func EnsureKubeProxy(ctx context.Context, client kubernetes.Interface, opts Options) (store.Changes, error) {
	objects, err := KubeProxy(opts)
	if err != nil {
		return nil, err
	}
	// The DaemonSet goes last, because a pod that lacks its ConfigMap backs off.
	last := len(objects) - 1
	changes, err := upsert.Objects(ctx, client, objects[:last]...)
	if err != nil {
		return changes, err
	}
	more, err := upsert.Objects(ctx, client, objects[last])
	return append(changes, more...), err
}

// KubeProxyConfig returns the KubeProxyConfiguration as YAML: the document in
// opts, if there is one, over kubeadm's defaults.
func KubeProxyConfig(opts Options) ([]byte, error) {
	if err := opts.Version.Validate(); err != nil {
		return nil, fmt.Errorf("kube-proxy: %w", err)
	}
	defaults := proxyv1alpha1.KubeProxyConfiguration{BindAddress: "0.0.0.0", ClusterCIDR: opts.Network.Pods.String()}
	defaults.SetGroupVersionKind(proxyKind())
	defaults.ClientConnection.Kubeconfig = proxyDir + "/" + KubeProxyKubeconfigKey
	if cmp.Or(opts.Address, opts.Network.WithDefaults().Services.Primary().Addr()).Unmap().Is6() {
		defaults.BindAddress = "::"
	}
	if opts.Version.KubeProxyModeExplicit() {
		defaults.Mode = "iptables"
	}
	document, err := componentconfig.From(&defaults)
	if err != nil {
		return nil, err
	}
	if len(opts.KubeProxyDocument) > 0 {
		own, err := componentconfig.Parse(opts.KubeProxyDocument, proxyKind(), &proxyv1alpha1.KubeProxyConfiguration{})
		if err != nil {
			return nil, err
		}
		document.Overlay(own)
	}
	return document.YAML()
}

// CheckKubeProxyConfig reports all that is wrong with a KubeProxyConfiguration
// that a person wrote. Unlike [KubeProxyConfig], it takes a key that no known
// release has for a misspelling, unless version is newer than those.
func CheckKubeProxyConfig(data []byte, version release.Version) error {
	document, err := componentconfig.Parse(data, proxyKind(), &proxyv1alpha1.KubeProxyConfiguration{})
	if err != nil {
		return err
	}
	return document.CheckKeys(version, &proxyv1alpha1.KubeProxyConfiguration{})
}

func proxyKind() schema.GroupVersionKind {
	return proxyv1alpha1.SchemeGroupVersion.WithKind("KubeProxyConfiguration")
}

// DownloadKubeProxyConfig returns the cluster's KubeProxyConfiguration. In a
// cluster without kube-proxy the error is NotFound, or Forbidden for a joiner.
func DownloadKubeProxyConfig(ctx context.Context, client kubernetes.Interface) ([]byte, error) {
	data, _, err := componentconfig.Download(ctx, client, KubeProxyName, KubeProxyConfigKey)
	return data, err
}

// proxyKubeconfig is text, not a marshalled kubeconfig, because the ConfigMap's
// hash covers its exact bytes.
func proxyKubeconfig(server endpoint.Endpoint) string {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount"
	return `apiVersion: v1
kind: Config
clusters:
- cluster:
    certificate-authority: ` + account + `/ca.crt
    server: ` + server.URL() + `
  name: default
contexts:
- context:
    cluster: default
    namespace: default
    user: default
  name: default
current-context: default
users:
- name: default
  user:
    tokenFile: ` + account + `/token`
}

func proxyDaemonSet(opts Options) *appsv1.DaemonSet {
	container := corev1.Container{
		Name:            KubeProxyName,
		Image:           cmp.Or(opts.KubeProxyImage, opts.images().KubeProxy()),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"/usr/local/bin/kube-proxy", "--config=" + proxyDir + "/" + KubeProxyConfigKey, "--hostname-override=$(NODE_NAME)"},
		Env: append([]corev1.EnvVar{{
			Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}},
		}}, opts.KubeProxyEnv...),
		SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		VolumeMounts:    []corev1.VolumeMount{{Name: KubeProxyName, MountPath: proxyDir}},
	}
	volumes := []corev1.Volume{configMapVolume(KubeProxyName, KubeProxyName)}
	fromHost := func(name string, source corev1.HostPathVolumeSource, readOnly bool) {
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &source}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: source.Path, ReadOnly: readOnly})
	}
	fromHost("xtables-lock", corev1.HostPathVolumeSource{Path: "/run/xtables.lock", Type: new(corev1.HostPathFileOrCreate)}, false)
	fromHost("lib-modules", corev1.HostPathVolumeSource{Path: "/lib/modules"}, true)

	return &appsv1.DaemonSet{
		TypeMeta:   componentconfig.Type(appsv1.SchemeGroupVersion, "DaemonSet"),
		ObjectMeta: labelled(KubeProxyName, app(KubeProxyName)),
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: app(KubeProxyName)},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: app(KubeProxyName)},
				Spec: corev1.PodSpec{
					Containers:         []corev1.Container{container},
					Volumes:            volumes,
					ServiceAccountName: KubeProxyName,
					HostNetwork:        true,
					PriorityClassName:  "system-node-critical",
					NodeSelector:       linuxOnly(),
					Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				},
			},
		},
	}
}
