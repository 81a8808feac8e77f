package selfhosted_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	etcd      = staticpod.Etcd
	apiServer = staticpod.APIServer
	manager   = staticpod.ControllerManager
	scheduler = staticpod.Scheduler
)

func options() selfhosted.Options {
	return selfhosted.Options{
		Name: "blue", Namespace: "tenants", Endpoint: endpoint.MustParse("192.0.2.1:30443"),
		Components:   staticpod.Options{Version: release.MustParse("1.34.3")},
		Certificates: selfhosted.CertificateOptions{KeyType: pki.ECDSAP256},
	}
}

// filled returns a store with the credentials. A nil client is a fake one.
func filled(t testing.TB, client kubernetes.Interface, opts selfhosted.Options) *secretstore.Store {
	t.Helper()
	if client == nil {
		client = fake.NewClientset()
	}
	secrets, err := secretstore.New(client, opts.Namespace, secretstore.ClusterAPI(opts.Name), secretstore.Options{})
	require.NoError(t, err)
	_, err = selfhosted.EnsureCredentials(t.Context(), secrets, opts)
	require.NoError(t, err)
	return secrets
}

func deployments(t testing.TB, secrets *secretstore.Store, opts selfhosted.Options) map[staticpod.Component]*appsv1.Deployment {
	t.Helper()
	objects, err := selfhosted.Objects(t.Context(), secrets, opts)
	require.NoError(t, err)
	found := map[staticpod.Component]*appsv1.Deployment{}
	for _, object := range objects {
		if d, ok := object.(*appsv1.Deployment); ok {
			found[staticpod.Component(d.Labels[selfhosted.ComponentLabel])] = d
		}
	}
	return found
}

// mounted lists the files that a Deployment takes from Secrets.
func mounted(d *appsv1.Deployment) (files []string) {
	for _, source := range d.Spec.Template.Spec.Volumes[0].Projected.Sources {
		for _, item := range source.Secret.Items {
			files = append(files, item.Path)
		}
	}
	return files
}
