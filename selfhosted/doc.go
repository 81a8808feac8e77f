// Package selfhosted runs a control plane as workloads of another cluster: the
// components of package staticpod as Deployments, with their certificates
// mounted from Secrets. Nothing touches a disk.
//
//	opts := selfhosted.Options{Name: "blue", Namespace: "tenants", Endpoint: at}
//	opts.Components.Version = version
//	changes, err := selfhosted.EnsureCredentials(ctx, secrets, opts) // call again at changes.Due()
//	progress, err := selfhosted.Ensure(ctx, client, secrets, opts)   // call again while progress.Pending
//
// With [Options.Cache] and a [Memo], a reconcile with nothing to do is short and
// makes no request. [Objects] gives what Ensure would apply. For a workload of
// your own, [Define] gives a component as a container, as an argument list and
// as the files that it reads.
// Package cluster/tenant then opens the running control plane to nodes.
//
// A pod mounts only the files that its flags name, and is replaced exactly when
// one of them or its own definition changes. The pods meet the restricted Pod
// Security level. They find each other by their Services' names, so the hosting
// cluster needs DNS.
//
// etcd is one member on a PersistentVolumeClaim, which outlives every roll. For
// more than that, set Components.Etcd.External. Its endpoints may be plain HTTP
// or a Unix socket, as kine's are: see [SocketVolume].
package selfhosted
