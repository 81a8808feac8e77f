package staticpod

import (
	"fmt"
	"strconv"

	"github.com/kubeboot/kubeboot/endpoint"
)

// Flags returns a component's command line: its defaults sorted by name, then
// the extra arguments in their order. Patches play no part.
func Flags(opts Options, c Component) (Args, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	args, err := opts.flags(c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c, err)
	}
	return args, nil
}

func (o Options) flags(c Component) (Args, error) {
	var (
		defaults map[string]string
		err      error
	)
	switch c {
	case Etcd:
		defaults, err = o.etcdFlags()
	case APIServer:
		defaults, err = o.apiServerFlags()
	case ControllerManager:
		defaults = o.controllerManagerFlags()
	case Scheduler:
		defaults = o.clientFlags(Scheduler)
	default:
		err = invalid("component", "it must be one of %v", Components())
	}
	if err != nil {
		return nil, err
	}
	args := sortedArgs(defaults).With(o.of(c).Args...)
	return args, args.Validate()
}

func (o Options) apiServerFlags() (map[string]string, error) {
	if err := o.checkAddress(); err != nil {
		return nil, err
	}
	domain, err := endpoint.ParseHost(o.Network.DNSDomain)
	if err != nil {
		return nil, invalid("Network.DNSDomain", "%w", err)
	}
	flags := map[string]string{
		"advertise-address":        o.Address.String(),
		"secure-port":              strconv.Itoa(int(o.BindPort)),
		"tls-cert-file":            o.pki("apiserver.crt"),
		"tls-private-key-file":     o.pki("apiserver.key"),
		"service-cluster-ip-range": o.Network.Services.String(),

		"client-ca-file":              o.pki("ca.crt"),
		"enable-bootstrap-token-auth": "true",
		"enable-admission-plugins":    "NodeRestriction",
		"allow-privileged":            "true",

		"service-account-issuer":           "https://kubernetes.default.svc." + domain.String(),
		"service-account-key-file":         o.pki("sa.pub"),
		"service-account-signing-key-file": o.pki("sa.key"),

		"kubelet-client-certificate":      o.pki("apiserver-kubelet-client.crt"),
		"kubelet-client-key":              o.pki("apiserver-kubelet-client.key"),
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"proxy-client-cert-file":             o.pki("front-proxy-client.crt"),
		"proxy-client-key-file":              o.pki("front-proxy-client.key"),
		"requestheader-allowed-names":        "front-proxy-client",
		"requestheader-client-ca-file":       o.pki("front-proxy-ca.crt"),
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-username-headers":     "X-Remote-User",
	}
	// The API server refuses to start with both.
	if _, fromFile := Args(o.APIServer.Args).Get("authorization-config"); !fromFile {
		flags["authorization-mode"] = "Node,RBAC"
	}
	return flags, o.addStorageFlags(flags)
}

// clientFlags are what the controller manager and the scheduler have in common.
func (o Options) clientFlags(c Component) map[string]string {
	return map[string]string{
		"bind-address":              "127.0.0.1",
		"leader-elect":              "true",
		"kubeconfig":                o.kubeconfig(c),
		"authentication-kubeconfig": o.kubeconfig(c),
		"authorization-kubeconfig":  o.kubeconfig(c),
	}
}

func (o Options) controllerManagerFlags() map[string]string {
	flags := o.clientFlags(ControllerManager)
	flags["cluster-name"] = o.ClusterName
	flags["controllers"] = "*,bootstrapsigner,tokencleaner"
	flags["client-ca-file"] = o.pki("ca.crt")
	flags["requestheader-client-ca-file"] = o.pki("front-proxy-ca.crt")
	flags["root-ca-file"] = o.pki("ca.crt")
	flags["service-account-private-key-file"] = o.pki("sa.key")
	flags["use-service-account-credentials"] = "true"

	cert, key := o.SignerCertFile, o.pki("ca.key")
	if o.ExternalCA {
		cert, key = "", "" // which turns the signer off
	}
	flags["cluster-signing-cert-file"], flags["cluster-signing-key-file"] = cert, key

	if !o.Network.Pods.IsZero() {
		flags["allocate-node-cidrs"] = "true"
		flags["cluster-cidr"] = o.Network.Pods.String()
		flags["service-cluster-ip-range"] = o.Network.Services.String()
	}
	return flags
}
