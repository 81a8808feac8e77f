package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/staticpod"
)

const defaultHealthAddress = "127.0.0.1"

// Settings is what a kubelet runs with, once patches, flags and its own
// defaults are counted.
type Settings struct {
	// Health is where /healthz answers over plain HTTP, seen from the node.
	// It is zero if healthzPort is 0, which turns that off.
	Health endpoint.Endpoint
	// Port is the authenticated HTTPS port.
	Port uint16
	// NodeName is "" if the kubelet takes a host name that is not known here.
	NodeName     string
	CRISocket    string
	CgroupDriver string
	// CgroupDriverExplicit is false if the driver is only a default, so that
	// the runtime's may replace it through [NodeOptions].
	CgroupDriverExplicit bool
	StaticPodPath        string
	// CertDir holds the certificates that the kubelet renews.
	CertDir string
	// ClientCAFile has the CAs whose clients the kubelet accepts.
	ClientCAFile string
	// RootDir holds the pods' volumes.
	RootDir            string
	FailSwapOn         bool
	RotateCertificates bool
	ServerTLSBootstrap bool
	// AllowCgroupV1 is whether failCgroupV1 is set to false, which from 1.35 it must be on cgroup v1.
	AllowCgroupV1 bool
}

// Effective returns the settings of a kubelet that is given [Files].
func Effective(config *Config, opts NodeOptions) (Settings, error) {
	_, settings, err := render(config, opts)
	return settings, err
}

func settingsOf(config *schema, flags []staticpod.Arg, driverChosen bool) (Settings, error) {
	var errs []error
	// A flag wins over the file, and the file over the default.
	value := func(flag string, fallbacks ...string) string {
		return cmp.Or(lastValue(flags, flag), cmp.Or(fallbacks...))
	}
	port := func(flag, field string, configured int32) uint16 {
		given := value(flag, fmt.Sprint(configured))
		number, err := strconv.ParseUint(given, 10, 16)
		if err != nil {
			errs = append(errs, fmt.Errorf("the kubelet's %s (--%s) is %q, and must be from 0 to 65535", field, flag, given))
		}
		return uint16(number)
	}
	boolean := func(flag string, configured bool) bool {
		given := value(flag, fmt.Sprint(configured))
		on, err := strconv.ParseBool(given)
		if err != nil {
			errs = append(errs, fmt.Errorf("the kubelet's --%s is %q, and must be true or false", flag, given))
		}
		return on
	}
	settings := Settings{
		Port:                 port("port", "port", cmp.Or(config.Port, endpoint.KubeletPort)),
		NodeName:             foldName(value(flagHostname)),
		CRISocket:            value(flagCRISocket, config.ContainerRuntimeEndpoint, DefaultCRISocket),
		CgroupDriver:         value("cgroup-driver", config.CgroupDriver, CgroupFS),
		CgroupDriverExplicit: driverChosen || value("cgroup-driver") != "",
		StaticPodPath:        value("pod-manifest-path", config.StaticPodPath),
		CertDir:              value("cert-dir", DefaultCertDir),
		ClientCAFile:         value("client-ca-file", config.Authentication.X509.ClientCAFile),
		ServerTLSBootstrap:   boolean("rotate-server-certificates", config.ServerTLSBootstrap),
		RootDir:              value("root-dir", Dir),
		FailSwapOn:           boolean("fail-swap-on", *cmp.Or(config.FailSwapOn, new(true))),
		RotateCertificates:   boolean("rotate-certificates", config.RotateCertificates),
		AllowCgroupV1:        !boolean("fail-cgroupv1", *cmp.Or(config.FailCgroupV1, new(true))),
	}
	if number := port("healthz-port", "healthzPort", *cmp.Or(config.HealthzPort, new(int32(endpoint.KubeletHealthPort)))); number != 0 {
		address, err := netip.ParseAddr(value("healthz-bind-address", config.HealthzBindAddress, defaultHealthAddress))
		if err != nil {
			errs = append(errs, fmt.Errorf("the kubelet's healthzBindAddress must be an IP address: %w", err))
		} else if address.IsUnspecified() {
			address = endpoint.Loopback(address)
		}
		settings.Health = endpoint.FromAddr(address, number)
	}
	if err := errors.Join(append(errs, checkCgroupDriver(settings.CgroupDriver))...); err != nil {
		return Settings{}, err
	}
	return settings, nil
}
