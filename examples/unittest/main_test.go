package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// A dry run needs no disk, no network and no programs. It shows what changes.
func TestWhatInstallChanges(t *testing.T) {
	ctx, node := t.Context(), new(store.Memory)
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	_, err = ca.Save(ctx, store.Sub(node, "pki"), pki.ClusterCA)
	require.NoError(t, err)

	files, cluster := store.NewOverlay(node), dryrun.NewCluster()
	_, err = install(ctx, files, cluster, endpoint.MustParse("api.example.com:6443"))
	require.NoError(t, err)

	var plan dryrun.Plan
	require.NoError(t, plan.AddFiles(ctx, files))
	plan.AddObjects(cluster)
	assert.Equal(t, "ci.conf created\nNamespace ci created\nRole ci/ci created\nRoleBinding ci/ci created", plan.Changes().String())
}

// A real API server shows that the result works, and that its defaults cause no second write.
func TestCIHasItsNamespaceAndNoMore(t *testing.T) {
	ctx, cluster := t.Context(), clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	files := store.Dir(cluster.Dir)
	_, err := install(ctx, files, cluster.Client, cluster.Endpoint)
	require.NoError(t, err)

	ci, _, err := connect(ctx, files, "ci.conf")
	require.NoError(t, err)
	require.Eventually(t, func() bool { // RBAC takes a moment to learn of a binding
		_, err := ci.BatchV1().Jobs("ci").List(ctx, metav1.ListOptions{})
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	_, err = ci.BatchV1().Jobs("default").List(ctx, metav1.ListOptions{})
	assert.True(t, apierrors.IsForbidden(err))

	again, err := install(ctx, files, cluster.Client, cluster.Endpoint)
	require.NoError(t, err)
	assert.Empty(t, again.Changed())
}
