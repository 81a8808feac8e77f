// Package clustertest runs a real Kubernetes control plane for tests: etcd, the
// API server, the controller manager and the scheduler, as local processes on
// loopback. It needs no root, no container runtime and no kubelet.
//
//	cluster := clustertest.New(t, clustertest.Options{})
//	_, err := cluster.Client.CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{})
//
// The processes run the commands of the pods that package staticpod renders,
// with the certificates and kubeconfigs of packages pki and kubeconfig, so
// authentication, RBAC, admission and CSR signing are those of a kubeadm cluster.
// No pod ever runs, because there is no kubelet.
//
// [FindPrograms] installs the programs into the user's cache on first use, and
// builds them with Go if it cannot download them. If that fails too, the test
// fails and says what to install.
//
// Nothing outlives the test binary, even one that is killed with SIGKILL.
//
// For a control plane of another shape, such as three etcd members, render the
// pods yourself on [FreePorts] and start each with [Run].
package clustertest
