// Package rotation decides how a running cluster replaces a root of trust: its
// CA, etcd's CA, the front proxy's CA or the service-account key. Package
// cluster/rotate does that on nodes; use this one to drive it yourself, as an
// operator would.
//
// A rotation is a [State] that passes through four stages: [Trust], [Sign],
// [Reissue] and [Drop]. Nodes that are one stage apart accept all that each
// other present, and a stage starts only when every node has finished the one
// before. The methods of State are pure:
//
//   - [State.Bundle], [State.Signer] and [State.Replaces] say what a node holds.
//   - [State.Waiting], [State.AwaitsPod] and [State.Revokes] say what is in the way.
//   - [State.Acknowledge], [State.Advance] and [State.Abandon] move it on.
//
// The functions keep it in the cluster. [Start] records it, with the private
// keys sealed under a certificate key. Each node makes its files match, and
// says so with [Acknowledge]. [Proceed] is one pass of the cluster's part.
//
// Only administrators write the state and the control planes' acknowledgements,
// and no node or token can read the keys. A worker acknowledges on its own Node,
// which counts for that worker alone.
package rotation
