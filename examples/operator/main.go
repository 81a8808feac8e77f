// Command operator turns each Tenant of one namespace into a control plane that
// runs as pods. reconciler.go is the part to read, and README.md says how to run it.
package main

import (
	"flag"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubeboot/kubeboot/selfhosted"
)

func main() {
	namespace := flag.String("namespace", "tenants", "the namespace whose Tenants to run")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))

	manager, _, err := setUp(ctrl.GetConfigOrDie(), *namespace, time.Now)
	if err == nil {
		err = manager.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		ctrl.Log.Error(err, "the operator has stopped")
		os.Exit(1)
	}
}

// setUp returns a manager that runs the reconciler while it is the leader.
func setUp(config *rest.Config, namespace string, now func() time.Time) (ctrl.Manager, *reconciler, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, nil, err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}, DefaultTransform: cache.TransformStripManagedFields()},
		Metrics: metrics.Options{BindAddress: "0"},

		LeaderElection: true, LeaderElectionID: "tenant-operator", LeaderElectionNamespace: namespace, LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return nil, nil, err
	}
	r := &reconciler{Client: manager.GetClient(), memo: selfhosted.NewMemo(5000), now: now}
	if r.clientset, err = kubernetes.NewForConfigAndClient(config, manager.GetHTTPClient()); err != nil {
		return nil, nil, err
	}
	return manager, r, ctrl.NewControllerManagedBy(manager).
		For(&Tenant{}).
		Owns(&corev1.Secret{}).Owns(&corev1.Service{}).Owns(&corev1.PersistentVolumeClaim{}).Owns(&appsv1.Deployment{}).
		// Several at once, so that one tenant that does not answer holds up no other.
		WithOptions(controller.Options{MaxConcurrentReconciles: 8, SkipNameValidation: new(true)}).
		Complete(r)
}
