// Package pki makes, reads and checks the keys and certificates of a cluster.
//
// It works at two levels. The lower one is values, with nothing written: a
// [CA] is a certificate and a [crypto.Signer], [CA.Issue] answers a [Request]
// with a [Pair], and a [Pin] identifies a CA to a joining node.
//
// The upper one is files. A [Set] describes what a folder should hold,
// [ClusterSet] returns the set that kubeadm makes, and [Ensure] makes a store
// match it:
//
//	set, err := pki.ClusterSet(pki.ClusterOptions{NodeName: "node-1", Address: addr})
//	changes, err := pki.Ensure(ctx, store.Dir("/etc/kubernetes/pki"), set)
//
// Ensure keeps what is valid, reissues what has drifted or expired, and never
// replaces a CA or a key. A CA whose key is absent is external: its leaves are
// only checked, and [EnsureCSRs] asks for those that are lacking. A CA whose
// key cannot leave its hardware signs through [Set.WithSigner], and is
// read back with [Set.LoadCA].
//
// [Renew] needs no Set: it reissues a certificate from the old one, whoever
// made that.
//
// Nothing here touches the network, and no type prints a private key.
package pki
