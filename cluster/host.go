package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Host is every way in which a flow touches a machine. Start from [LocalHost],
// and replace what differs to reach a node over SSH, to use another init
// system, or to test with no node at all.
type Host struct {
	// Machine has the node's files, its programs and its dialer.
	preflight.Machine
	Services kubelet.ServiceManager
	Disk     Disk
	// WorkDir is where relative paths in the configuration start.
	WorkDir string
	// Address returns the address that other nodes reach this one at. It is
	// asked only if the configuration has no advertise address, or an
	// unspecified one, which is then the hint and gives the family.
	Address func(hint netip.Addr) (netip.Addr, error)
	// Proxy chooses the HTTP proxy for the control-plane endpoint. Nil is none.
	Proxy func(*http.Request) (*url.URL, error)
	// ProxyEnv is passed on to the control plane and kube-proxy. It is empty
	// unless you ask, with staticpod.ProxyEnv(os.Environ()).
	ProxyEnv []corev1.EnvVar

	// These make clients. A result that is an [io.Closer] is closed after the run.
	ConnectAPI     func(ctx context.Context, config *rest.Config) (kubernetes.Interface, error)
	ConnectRuntime func(socket string, dial endpoint.Dialer) (cri.Runtime, error)
	ConnectEtcd    func(ctx context.Context, pki store.Store, opts etcd.Options) (Etcd, error)
}

// Etcd is the part of an [etcd.Client] that flows use.
type Etcd interface {
	Members(ctx context.Context) ([]etcd.Member, error)
	Health(ctx context.Context) (etcd.Health, error)
	AddLearner(ctx context.Context, name, peerURL string) ([]staticpod.Peer, store.Change, error)
	Promote(ctx context.Context, peerURL string) (store.Change, error)
	Remove(ctx context.Context, peerURL string) (store.Change, error)
	HandOver(ctx context.Context, peerURL string) error
	Snapshot(ctx context.Context, w io.Writer) (etcd.Snapshot, error)
}

// LocalHost returns the machine that this program runs on, with systemd, and
// with the proxy that its environment names.
func LocalHost() Host {
	machine := preflight.Local()
	workDir, _ := os.Getwd() // without one, relative paths start at the root
	return Host{
		Machine:  machine,
		Services: kubelet.Systemd{Run: machine.Run},
		Disk:     localDisk{},
		WorkDir:  workDir,
		Address:  routedAddress,
		Proxy:    http.ProxyFromEnvironment,
		ConnectAPI: func(_ context.Context, config *rest.Config) (kubernetes.Interface, error) {
			return connectAPI(config)
		},
		ConnectRuntime: func(socket string, dial endpoint.Dialer) (cri.Runtime, error) {
			return cri.Connect(socket, dial)
		},
		ConnectEtcd: func(ctx context.Context, pki store.Store, opts etcd.Options) (Etcd, error) {
			return etcd.Connect(ctx, pki, opts)
		},
	}
}

// routedAddress returns the address of the interface with the default route.
func routedAddress(hint netip.Addr) (netip.Addr, error) {
	ip, err := utilnet.ResolveBindAddress(hint.AsSlice())
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find this node's address: %w; set localAPIEndpoint.advertiseAddress", err)
	}
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap(), nil
}

func (h Host) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", h.WorkDir, name)
}

// check names the fields that a flow would call, and that are not set.
func (h Host) check() error {
	var unset []string
	for _, part := range []reflect.Value{reflect.ValueOf(h.Machine), reflect.ValueOf(h)} {
		for field, value := range part.Fields() {
			callable := value.Kind() == reflect.Func || value.Kind() == reflect.Interface
			if callable && value.IsNil() && field.Name != "Dial" && field.Name != "Proxy" {
				unset = append(unset, field.Name)
			}
		}
	}
	if len(unset) > 0 {
		return fmt.Errorf("the host lacks %s: start from LocalHost, or set them", strings.Join(unset, ", "))
	}
	return nil
}
