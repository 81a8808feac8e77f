package kubeadmconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// Where a cluster keeps its configuration.
const (
	Namespace     = metav1.NamespaceSystem
	ConfigMapName = "kubeadm-config"
	ConfigMapKey  = ClusterKind
	// RoleName names the Role and RoleBinding that let nodes and joiners read it.
	RoleName = "kubeadm:nodes-kubeadm-config"
)

// ErrNotUploaded reports a cluster that holds no configuration.
var ErrNotUploaded = errors.New("the cluster holds no configuration: upload one, or wait for init to finish")

const described = "ConfigMap " + Namespace + "/" + ConfigMapName

// Objects returns the kubeadm-config ConfigMap, then its Role and RoleBinding.
// The ConfigMap holds cluster with its defaults filled in. Its version must be
// set, and no label: nodes that join later must all read the same one.
func Objects(cluster *ClusterConfiguration) ([]upsert.Object, error) {
	cluster, err := storable(cluster)
	if err != nil {
		return nil, err
	}
	configMap, err := configMapOf(cluster)
	if err != nil {
		return nil, err
	}
	return append([]upsert.Object{configMap}, readers()...), nil
}

// Upload makes the cluster hold [Objects], whether or not it has them yet.
// Stored fields that this version does not know are kept. A stored
// configuration that means the same as the given one is left as it is.
func Upload(ctx context.Context, client kubernetes.Interface, cluster *ClusterConfiguration) (store.Changes, error) {
	cluster, err := storable(cluster)
	if err != nil {
		return nil, err
	}
	initial, err := configMapOf(cluster)
	if err != nil {
		return nil, err
	}
	_, change, err := upsert.Mutate(ctx, client.CoreV1().ConfigMaps(Namespace), initial, func(live *corev1.ConfigMap) error {
		return replaceStored(live, cluster)
	})
	if err != nil {
		return nil, err
	}
	changes, err := upsert.Objects(ctx, client, readers()...)
	return append(store.Changes{change}, changes...), err
}

// Download returns the configuration that a cluster holds, with no defaults
// added and no validation. If there is none, the error matches [ErrNotUploaded].
//
// A newer kubeadm may have stored fields that this version does not know. They
// are no error: Marshal and [Upload] write them back, and
// [ClusterConfiguration.UnknownFields] names them.
func Download(ctx context.Context, client kubernetes.Interface) (*ClusterConfiguration, error) {
	configMap, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(Namespace).Get(ctx, ConfigMapName, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		err = ErrNotUploaded
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", described, err)
	}
	return FromConfigMap(configMap)
}

// FromConfigMap is [Download] for a ConfigMap that you hold already.
func FromConfigMap(configMap *corev1.ConfigMap) (*ClusterConfiguration, error) {
	text := configMap.Data[ConfigMapKey]
	if text == "" {
		return nil, fmt.Errorf("read %s: no key %s: %w", described, ConfigMapKey, ErrNotUploaded)
	}
	var r report
	cluster := read(&r, []byte(text), true).Cluster
	if cluster == nil && r.err() == nil {
		r.add(ClusterKind, "missing: the key holds a document of another kind")
	}
	if err := r.err(); err != nil {
		return nil, fmt.Errorf("read %s: %w", described, err)
	}
	return cluster, nil
}

// UnknownFields names the stored fields that this version does not know, and so
// cannot act on.
func (c *ClusterConfiguration) UnknownFields() []string { return c.unknown.paths(ClusterKind) }

// storable returns a checked copy with its defaults.
func storable(cluster *ClusterConfiguration) (*ClusterConfiguration, error) {
	if cluster == nil || cluster.KubernetesVersion == "" {
		return nil, problem(ClusterKind+".kubernetesVersion", "missing: give the version that the cluster runs")
	}
	cfg := &Config{Cluster: cluster}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if _, err := cfg.Version(); err != nil {
		return nil, err
	}
	return cfg.cluster(), nil
}

func configMapOf(cluster *ClusterConfiguration) (*corev1.ConfigMap, error) {
	text, err := cluster.Marshal()
	return componentconfig.ConfigMap(ConfigMapName, map[string]string{ConfigMapKey: string(text)}, false), err
}

// replaceStored writes cluster into live, keeping the unknown fields of both.
func replaceStored(live *corev1.ConfigMap, cluster *ClusterConfiguration) error {
	// A stored text with bad values is what an upload is there to mend.
	var r report
	stored := read(&r, []byte(live.Data[ConfigMapKey]), true).Cluster
	document := slot{ClusterKind, APIVersion, reflect.ValueOf(cluster)}.encode()
	var before []byte
	if stored != nil {
		stored.unknown.restore(document)
		if r.err() == nil && stored.KubernetesVersion != "" && strings.Contains(live.Data[ConfigMapKey], APIVersion) {
			stored.setDefaults(release.Version{})
			before, _ = stored.Marshal() // a failure only makes it differ
		}
	}
	after, err := yaml.Marshal(document)
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	if live.Data == nil {
		live.Data = map[string]string{}
	}
	live.Data[ConfigMapKey] = string(after)
	return nil
}

func readers() []upsert.Object {
	return componentconfig.Readers(RoleName, ConfigMapName, token.DefaultGroup, token.NodesGroup)
}
