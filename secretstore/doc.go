// Package secretstore is a [store.Store] on Kubernetes Secrets, for operators:
// a cluster's PKI and kubeconfigs never touch a disk.
//
//	s, err := secretstore.New(client, namespace, secretstore.ClusterAPI("blue"), secretstore.Options{Owners: owners})
//	changes, err := pki.Ensure(ctx, s, set)
//
// A [Layout] says which Secret and key hold each file. [ClusterAPI] and
// [OneSecret] come ready, and [Layout.Place] tells a pod what to mount.
//
// Make a [Store] for each reconcile. It reads each Secret once, from
// [Options.Cache] if there is one, so a reconcile with nothing to do need not
// call the API server at all. A cache may lag by any amount: that a file is
// absent is taken from the API server alone, and before the first write, all
// that was read from the cache is compared with the API server's copy. Each
// write is conditional on its Secret's version. If a file that was read turns
// out to have changed, the error is [ErrConflict], and the next reconcile
// starts afresh.
//
// Replicas that race to make one PKI all succeed, and end with one CA.
//
// Secrets that exist already are used as they are. Their type, labels, owners
// and other keys stay, and they get no new owner: deleting yours removes only
// the Secrets that were made for it.
//
// The client needs get, create and update on Secrets.
package secretstore
