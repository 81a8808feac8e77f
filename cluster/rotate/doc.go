// Package rotate renews certificates and replaces roots of trust on the nodes
// of a running cluster, whether this library or kubeadm made it.
//
// [Certificates] lists what a node has and when it expires, and [Renew] reissues
// it under the same CAs, with no need for an API server.
//
// [Root] replaces a CA or the service-account key. Run its plan on every node in
// turn until none ends with a [*cluster.WaitingError]:
//
//	plan := rotate.Root(host, rotation.ClusterCA, rotate.RootOptions{CertificateKey: key})
//	result, err := plan.Run(ctx)
//
// Package rotation has its stages, and is all that an operator needs.
package rotate
