// Package kubeboot is the root of a library for bootstrapping Kubernetes, with
// results that are interchangeable with kubeadm's. It holds no code: import the
// packages that you need, each of which works alone.
//
// The primitives:
//
//   - [github.com/kubeboot/kubeboot/pki]: keys, CAs, certificates and pins
//   - [github.com/kubeboot/kubeboot/kubeconfig]: kubeconfigs
//   - [github.com/kubeboot/kubeboot/token]: bootstrap tokens
//   - [github.com/kubeboot/kubeboot/discovery]: cluster-info, pinned to the CA
//   - [github.com/kubeboot/kubeboot/staticpod]: the control plane's pods
//   - [github.com/kubeboot/kubeboot/etcd]: membership and health
//   - [github.com/kubeboot/kubeboot/wait]: readiness
//
// [github.com/kubeboot/kubeboot/cluster] puts them in order as init, join and
// reset. For a cluster that runs, whoever made it:
//
//   - [github.com/kubeboot/kubeboot/cluster/upgrade]: a new version or configuration
//   - [github.com/kubeboot/kubeboot/cluster/rotate]: renewed certificates and new CAs
//   - [github.com/kubeboot/kubeboot/cluster/repair]: rescues after an accident
//
// An operator keeps a PKI in Secrets with
// [github.com/kubeboot/kubeboot/secretstore], and runs a control plane as
// Deployments with [github.com/kubeboot/kubeboot/selfhosted].
// [github.com/kubeboot/kubeboot/clustertest] runs a real one for your tests.
//
// All of them keep to the same rules:
//
//   - Build, then ensure. A pure function makes bytes or typed objects. An
//     Ensure makes a store or a cluster match, says what it did and why, and is
//     safe to call twice.
//   - Files, clients, dialers, clocks and signers are arguments. A dry run swaps
//     them and runs the same code.
//   - The zero value of an options struct is kubeadm's default.
//   - Nothing prints, exits or reads the environment unasked.
//   - Tokens and keys do not show in fmt, slog or errors. Reveal gives them out.
package kubeboot
