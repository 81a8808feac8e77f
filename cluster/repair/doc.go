// Package repair rescues clusters from the accidents that need more than a
// rerun of init or join, whether this library or kubeadm made them.
//
// Each flow returns a [cluster.Plan] for one node, so it has events and a dry
// run, and a run that was cut short is finished by running it again:
//
//	plan := repair.RestoreEtcd(cluster.LocalHost(), repair.RestoreOptions{Snapshot: "/backup/etcd.db"})
//	preview, err := plan.DryRun().Run(ctx)
//	result, err := plan.Run(ctx)
//
// A control plane that lost its disk needs nothing from here: [cluster.Join]
// replaces its etcd member. Package diagnose says which accident a node has had.
package repair
