package clustertest

import (
	"io"
	"net/netip"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Options describes a control plane. The zero value is all four components of
// [DefaultVersion], on free ports of 127.0.0.1.
type Options struct {
	// Version is the Kubernetes release. With ProgramsDir, set it to the
	// release that is there, because the flags follow it.
	Version release.Version
	// Address is a loopback address: 127.0.0.1 by default, or ::1.
	Address netip.Addr
	// Components are those to run, to save time. What they need is added: the
	// API server needs etcd, and the other two need both.
	Components []staticpod.Component
	// Args are extra flags, which replace those of the same name.
	Args map[staticpod.Component][]staticpod.Arg
	// Network is the cluster's addressing. On ::1, Services default to fd00:96::/112.
	Network endpoint.Network
	// APIServerNames are further names for the API server's certificate, which
	// is good for the address and for localhost.
	APIServerNames []string
	// KeyType defaults to [pki.ECDSAP256], the quickest to generate.
	KeyType pki.KeyType
	// StandardPorts takes kubeadm's ports, such as 6443, instead of free ones.
	StandardPorts bool

	// ProgramsDir is a folder that holds the programs. By default they are
	// installed: see [FindPrograms].
	ProgramsDir string
	// OnProgress is told what is being installed. [New] defaults it to the test's log.
	OnProgress func(message string)
	// Log receives the output of all components. Writes do not overlap.
	Log io.Writer
}
