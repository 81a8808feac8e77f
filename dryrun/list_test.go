package dryrun_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
)

func pagesShowEachWriteOnce(t *testing.T, c *clustertest.Cluster) {
	ctx, dry := t.Context(), must(dryrun.ReadThrough(c.RESTConfig()))
	const namespace = "kube-node-lease"
	for i := 1; i <= 6; i++ {
		must(c.Client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap(namespace, fmt.Sprint("m", i), "red"), metav1.CreateOptions{}))
	}
	maps := dry.CoreV1().ConfigMaps(namespace)
	pages := func(selector string) (all [][]string) {
		for opts := (metav1.ListOptions{Limit: 2, LabelSelector: selector}); ; {
			page := must(maps.List(ctx, opts))
			var names []string
			for _, item := range page.Items {
				names = append(names, item.Name)
			}
			if all, opts.Continue = append(all, names), page.Continue; opts.Continue == "" {
				return all
			}
		}
	}
	assert.Equal(t, [][]string{{"m1", "m2"}, {"m3", "m4"}, {"m5", "m6"}}, pages("colour"))

	for _, name := range []string{"a", "m2a", "z"} {
		must(maps.Create(ctx, configMap(namespace, name, "red"), metav1.CreateOptions{}))
	}
	must(maps.Update(ctx, configMap(namespace, "m2", "blue"), metav1.UpdateOptions{}))
	require.NoError(t, maps.Delete(ctx, "m4", metav1.DeleteOptions{}))
	assert.Equal(t, [][]string{{"a", "m1", "m2"}, {"m2a", "m3"}, {"m5", "m6", "z"}}, pages("colour"))
	assert.Equal(t, [][]string{{"a", "m1"}, {"m2a", "m3"}, {"m5", "m6", "z"}}, pages("colour=red"))
	assert.Equal(t, [][]string{{"m2"}}, pages("colour=blue"))
}
