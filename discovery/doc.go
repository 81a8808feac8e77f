// Package discovery lets a new machine find a cluster and prove that it is the
// right one, knowing only an address, a token and a pin.
//
// The cluster publishes cluster-info, a ConfigMap that anyone may read. It
// holds the API server's address, the CA, and a signature for each token. On
// the cluster's side, [Publish] writes it, and [Invite] mints a token, signs
// for it and returns an [Invitation], which can spell itself as a join command.
// Neither waits for the controller manager.
//
// On the joiner's side, [Fetch] reads cluster-info over a connection that it
// cannot verify yet, checks the signature with the token and the CA with the
// pins, and reads it again over TLS verified against the pinned certificates
// alone. The token is never sent. The resulting [Cluster] holds a kubeconfig to
// bootstrap with. [FromFile] and [FromURL] start from a kubeconfig instead.
//
// [Objects], [Sign] and [Verify] do the same work with no network, and the
// discoverytest package has a server for unit tests.
package discovery
