package cluster

import (
	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/store"
)

// Result is what a run did. It is safe to print and log.
type Result struct {
	// Changes has an entry for each file, object, member and service that the
	// steps looked after. Files have their paths on the node.
	Changes  store.Changes
	Warnings []string
	// AlreadyDone says that the node had finished this flow before.
	AlreadyDone bool
	// DryRun is what would have changed, as a diff. It is nil after a real run.
	DryRun *dryrun.Plan

	// AdminKubeconfig is the path of admin.conf on a control plane.
	AdminKubeconfig string
	// Invitation is how other nodes join, after init. It has no token if the
	// cluster no longer holds the one that init made.
	Invitation discovery.Invitation
	// CertificateKey opens the certificates that init uploaded, if it did.
	CertificateKey certshare.Key

	// takesControlPlanes says that the cluster has an endpoint for several to share.
	takesControlPlanes bool
}

// JoinCommand returns the command that joins a worker, for a program with
// kubeadm's flags. It is empty if there is no invitation.
func (r *Result) JoinCommand(program string) discovery.Command {
	if r.Invitation.Token.IsZero() {
		return discovery.Command{}
	}
	return r.Invitation.JoinCommand(discovery.JoinOptions{Program: program})
}

// ControlPlaneJoinCommand is [Result.JoinCommand] for a further control plane.
// It is also empty if the cluster has no controlPlaneEndpoint. Unless the
// certificates were uploaded, copy them to the new node before running it.
func (r *Result) ControlPlaneJoinCommand(program string) discovery.Command {
	if r.Invitation.Token.IsZero() || !r.takesControlPlanes {
		return discovery.Command{}
	}
	return r.Invitation.JoinCommand(discovery.JoinOptions{Program: program, ControlPlane: true, CertificateKey: r.CertificateKey})
}

// KubectlSetup returns the shell command that points kubectl at the cluster,
// or "" on a worker.
func (r *Result) KubectlSetup() string {
	if r.AdminKubeconfig == "" {
		return ""
	}
	return "export KUBECONFIG=" + r.AdminKubeconfig
}
