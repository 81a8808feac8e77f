//go:build lab

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// podsCase is one input, said once in kubeadm's terms and once in ours.
type podsCase struct {
	name          string
	ipv6          bool
	init, cluster string
	patches       map[string]string
	environ       []string
	// prepare is a script that runs first, with the configuration file in $CONFIG.
	prepare string
	options staticpod.Options
	// differs are pairs of kubeadm's text and ours, where docs/static-pods.md lists a difference.
	differs []string
	// reordered allows another order of flags and variables. Otherwise the bytes must be equal.
	reordered bool
}

func podsCases() []podsCase {
	subnets := endpoint.MustParseSubnets
	extra := func(namesAndValues ...string) (options staticpod.ComponentOptions) {
		for pair := range slices.Chunk(namesAndValues, 2) {
			options.Args = append(options.Args, staticpod.Arg{Name: pair[0], Value: pair[1]})
		}
		return options
	}
	return []podsCase{
		{name: "defaults"},
		{
			name: "IPv6", ipv6: true,
			cluster: `networking: {serviceSubnet: "fd00:96::/112", podSubnet: "fd00:244::/56"}`,
			options: staticpod.Options{Network: endpoint.Network{Services: subnets("fd00:96::/112"), Pods: subnets("fd00:244::/56")}},
		},
		{
			name:    "dual stack",
			cluster: `networking: {serviceSubnet: "10.96.0.0/16,fd00:96::/112", podSubnet: "10.244.0.0/16,fd00:244::/56"}`,
			options: staticpod.Options{Network: endpoint.Network{
				Services: subnets("10.96.0.0/16,fd00:96::/112"), Pods: subnets("10.244.0.0/16,fd00:244::/56"),
			}},
		},
		{
			name: "names, folders, images and time-out",
			init: "timeouts: {controlPlaneComponentHealthCheck: 95s}",
			cluster: `
clusterName: blue
certificatesDir: /var/lib/blue/pki
imageRepository: mirror.example.com/k8s
networking: {dnsDomain: blue.internal}
etcd: {local: {dataDir: /var/lib/blue/etcd}}`,
			options: staticpod.Options{
				BindPort: 8443, StartupTimeout: 95 * time.Second, ClusterName: "blue", CertificatesDir: "/var/lib/blue/pki",
				ImageRepository: "mirror.example.com/k8s", Network: endpoint.Network{DNSDomain: "blue.internal"},
				Etcd: staticpod.EtcdOptions{DataDir: "/var/lib/blue/etcd"},
			},
		},
		{
			name: "an etcd 3.5 image", reordered: true,
			differs: []string{"feature-gates=InitialCorruptCheck", "experimental-initial-corrupt-check", "--watch", "--experimental-watch"},
			cluster: "etcd: {local: {imageRepository: mirror.example.com, imageTag: 3.5.21-0}}",
			options: staticpod.Options{Etcd: staticpod.EtcdOptions{ComponentOptions: staticpod.ComponentOptions{Image: "mirror.example.com/etcd:3.5.21-0"}}},
		},
		{
			name: "external etcd",
			cluster: `
etcd:
  external:
    endpoints: ["https://198.18.0.2:2379", "https://[fd00:18::3]:2379"]
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/etcd/client.crt
    keyFile: /etc/etcd/private/client.key`,
			options: staticpod.Options{Etcd: staticpod.EtcdOptions{External: &staticpod.ExternalEtcd{
				Endpoints: []string{"https://198.18.0.2:2379", "https://[fd00:18::3]:2379"},
				CAFile:    "/etc/kubernetes/pki/etcd/ca.crt", CertFile: "/etc/etcd/client.crt", KeyFile: "/etc/etcd/private/client.key",
			}}},
		},
		{
			name: "extra arguments", reordered: true,
			cluster: `
apiServer:
  extraArgs:
  - {name: service-account-issuer, value: "https://a.example.com"}
  - {name: service-account-issuer, value: "https://b.example.com"}
  - {name: authorization-config, value: /etc/kubernetes/authorization.yaml}
  - {name: oidc-username-prefix, value: "a \"b\" c: #d"}
controllerManager:
  extraArgs:
  - {name: bind-address, value: 0.0.0.0}
  - {name: flex-volume-plugin-dir, value: /var/lib/flex}
scheduler:
  extraArgs: [{name: bind-address, value: "::1"}]
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: "https://198.18.0.1:9381,http://127.0.0.1:2381"}
    - {name: snapshot-count, value: "500"}`,
			options: staticpod.Options{
				APIServer: extra("service-account-issuer", "https://a.example.com", "service-account-issuer", "https://b.example.com",
					"authorization-config", "/etc/kubernetes/authorization.yaml", "oidc-username-prefix", `a "b" c: #d`),
				ControllerManager: extra("bind-address", "0.0.0.0", "flex-volume-plugin-dir", "/var/lib/flex"),
				Scheduler:         extra("bind-address", "::1"),
				Etcd: staticpod.EtcdOptions{ComponentOptions: extra(
					"listen-metrics-urls", "https://198.18.0.1:9381,http://127.0.0.1:2381", "snapshot-count", "500")},
			},
		},
		{
			name: "moved ports and data", reordered: true,
			cluster: `
apiServer: {extraArgs: [{name: secure-port, value: "7443"}, {name: bind-address, value: 127.0.0.1}]}
scheduler: {extraArgs: [{name: secure-port, value: "11259"}]}
etcd: {local: {extraArgs: [{name: advertise-client-urls, value: "https://198.18.0.1:12379"}, {name: data-dir, value: /data}]}}`,
			options: staticpod.Options{
				APIServer: extra("secure-port", "7443", "bind-address", "127.0.0.1"),
				Scheduler: extra("secure-port", "11259"),
				Etcd:      staticpod.EtcdOptions{ComponentOptions: extra("advertise-client-urls", "https://198.18.0.1:12379", "data-dir", "/data")},
			},
			differs: []string{
				"6443", "7443", "host: 198.18.0.1", "host: 127.0.0.1", "10259", "11259",
				"urls: https://198.18.0.1:2379", "urls: https://198.18.0.1:12379", "/var/lib/etcd", "/data",
			},
		},
		{
			name: "an etcd 3.6 image", reordered: true,
			cluster: "etcd: {local: {imageTag: 3.6.5-0}}",
			options: staticpod.Options{Etcd: staticpod.EtcdOptions{ComponentOptions: staticpod.ComponentOptions{Image: "registry.k8s.io/etcd:3.6.5-0"}}},
			differs: []string{"experimental-initial-corrupt-check", "feature-gates=InitialCorruptCheck", "experimental-watch", "watch"},
		},
		{
			name: "volumes and environment", reordered: true,
			environ: []string{"https_proxy=http://127.0.0.1:3128", "NO_PROXY=10.0.0.0/8", "ftp_proxy=", "EDITOR=vi"},
			cluster: `
apiServer:
  extraVolumes:
  - {name: audit, hostPath: /var/log/audit, mountPath: /audit, pathType: DirectoryOrCreate}
  - {name: ca-certs, hostPath: /opt/certs, mountPath: /etc/ssl/certs, readOnly: true}
  extraEnvs: [{name: NO_PROXY, value: "*"}, {name: GOGC, value: "50"}]
scheduler:
  extraEnvs: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
etcd: {local: {extraEnvs: [{name: GOMAXPROCS, value: "2"}]}}`,
			options: staticpod.Options{
				APIServer: staticpod.ComponentOptions{
					Volumes: []staticpod.Volume{
						{Name: "audit", HostPath: "/var/log/audit", MountPath: "/audit", Type: corev1.HostPathDirectoryOrCreate},
						{Name: "ca-certs", HostPath: "/opt/certs", MountPath: "/etc/ssl/certs", ReadOnly: true},
					},
					Env: []corev1.EnvVar{{Name: "NO_PROXY", Value: "*"}, {Name: "GOGC", Value: "50"}},
				},
				Scheduler: staticpod.ComponentOptions{Env: []corev1.EnvVar{
					{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}},
				}},
				Etcd: staticpod.EtcdOptions{ComponentOptions: staticpod.ComponentOptions{Env: []corev1.EnvVar{{Name: "GOMAXPROCS", Value: "2"}}}},
			},
		},
		{
			name: "patches",
			patches: map[string]string{
				"README.md":                          "Not a patch.",
				"etcd.yaml":                          "spec: {containers: [{name: etcd, resources: {limits: {memory: 2Gi}}}]}\n---\nmetadata: {labels: {a: one}}",
				"etcd1+merge.json":                   `{"metadata": {"labels": {"a": "two"}}, "spec": {"priority": null}}`,
				"kube-apiserver+json.yaml":           "- {op: add, path: /spec/containers/0/command/-, value: --v=4}\n- {op: remove, path: /spec/containers/0/startupProbe}",
				"kube-scheduler+strategic.yaml":      "spec: {containers: [{name: sidecar, image: example.com/sidecar:1}]}",
				"more/kube-controller-manager0.yaml": "spec: {hostPID: yes, containers: [{name: kube-controller-manager, volumeMounts: [{mountPath: /etc/ssl/certs, $patch: delete}]}]}",
			},
		},
		{
			name:    "a host with /etc/pki",
			prepare: "mkdir -p /etc/pki/ca-trust /etc/pki/tls/certs",
		},
		{
			name:    "external CA",
			prepare: `kubeadm init phase certs all --config "$CONFIG" && kubeadm init phase kubeconfig all --config "$CONFIG" && rm /etc/kubernetes/pki/ca.key`,
			cluster: "encryptionAlgorithm: ECDSA-P256",
			options: staticpod.Options{ExternalCA: true},
		},
	}
}

func TestPodsAndImagesEqualKubeadms(t *testing.T) {
	for _, version := range lab.Versions() {
		t.Run(version, func(t *testing.T) {
			node := lab.New(t, version).Up(1)[0]
			for _, repository := range []string{release.DefaultRepository, "mirror.example.com/k8s"} {
				listed := node.Run("kubeadm", "config", "images", "list", "--kubernetes-version", version, "--image-repository", repository)
				assert.Equal(t, strings.Fields(listed), release.Images{Version: release.MustParse(version), Repository: repository}.All())
			}
			for _, c := range podsCases() {
				t.Run(c.name, func(t *testing.T) { c.run(t, node.For(t), version) })
			}
		})
	}
}

func (c podsCase) run(t *testing.T, node *lab.Node, version string) {
	opts := c.options
	opts.Version, opts.NodeName, opts.Address = release.MustParse(version), node.Name, netip.MustParseAddr(node.IPv4)
	if c.ipv6 {
		opts.Address = netip.MustParseAddr(node.IPv6)
	}
	patches, config := t.TempDir(), filepath.Join(t.TempDir(), "kubeadm.yaml")
	for name, content := range c.patches {
		require.NoError(t, store.Dir(patches).Write(t.Context(), name, []byte(content), store.Public))
	}
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q, bindPort: %d}
patches: {directory: %q}
%s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
%s
`, opts.Address, opts.BindPort, patches, c.init, version, c.cluster), 0o600))

	// With no kubelet running, the manifests are only files.
	script := `set -e
		unset $(env | grep -io '^[a-z_]*_proxy')
		for variable in "$@"; do export "$variable"; done
		rm -f /etc/kubernetes/manifests/*
		` + cmp.Or(c.prepare, ":") + `
		kubeadm init phase control-plane all --config "$CONFIG"
		kubeadm init phase etcd local --config "$CONFIG"`
	node.Run(append([]string{"sh", "-c", script, "sh", "CONFIG=" + config}, c.environ...)...)

	var err error
	opts.ProxyEnv = staticpod.ProxyEnv(c.environ)
	opts.CADirs, err = staticpod.FindCADirs(t.Context(), podsNodeFolders{node: node})
	require.NoError(t, err)
	opts.Patches, err = staticpod.LoadPatches(t.Context(), store.Dir(patches))
	require.NoError(t, err)
	ours, err := staticpod.Build(opts)
	require.NoError(t, err)

	manifests := store.Dir(node.Disk(staticpod.DefaultManifestsDir))
	files, err := manifests.List(t.Context(), ".")
	require.NoError(t, err)
	require.Len(t, files, len(ours))
	for _, pod := range ours {
		component := staticpod.Component(pod.Name)
		written, err := manifests.Read(t.Context(), component.FileName())
		require.NoError(t, err)
		theirs := strings.NewReplacer(append(c.differs, "  creationTimestamp: null\n", "")...).Replace(string(written))
		manifest, err := staticpod.Marshal(pod)
		require.NoError(t, err)
		if c.reordered {
			assert.Equal(t, podsSorted(t, theirs), podsSorted(t, string(manifest)))
		} else {
			assert.Equal(t, theirs, string(manifest))
		}
	}
}

// podsSorted returns a manifest with its flags and variables sorted.
func podsSorted(t *testing.T, manifest string) string {
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest), &pod))
	slices.Sort(pod.Spec.Containers[0].Command)
	slices.SortFunc(pod.Spec.Containers[0].Env, func(a, b corev1.EnvVar) int { return cmp.Compare(a.Name, b.Name) })
	sorted, err := staticpod.Marshal(&pod)
	require.NoError(t, err)
	return string(sorted)
}

// podsNodeFolders is as much of a node's root folder as FindCADirs uses.
type podsNodeFolders struct {
	store.Store
	node *lab.Node
}

func (f podsNodeFolders) List(_ context.Context, dir string) ([]string, error) {
	return strings.Fields(f.node.Run("sh", "-c", `[ ! -d "$1" ] || ls -p "$1"`, "sh", dir)), nil
}
