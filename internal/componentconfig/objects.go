package componentconfig

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/rbac"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/upsert"
)

// HashAnnotation marks a ConfigMap as generated. Where it is absent or does not
// match, kubeadm takes the content for the user's own.
const HashAnnotation = "kubeadm.kubernetes.io/component-config.hash"

// Hash returns the value of [HashAnnotation] for a ConfigMap's data.
func Hash(data map[string]string) string {
	digest := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(data)) {
		digest.Write([]byte(data[key]))
	}
	return fmt.Sprintf("sha256:%x", digest.Sum(nil))
}

// Type returns the type fields of an object.
func Type(group schema.GroupVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: group.String(), Kind: kind}
}

// System returns the metadata of an object in kube-system.
func System(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

// ConfigMap returns a ConfigMap in kube-system, with a hash if it is generated.
func ConfigMap(name string, data map[string]string, generated bool) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{TypeMeta: Type(corev1.SchemeGroupVersion, "ConfigMap"), ObjectMeta: System(name), Data: data}
	if generated {
		configMap.Annotations = map[string]string{HashAnnotation: Hash(data)}
	}
	return configMap
}

// Readers returns the Role and RoleBinding that let groups get a ConfigMap.
func Readers(role, configMap string, groups ...string) []upsert.Object {
	subjects := make([]rbacv1.Subject, len(groups))
	for i, group := range groups {
		subjects[i] = rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}
	}
	return rbac.AllowGet(metav1.NamespaceSystem, role, "configmaps", configMap, subjects...)
}

// Bind returns a binding of a ClusterRole to one subject.
func Bind(name, role string, subject rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		TypeMeta:   Type(rbacv1.SchemeGroupVersion, "ClusterRoleBinding"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
}

// Download returns one value of a ConfigMap in kube-system, and whether the
// ConfigMap is as it was generated.
func Download(ctx context.Context, client kubernetes.Interface, name, key string) (data []byte, generated bool, err error) {
	configMap, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return nil, false, fmt.Errorf("read ConfigMap kube-system/%s: %w", name, err)
	}
	if configMap.Data[key] == "" {
		return nil, false, fmt.Errorf("ConfigMap kube-system/%s has nothing under the key %q: upload the configuration again", name, key)
	}
	return []byte(configMap.Data[key]), configMap.Annotations[HashAnnotation] == Hash(configMap.Data), nil
}
