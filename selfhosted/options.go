package selfhosted

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// MaxNameLength leaves room for a component's name in a Service's.
const MaxNameLength = validation.DNS1035LabelMaxLength - len("-"+staticpod.ControllerManager)

// The labels of every object. A pod also has them.
const (
	// InstanceLabel holds [Options.Name].
	InstanceLabel = "app.kubernetes.io/instance"
	// ComponentLabel holds the [staticpod.Component].
	ComponentLabel = "app.kubernetes.io/name"
)

// ErrInvalid is matched by every error about options. It is staticpod's.
var ErrInvalid = staticpod.ErrInvalid

func invalid(what, format string, args ...any) error {
	return fmt.Errorf("%w %s: %w", ErrInvalid, what, fmt.Errorf(format, args...))
}

// Options describes a control plane. Name, Namespace, Endpoint and
// Components.Version are required.
type Options struct {
	// Name starts the name of every object, as in "NAME-kube-apiserver".
	Name, Namespace string
	// Owners become every object's owner references.
	Owners []metav1.OwnerReference

	// Endpoint is where nodes and users reach the API server's Service.
	Endpoint endpoint.Endpoint
	// ServiceType defaults to ClusterIP. A NodePort Service asks for the
	// Endpoint's port on every node.
	ServiceType corev1.ServiceType

	// Components are the flags, images, environment and patches, as for static
	// pods. Address and BindPort, which the new cluster's pods dial, default to
	// the Endpoint's. NodeName, KubeconfigDir and CADirs are not used. Volumes
	// are refused, since they are the node's: add yours in Edit.
	Components staticpod.Options
	// Edit changes a pod after the patches: resources, placement, volumes,
	// sidecars. The component is its first container, and must stay so.
	Edit func(staticpod.Component, *corev1.Pod) `json:"-"`
	// Replicas applies to all but etcd. Zero starts with one, and leaves
	// scaling to others.
	Replicas int32

	// StorageClass and StorageSize describe etcd's claim. The defaults are the
	// cluster's default class and 8 GiB. A claim that is larger stays so.
	StorageClass string
	StorageSize  resource.Quantity

	Certificates CertificateOptions

	// Cache fills an object that has only its namespace and name, as a
	// controller's cached Get does. [Ensure] then calls the API server only for
	// what is absent or differs.
	Cache func(context.Context, upsert.Object) error `json:"-"`
}

// CertificateOptions tunes the certificates and kubeconfigs.
type CertificateOptions struct {
	// APIServerNames are further names and addresses for the API server.
	APIServerNames []string
	// KeyType applies to new keys.
	KeyType pki.KeyType
	// Zero means [pki.DefaultCAValidity] and [pki.DefaultValidity]. A leaf is
	// renewed when a third of Validity is left.
	CAValidity, Validity time.Duration
	// Admin is the user of admin.conf. The default is [kubeconfig.Admin]; give
	// [kubeconfig.ClusterAPIAdmin] to keep one that Cluster API made.
	Admin kubeconfig.User
	// Signers hold the keys of the CAs that they name, such as [pki.ClusterCA].
	// Without that one's key, the controller manager signs no certificates.
	Signers map[string]crypto.Signer `json:"-"`
	// Existing makes an absent CA or service-account key an error. Set it once
	// the cluster has run: new ones would lock out all its nodes and pods.
	Existing bool `json:"-"`
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// Format names the CAs that have a signer, and prints no key.
func (o CertificateOptions) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "certificates with the names %q and signers for %q", o.APIServerNames, slices.Sorted(maps.Keys(o.Signers)))
}

// LogValue logs what [CertificateOptions.Format] prints.
func (o CertificateOptions) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(o)) }

func (o Options) withDefaults() (Options, error) {
	pods := &o.Components
	address, _ := o.Endpoint.Host().Addr()
	pods.Address, pods.BindPort = cmp.Or(pods.Address, address), cmp.Or(pods.BindPort, o.Endpoint.Port())
	pods.CertificatesDir = path.Clean(cmp.Or(pods.CertificatesDir, pki.DefaultDir))
	pods.NodeName, pods.KubeconfigDir, pods.CADirs = o.Name, pods.CertificatesDir, nil
	pods.ExternalCA = pods.ExternalCA || o.Certificates.Signers[pki.ClusterCA] != nil
	o.ServiceType = cmp.Or(o.ServiceType, corev1.ServiceTypeClusterIP)
	if o.StorageSize.IsZero() {
		o.StorageSize = resource.MustParse("8Gi")
	}
	if o.Certificates.Admin.Name == "" {
		o.Certificates.Admin = kubeconfig.Admin
	}

	problems := []error{pods.Version.Validate()}
	check := func(ok bool, what, format string, args ...any) {
		if !ok {
			problems = append(problems, invalid(what, format, args...))
		}
	}
	check(len(o.Name) <= MaxNameLength && len(validation.IsDNS1035Label(o.Name)) == 0,
		"Name", "%.80q is not at most %d lower-case letters, digits and hyphens that start with a letter", o.Name, MaxNameLength)
	check(len(validation.IsDNS1123Label(o.Namespace)) == 0, "Namespace", "%.80q is not the name of a namespace", o.Namespace)
	check(!pods.Version.IsZero(), "Components.Version", "give the version, or a newer library would upgrade the cluster")
	check(!o.Endpoint.IsZero(), "Endpoint", "give the host and port at which nodes reach the API server")
	check(o.Endpoint.IsZero() || pods.Address.IsValid(),
		"Components.Address", "the endpoint %s is a name, so give the IP address at which pods reach the API server", o.Endpoint)
	check(o.Replicas >= 0, "Replicas", "%d is negative", o.Replicas)
	check(o.StorageSize.Sign() > 0, "StorageSize", "%s is negative", &o.StorageSize)
	check(len(pods.Etcd.InitialCluster) == 0, "Components.Etcd.InitialCluster", "etcd is one member here; for more, set Etcd.External")
	check(len(pods.Etcd.Volumes)+len(pods.APIServer.Volumes)+len(pods.ControllerManager.Volumes)+len(pods.Scheduler.Volumes) == 0,
		"extra volumes", "they are folders of a node, which a restricted pod may not mount; add a volume with a patch or in Edit")
	return o, errors.Join(problems...)
}

// components lists those that run, in the order in which they come up.
func (o Options) components() []staticpod.Component {
	if o.Components.Etcd.External != nil {
		return staticpod.Components()[1:]
	}
	return staticpod.Components()
}

// ObjectName returns the name of a component's Deployment, and of its Service
// and claim if it has them.
func (o Options) ObjectName(c staticpod.Component) string { return o.Name + "-" + string(c) }

// service returns where the hosting cluster's pods reach a component.
func (o Options) service(c staticpod.Component) endpoint.Endpoint {
	port := o.Endpoint.Port()
	if c == staticpod.Etcd {
		port = endpoint.EtcdClientPort
	}
	host, _ := endpoint.ParseHost(o.ObjectName(c) + "." + o.Namespace + ".svc") // of names that were checked
	return endpoint.New(host, port)
}

func (o Options) labels(c staticpod.Component) map[string]string {
	return map[string]string{InstanceLabel: o.Name, ComponentLabel: string(c)}
}
