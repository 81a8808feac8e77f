// Package dryrun shows what code would change, without changing it.
//
// A dry run swaps the edges and runs the same code. Files go to a
// [store.Overlay]. API calls go to a [Cluster], which is a kubernetes.Interface
// that keeps every write to itself: [NewCluster] starts from the objects that
// you give it, and [ReadThrough] from those of a real server. Either way, reads
// see earlier writes and deletions.
//
// Afterwards a [Plan] lists the net changes, and prints them as a diff with
// the secrets hidden.
//
// A Cluster stores objects and does no more. It has no validation, defaults,
// admission, RBAC, finalizers or controllers, so nothing becomes Ready, no CSR
// is signed and no deletion cascades. What it cannot answer truthfully, such as
// a watch, an exec or an access review, it refuses.
package dryrun
