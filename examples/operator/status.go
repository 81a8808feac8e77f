package main

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/secretstore"
)

// The conditions, in the order in which they come true.
const (
	certificatesReady = "CertificatesReady"
	controlPlaneReady = "ControlPlaneReady"
	ready             = "Ready"
)

// report records how a step went, and returns its error. Whatever holds a step
// up also shows in Ready. The library's errors hold no secrets.
func (t *Tenant) report(condition, pending string, err error) error {
	c := metav1.Condition{Type: condition, Status: metav1.ConditionFalse, ObservedGeneration: t.Generation}
	switch {
	case isStale(err):
		return err
	case err != nil:
		c.Reason, c.Message = "Failed", err.Error()
	case pending != "":
		c.Reason, c.Message = "RollingOut", pending
	default:
		c.Reason, c.Status = "Done", metav1.ConditionTrue
	}
	meta.SetStatusCondition(&t.Status.Conditions, c)
	if c.Type = ready; c.Status == metav1.ConditionFalse {
		meta.SetStatusCondition(&t.Status.Conditions, c)
	}
	return err
}

// isStale reports whether a write failed only because the cache was behind.
func isStale(err error) bool {
	return errors.Is(err, secretstore.ErrConflict) || apierrors.IsConflict(err)
}
