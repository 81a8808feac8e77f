// Package upgrade moves a live cluster to another version, or to a changed
// configuration, whether this library or kubeadm made it.
//
// [Preview] says what would happen. [Apply] does it on the first control plane
// and stores the result in the cluster. [Node] then brings each other node into
// line: the control planes one at a time, and then the workers.
//
//	cfg := &kubeadmconfig.Config{Upgrade: &kubeadmconfig.UpgradeConfiguration{}}
//	cfg.Upgrade.Apply.KubernetesVersion = "v1.34.3"
//	plan, err := upgrade.Apply(cfg, cluster.LocalHost())
//	result, err := plan.OnEvent(show).Run(ctx)
//
// Images and a snapshot of etcd come first. The components whose pods change
// are then replaced one by one. One that does not come up gets its last working
// manifest back, and the run ends with a [*ComponentError]. Data is never rolled
// back. A run that is killed is finished by running it again.
//
// A manifest is not written afresh: only what the new version or configuration
// changes is changed in it. Patches, hand edits and the flags that a repair set
// therefore stay. The same holds for the kubelet's files and the add-ons.
//
// Installing the new kubelet is left to the node's package manager.
package upgrade
