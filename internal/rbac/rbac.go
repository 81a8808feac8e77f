// Package rbac builds the one grant that most of a cluster's shared objects need.
package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/upsert"
)

// AllowGet returns a Role and a RoleBinding, both called role, that let the
// subjects read one object of the core API group.
func AllowGet(namespace, role, resource, object string, subjects ...rbacv1.Subject) []upsert.Object {
	version := rbacv1.SchemeGroupVersion.String()
	return []upsert.Object{
		&rbacv1.Role{
			TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "Role"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role},
			Rules: []rbacv1.PolicyRule{{
				Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: []string{object},
			}},
		},
		&rbacv1.RoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "RoleBinding"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role},
			Subjects:   subjects,
		},
	}
}
