package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

var tenantKind = schema.GroupVersionKind{Group: "example.kubeboot.io", Version: "v1alpha1", Kind: "Tenant"}

// Tenant is a control plane that runs as pods. deploy/crd.yaml describes its fields.
type Tenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              TenantSpec   `json:"spec"`
	Status            TenantStatus `json:"status"`
}

// TenantSpec is what is asked for.
type TenantSpec struct {
	Version      string `json:"version"`
	Endpoint     string `json:"endpoint"`
	Replicas     int32  `json:"replicas,omitempty"`
	StorageClass string `json:"storageClass,omitempty"`
	Kubeadm      string `json:"kubeadm,omitempty"`
}

// TenantStatus names the Secrets, and holds nothing that is secret.
type TenantStatus struct {
	KubeconfigSecret string             `json:"kubeconfigSecret,omitempty"`
	JoinSecret       string             `json:"joinSecret,omitempty"`
	Conditions       []metav1.Condition `json:"conditions,omitempty"`
}

// TenantList is a list of tenants.
type TenantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Tenant `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (t *Tenant) DeepCopyObject() runtime.Object {
	copied := *t
	t.DeepCopyInto(&copied.ObjectMeta)
	copied.Status.Conditions = slices.Clone(t.Status.Conditions)
	return &copied
}

// DeepCopyObject implements [runtime.Object].
func (l *TenantList) DeepCopyObject() runtime.Object {
	copied := &TenantList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopyObject().(*Tenant))
	}
	return copied
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(tenantKind.GroupVersion(), &Tenant{}, &TenantList{})
	metav1.AddToGroupVersion(scheme, tenantKind.GroupVersion())
	return scheme, clientgoscheme.AddToScheme(scheme)
}
