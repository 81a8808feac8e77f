package kubeconfig

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/release"
)

// DefaultDir is where a node keeps its kubeconfigs.
const DefaultDir = "/etc/kubernetes"

// The files in [DefaultDir].
const (
	AdminFile             = "admin.conf"
	SuperAdminFile        = "super-admin.conf"
	ControllerManagerFile = "controller-manager.conf"
	SchedulerFile         = "scheduler.conf"
	KubeletFile           = "kubelet.conf"
	BootstrapKubeletFile  = "bootstrap-kubelet.conf"
)

// File describes a kubeconfig with a client certificate, for [Ensure].
type File struct {
	// Name is the file's name in its store.
	Name   string
	Server endpoint.Endpoint
	User   User
}

// ClusterOptions describes a control-plane node, for [ClusterFiles].
type ClusterOptions struct {
	// Version is the Kubernetes version. Zero means the newest known.
	Version release.Version
	// NodeName is needed by [KubeletFile] alone.
	NodeName string
	// Address and BindPort are this node's API server. A zero port means 6443.
	Address  netip.Addr
	BindPort uint16
	// Endpoint is shared by all control planes. Zero means this node's API server.
	Endpoint endpoint.Endpoint
	// KubeletLocalMode is kubeadm's ControlPlaneKubeletLocalMode gate, which
	// points the kubelet at this node's API server. Nil follows the version.
	KubeletLocalMode *bool
	// Joining leaves out the super admin, who stays on the first node, and
	// the kubelet, which gets its certificate through a CSR.
	Joining bool
}

// ClusterFiles describes the kubeconfigs that kubeadm keeps on a control-plane
// node: all five, or only those named.
func ClusterFiles(opts ClusterOptions, only ...string) ([]File, error) {
	if !opts.Address.IsValid() || opts.Address.IsUnspecified() {
		return nil, fmt.Errorf("%w: a control plane's kubeconfigs need its advertise address", ErrInvalid)
	}
	local := endpoint.FromAddr(opts.Address, cmp.Or(opts.BindPort, endpoint.APIServerPort))
	shared := cmp.Or(opts.Endpoint, local)
	kubelet := shared
	if *cmp.Or(opts.KubeletLocalMode, new(opts.Version.KubeletLocalMode())) {
		kubelet = local
	}
	files := []File{
		{AdminFile, shared, Admin},
		{SuperAdminFile, shared, SuperAdmin},
		{KubeletFile, kubelet, Kubelet(opts.NodeName)},
		{ControllerManagerFile, local, ControllerManager},
		{SchedulerFile, local, Scheduler},
	}
	if opts.Joining {
		files = slices.Delete(files, 1, 3)
	}
	for _, name := range only {
		if !slices.ContainsFunc(files, func(f File) bool { return f.Name == name }) {
			return nil, fmt.Errorf("%w: %q is not one of this node's kubeconfigs", ErrInvalid, name)
		}
	}
	files = slices.DeleteFunc(files, func(f File) bool { return len(only) > 0 && !slices.Contains(only, f.Name) })
	for i := range files {
		files[i].User.Groups = slices.Clone(files[i].User.Groups)
	}
	return files, nil
}
