// Package restart restarts or replaces the programs of a live node, such that
// the cluster's clients hardly notice. A flow notes what it owes, changes its
// files, and settles:
//
//	err := restart.Owe(ctx, n, staticpod.Etcd, restart.Kubelet)
//	// write the files that they read only at start
//	err = restart.Settle(ctx, n)
//
// [Replace] does the same for new manifests. Neither needs an API server. Run
// them on one control plane at a time: nothing here locks the others.
//
// # The kubelet's delays
//
// The kubelet backs off from a container that has exited before, so a stopped
// container is removed at once.
//
// When a manifest changes, the kubelet finds the old pod in the new one's way,
// and looks again only after 10 to 15 seconds. So the old pod is first retired
// by a stand-in, which is its own manifest with an annotation. The stand-in does
// that waiting, and the new manifest, written once the way is free, starts at
// once. The same keeps the API server away while its etcd restarts. The folder
// thus holds a working manifest at every moment: if the run is killed, or the
// node reboots, the kubelet starts the stand-in, and the next run tidies up.
package restart
