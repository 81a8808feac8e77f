package kubeadmconfig

import (
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
)

func (v validator) cluster(at field, c *ClusterConfiguration) {
	version := v.version(at.child("kubernetesVersion"), c.KubernetesVersion)
	v.etcd(at.child("etcd"), c.Etcd)
	v.networking(at.child("networking"), c, version)
	v.component(at.child("apiServer"), c.APIServer.ControlPlaneComponent)
	v.certSANs(at+".apiServer.certSANs", c.APIServer.CertSANs)
	v.component(at.child("controllerManager"), c.ControllerManager)
	v.component(at.child("scheduler"), c.Scheduler)
	v.image(at.child("dns"), c.DNS.ImageMeta)
	v.image(at, ImageMeta{ImageRepository: c.ImageRepository})
	v.absolutePath(at.child("certificatesDir"), c.CertificatesDir)
	v.featureGates(at.child("featureGates"), c.FeatureGates, version)
	if strings.ContainsFunc(c.ClusterName, unicode.IsControl) {
		v.add(at.child("clusterName"), "must be one line of text")
	}
	v.positive(at.child("certificateValidityPeriod"), c.CertificateValidityPeriod)
	v.positive(at.child("caCertificateValidityPeriod"), c.CACertificateValidityPeriod)
	if external := c.Etcd.External; external != nil && len(external.HTTPEndpoints) > 0 {
		v.since(at+".etcd.external.httpEndpoints", version, release.Version.KubeadmTakesEtcdHTTPEndpoints)
	}

	at, algorithm := at.child("encryptionAlgorithm"), c.EncryptionAlgorithm
	oneOf(v, at, algorithm, pki.RSA2048, pki.RSA3072, pki.RSA4096, pki.ECDSAP256, pki.ECDSAP384)
	if algorithm == pki.ECDSAP384 {
		v.since(at, version, release.Version.KubeadmTakesECDSAP384)
	}
	// RSA-2048 says nothing: it is written as the default even beside the gate.
	if !v.cfg.joining() && algorithm != "" && algorithm != pki.RSA2048 && algorithm != v.cfg.KeyType() {
		v.add(at, "would be overridden by featureGates.%s; remove the gate", ecdsaGate)
	}
}

// since refuses a setting that would keep the cluster's own release of kubeadm
// from reading the stored configuration.
func (v validator) since(at field, version release.Version, takes func(release.Version) bool) {
	if !version.IsZero() && !takes(version) && !v.cfg.joining() {
		v.add(at, "needs Kubernetes 1.%d or later", release.First(takes).Minor())
	}
}

func (v validator) networking(at field, c *ClusterConfiguration, version release.Version) {
	network := c.network()
	v.syntax(at.child("dnsDomain"), network.DNSDomain, validation.IsDNS1123Subdomain)
	for _, subnet := range network.Services.All() {
		at := at.child("serviceSubnet")
		if _, err := endpoint.Nth(subnet, 10); err != nil {
			v.add(at, "%s is too small: the DNS Service takes its tenth address", subnet)
		}
		if most := mostServiceBits(version, c.APIServer.ExtraArgs); hostBits(subnet) > most {
			v.add(at, "%s is too large for this API server: the mask must be /%d or longer", subnet, subnet.Addr().BitLen()-most)
		}
	}
	for _, subnet := range network.Pods.All() {
		at := at.child("podSubnet")
		if lastValue(c.ControllerManager.ExtraArgs, "allocate-node-cidrs") != "false" {
			v.nodeMask(at, subnet, c.ControllerManager.ExtraArgs)
		}
	}
}

func hostBits(subnet netip.Prefix) int { return subnet.Addr().BitLen() - subnet.Bits() }

// mostServiceBits is the API server's limit on a Service range: 20 bits while
// it keeps a bitmap of the addresses, and 64 once two of its gates are on.
func mostServiceBits(version release.Version, args []Arg) int {
	on := map[string]bool{
		"MultiCIDRServiceAllocator": version.MultiCIDRServiceAllocator(),
		"DisableAllocatorDualWrite": version.DisableAllocatorDualWrite(),
	}
	for _, arg := range args {
		for setting := range strings.SplitSeq(arg.Value, ",") {
			if name, value, _ := strings.Cut(setting, "="); arg.Name == "feature-gates" {
				on[strings.TrimPrefix(strings.TrimSpace(name), "kube:")], _ = strconv.ParseBool(strings.TrimSpace(value))
			}
		}
	}
	if on["MultiCIDRServiceAllocator"] && on["DisableAllocatorDualWrite"] {
		return 64
	}
	return 20
}

// nodeMask checks that the controller manager can cut subnet into a range for each node.
func (v validator) nodeMask(at field, subnet netip.Prefix, args []Arg) {
	flag, mask := "node-cidr-mask-size-ipv4", 24
	if subnet.Addr().Is6() {
		flag, mask = "node-cidr-mask-size-ipv6", 64
	}
	for _, name := range []string{"node-cidr-mask-size", flag} {
		if value := lastValue(args, name); value != "" {
			var err error
			if mask, err = strconv.Atoi(value); err != nil {
				v.add(ClusterKind+".controllerManager.extraArgs", "%s must be a whole number", name)
				return
			}
		}
	}
	switch {
	case subnet.Bits() > mask:
		v.add(at, "%s is smaller than one node's /%d; enlarge it, or set the controller manager's %s", subnet, mask, flag)
	case mask-subnet.Bits() > 16:
		v.add(at, "%s holds more than 65536 node ranges of /%d; shrink it, or set the controller manager's %s", subnet, mask, flag)
	}
}

func (v validator) component(at field, c ControlPlaneComponent) {
	v.args(at.child("extraArgs"), c.ExtraArgs)
	v.env(at.child("extraEnvs"), c.ExtraEnvs)
	names := map[string]bool{}
	for i, volume := range c.ExtraVolumes {
		at := at.child("extraVolumes").index(i)
		v.syntax(at.child("name"), volume.Name, validation.IsDNS1123Label)
		if names[volume.Name] {
			v.add(at.child("name"), "%.100q is the name of an earlier volume", volume.Name)
		}
		names[volume.Name] = true
		v.require(at.child("hostPath"), volume.HostPath != "", "give the path on the node")
		v.require(at.child("mountPath"), volume.MountPath != "", "give the path in the container")
		v.absolutePath(at.child("hostPath"), volume.HostPath)
		v.absolutePath(at.child("mountPath"), volume.MountPath)
		oneOf(v, at.child("pathType"), volume.PathType, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
			corev1.HostPathFileOrCreate, corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
	}
}

func (v validator) env(at field, variables []corev1.EnvVar) {
	for i, variable := range variables {
		at, from := at.index(i), variable.ValueFrom
		if variable.Name == "" || strings.ContainsFunc(variable.Name, func(r rune) bool { return r == '=' || r < ' ' || r > '~' }) {
			v.add(at.child("name"), "must be the name of one variable: printable ASCII, with no =")
		}
		switch {
		case from == nil:
		case variable.Value != "":
			v.add(at, "has both value and valueFrom; keep one")
		case from.SecretKeyRef != nil || from.ConfigMapKeyRef != nil:
			v.add(at.child("valueFrom"), "a static pod cannot read Secrets or ConfigMaps; give a value, or mount a file")
		}
	}
}

func (v validator) certSANs(at field, names []string) {
	for i, name := range names {
		host, err := endpoint.ParseHost(strings.TrimPrefix(strings.TrimSpace(name), "*."))
		if _, isAddr := host.Addr(); isAddr && strings.Contains(name, "*") {
			v.add(at.index(i), "an IP address cannot have a wildcard")
		}
		v.addError(at.index(i), err)
	}
}

var (
	imageRepository = regexp.MustCompile(`^(([A-Za-z0-9][-.A-Za-z0-9]*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?)(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*$`)
	imageTag        = regexp.MustCompile(`^\w[-.\w]{0,127}(@[a-z0-9]+:[0-9a-f]{32,})?$`)
)

func (v validator) image(at field, image ImageMeta) {
	// The value is not quoted: it may be a URL with a password.
	if image.ImageRepository != "" && !imageRepository.MatchString(image.ImageRepository) {
		v.add(at.child("imageRepository"), "must be a registry and an optional lower-case path, such as registry.example.com:5000/k8s, with no scheme or final slash")
	}
	if image.ImageTag != "" && !imageTag.MatchString(image.ImageTag) {
		v.add(at.child("imageTag"), "%.100q is not an image tag", image.ImageTag)
	}
}

func (v validator) etcd(at field, e Etcd) {
	if e.Local != nil && e.External != nil {
		v.add(at, "has both local and external; keep one")
	}
	if at, local := at.child("local"), e.Local; local != nil {
		v.image(at, local.ImageMeta)
		v.absolutePath(at.child("dataDir"), local.DataDir)
		v.args(at.child("extraArgs"), local.ExtraArgs)
		v.env(at.child("extraEnvs"), local.ExtraEnvs)
		v.certSANs(at.child("serverCertSANs"), local.ServerCertSANs)
		v.certSANs(at.child("peerCertSANs"), local.PeerCertSANs)
	}
	if at, external := at.child("external"), e.External; external != nil {
		secure := external.CAFile+external.CertFile+external.KeyFile != ""
		v.require(at.child("endpoints"), len(external.Endpoints) > 0, "give the URL of at least one member")
		v.etcdURLs(at.child("endpoints"), external.Endpoints, secure)
		// They may be those of --listen-metrics-urls, which are often plain HTTP.
		v.etcdURLs(at.child("httpEndpoints"), external.HTTPEndpoints, false)
		v.absolutePath(at.child("caFile"), external.CAFile)
		v.absolutePath(at.child("certFile"), external.CertFile)
		v.absolutePath(at.child("keyFile"), external.KeyFile)
		if external.CertFile+external.KeyFile != "" {
			const advice = "a client certificate takes caFile, certFile and keyFile together"
			v.require(at.child("caFile"), external.CAFile != "", advice)
			v.require(at.child("certFile"), external.CertFile != "", advice)
			v.require(at.child("keyFile"), external.KeyFile != "", advice)
		}
	}
}

func (v validator) etcdURLs(at field, urls []string, secure bool) {
	for i, text := range urls {
		switch u, err := url.Parse(text); {
		case err != nil || u.Scheme == "" || u.Host+u.Path == "" || strings.ContainsAny(text, ", "):
			v.add(at.index(i), "must be one URL, such as https://192.0.2.1:2379")
		case secure && u.Scheme != "https":
			v.add(at.index(i), "must be https, or the certificates would not be used")
		}
	}
}
