// Package staticpod renders the control plane: etcd, the API server, the
// controller manager and the scheduler, as the static pods that kubeadm writes.
//
// [Build] turns [Options] into pods and [Ensure] writes them to the folder that
// the kubelet watches:
//
//	pods, err := staticpod.Build(staticpod.Options{Version: version, NodeName: "cp-1", Address: address})
//	changes, err := staticpod.Ensure(ctx, store.Dir(staticpod.DefaultManifestsDir), pods...)
//
// Build looks at nothing but its options, so it can run anywhere for any node.
// What kubeadm takes from the host is input here: see [FindCADirs] and [ProxyEnv].
//
// A pod is changed by extra arguments, volumes and environment
// ([ComponentOptions]), which its probes and annotations follow, and then by
// patches ([Patch]), which can change anything. To run a component in some
// other way than as a static pod, take its [Container] or its command line from
// [Flags]. Package selfhosted makes Deployments of them.
package staticpod
