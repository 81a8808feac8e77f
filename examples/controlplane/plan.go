package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/store"
)

// printPlan runs the control plane's steps on files and a cluster in memory.
func printPlan(ctx context.Context, opts clustertest.Options) error {
	// A real run takes a new folder and free ports.
	opts.StandardPorts = true
	layout, err := clustertest.NewLayout("/tmp/kubeboot", opts)
	if err != nil {
		return err
	}
	files, cluster := store.NewOverlay(&store.Memory{}), dryrun.NewCluster()
	plane := &controlPlane{layout: layout, files: files, client: cluster}
	for _, step := range slices.Concat(plane.fileSteps(), plane.clusterSteps()) {
		if _, err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}

	var plan dryrun.Plan
	if err := plan.AddFiles(ctx, files); err != nil {
		return err
	}
	plan.AddObjects(cluster)
	for _, pod := range layout.Pods {
		plan.AddAction("start %s", pod.Name)
	}
	plan.AddAction("join %s to %s: discovery, CSR, Node", nodeName, layout.Endpoint)
	fmt.Println(&plan)
	return nil
}
