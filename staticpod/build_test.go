package staticpod_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func options() staticpod.Options {
	return staticpod.Options{Version: release.MustParse("1.34.3"), NodeName: "cp-1", Address: netip.MustParseAddr("192.0.2.10")}
}

// args turns "name=value" into arguments.
func args(flags ...string) (list []staticpod.Arg) {
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		list = append(list, staticpod.Arg{Name: name, Value: value})
	}
	return list
}

func build(t *testing.T, opts staticpod.Options, c staticpod.Component) *corev1.Pod {
	t.Helper()
	pods, err := staticpod.Build(opts, c)
	require.NoError(t, err)
	return pods[0]
}

func command(t *testing.T, opts staticpod.Options, c staticpod.Component) []string {
	t.Helper()
	return build(t, opts, c).Spec.Containers[0].Command
}

// probed returns the URLs of the liveness, readiness and startup probes.
func probed(pod *corev1.Pod) (urls []string) {
	container := pod.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe, container.StartupProbe} {
		if probe != nil {
			get, port := probe.HTTPGet, probe.HTTPGet.Port.IntVal
			if get.Port.StrVal != "" && get.Port.StrVal == container.Ports[0].Name {
				port = container.Ports[0].ContainerPort
			}
			urls = append(urls, fmt.Sprintf("%s %s %d %s", get.Scheme, get.Host, port, get.Path))
		}
	}
	return urls
}

// mounts returns "hostPath:mountPath" by volume name.
func mounts(pod *corev1.Pod) map[string]string {
	found := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		found[volume.Name] = volume.HostPath.Path
	}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		found[mount.Name] += ":" + mount.MountPath
	}
	return found
}

func TestEachMinorGetsItsOwnRules(t *testing.T) {
	for minor := 31; minor <= 38; minor++ {
		opts := options()
		opts.Version = release.MustParse(fmt.Sprintf("1.%d.0", minor))
		pods, err := staticpod.Build(opts)
		require.NoError(t, err)
		etcd, apiServer, controllerManager, scheduler := pods[0], pods[1], pods[2], pods[3]

		assert.Subset(t, apiServer.Spec.Containers[0].Command, []string{"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"})
		assert.Equal(t, "registry.k8s.io/kube-apiserver:"+opts.Version.String(), apiServer.Spec.Containers[0].Image)
		etcdFlags := strings.Join(etcd.Spec.Containers[0].Command, " ")
		assert.Equal(t, minor < 34, strings.Contains(etcdFlags, "--experimental-"), minor)
		assert.Equal(t, minor >= 34, strings.Contains(etcdFlags, "--feature-gates=InitialCorruptCheck=true"), minor)
		assert.Equal(t, minor >= 34, etcd.Spec.Containers[0].LivenessProbe.HTTPGet.Port.StrVal == "probe-port", minor)
		assert.Equal(t, minor >= 32, slices.Contains(probed(scheduler), "HTTPS 127.0.0.1 10259 /readyz"), minor)
		assert.Equal(t, minor < 36, mounts(controllerManager)["flexvolume-dir"] != "", minor)
		assert.Equal(t, []string{"HTTPS 127.0.0.1 10257 /healthz", "HTTPS 127.0.0.1 10257 /healthz"}, probed(controllerManager))
		assert.Equal(t, []string{"HTTP 127.0.0.1 2381 /livez", "HTTP 127.0.0.1 2381 /readyz", "HTTP 127.0.0.1 2381 /readyz"}, probed(etcd))
	}
}

func TestProbesAndAnnotationsFollowExtraArguments(t *testing.T) {
	for _, version := range []string{"1.32.3", "1.34.3"} {
		opts := options()
		opts.Version = release.MustParse(version)
		opts.Etcd.Args = args("listen-metrics-urls=https://[::1]:4001,http://127.0.0.1:1", "advertise-client-urls=https://127.0.0.1:4002")
		opts.APIServer.Args = args("secure-port=1", "secure-port=4003", "bind-address=127.0.0.2", "advertise-address=2001:db8::1")
		opts.ControllerManager.Args = args("secure_port=4004", "bind_address=::1")
		opts.Scheduler.Args = args("secure-port=4005", "bind-address=0.0.0.0")
		pods, err := staticpod.Build(opts)
		require.NoError(t, err)
		for i, want := range []string{"HTTPS ::1 4001 ", "HTTPS 127.0.0.2 4003 ", "HTTPS ::1 4004 ", "HTTPS  4005 "} {
			for _, url := range probed(pods[i]) {
				assert.Contains(t, url, want)
			}
		}
		assert.Equal(t, "https://127.0.0.1:4002", pods[0].Annotations[staticpod.EtcdClientURLsAnnotation])
		assert.Equal(t, "[2001:db8::1]:4003", pods[1].Annotations[staticpod.APIServerEndpointAnnotation])
		assert.Contains(t, pods[1].Spec.Containers[0].Command, "--etcd-servers=https://127.0.0.1:4002")
	}
}

func TestAnAPIServerOnAllAddressesIsProbedAtTheNodesOwn(t *testing.T) {
	opts := options()
	opts.APIServer.Args = args("bind-address=::", "advertise-address=203.0.113.1")
	assert.Contains(t, probed(build(t, opts, staticpod.APIServer)), "HTTPS 192.0.2.10 6443 /livez")
}

func TestTheStartupProbeCoversTheTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]int32{0: 24, time.Second: 1, 95 * time.Second: 10} {
		pod := build(t, staticpod.Options{StartupTimeout: timeout}, staticpod.Scheduler)
		assert.Equal(t, want, pod.Spec.Containers[0].StartupProbe.FailureThreshold)
	}
}

func TestProxyVariablesComeOnlyFromExplicitInput(t *testing.T) {
	t.Setenv("http_proxy", "http://proxy.example.com:3128")
	opts := options()
	assert.Empty(t, build(t, opts, staticpod.APIServer).Spec.Containers[0].Env)

	opts.ProxyEnv = staticpod.ProxyEnv([]string{"http_proxy=http://proxy.example.com:3128", "NO_PROXY=a", "ftp_proxy=", "PROXY=b"})
	opts.APIServer.Env = []corev1.EnvVar{{Name: "NO_PROXY", Value: "b"}}
	assert.Equal(t, []corev1.EnvVar{{Name: "NO_PROXY", Value: "b"}, {Name: "http_proxy", Value: "http://proxy.example.com:3128"}},
		build(t, opts, staticpod.APIServer).Spec.Containers[0].Env)
	assert.Empty(t, build(t, opts, staticpod.Etcd).Spec.Containers[0].Env)
}

func TestCAFoldersAreFoundThroughAStoreAndMounted(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, "etc/pki/tls"), 0o755))
	require.NoError(t, os.MkdirAll(filepath.Join(root, "usr/share/ca-certificates"), 0o755))
	require.NoError(t, os.Symlink("../../../usr/share/ca-certificates", filepath.Join(root, "etc/pki/tls/certs")))
	opts := options()
	assert.Len(t, mounts(build(t, opts, staticpod.APIServer)), 2)

	var err error
	opts.CADirs, err = staticpod.FindCADirs(t.Context(), store.Dir(root))
	require.NoError(t, err)
	assert.Equal(t, []string{"/etc/pki/tls/certs", "/usr/share/ca-certificates"}, opts.CADirs)
	assert.Equal(t, "/etc/pki/tls/certs:/etc/pki/tls/certs", mounts(build(t, opts, staticpod.ControllerManager))["etc-pki-tls-certs"])
	assert.Len(t, mounts(build(t, opts, staticpod.Scheduler)), 1)
}

func TestAnExtraVolumeReplacesTheDefaultWithItsNameOrPath(t *testing.T) {
	opts := options()
	opts.APIServer.Volumes = []staticpod.Volume{
		{Name: "trust", HostPath: "/opt/trust", MountPath: "/etc/ssl/certs/"},
		{Name: "k8s-certs", HostPath: "/opt/pki", MountPath: "/etc/kubernetes/pki"},
		{Name: "audit", HostPath: "/var/log/audit"},
	}
	assert.Equal(t, map[string]string{
		"trust": "/opt/trust:/etc/ssl/certs/", "k8s-certs": "/opt/pki:/etc/kubernetes/pki", "audit": "/var/log/audit:/var/log/audit",
	}, mounts(build(t, opts, staticpod.APIServer)))
}

func TestFoldersMoveFlagsAndMountsTogether(t *testing.T) {
	opts := options()
	opts.CertificatesDir, opts.KubeconfigDir, opts.Etcd.DataDir = "/my cluster/pki/", "/my cluster", "/data"
	pods, err := staticpod.Build(opts)
	require.NoError(t, err)
	for _, pod := range pods {
		assert.NotContains(t, pod.String(), "/etc/kubernetes")
		assert.NotContains(t, pod.String(), "/var/lib/etcd")
	}
}

func TestTheSigner(t *testing.T) {
	opts := options()
	opts.SignerCertFile = "ca-signer.crt"
	pod := build(t, opts, staticpod.ControllerManager)
	assert.Subset(t, pod.Spec.Containers[0].Command, []string{
		"--cluster-signing-cert-file=/etc/kubernetes/pki/ca-signer.crt", "--root-ca-file=/etc/kubernetes/pki/ca.crt",
	})
	assert.NotContains(t, mounts(pod), "signer-cert")

	opts.SignerCertFile = "/etc/kubernetes/pki-signer.crt"
	assert.Contains(t, mounts(build(t, opts, staticpod.ControllerManager)), "signer-cert")

	opts.ExternalCA = true
	assert.Subset(t, command(t, opts, staticpod.ControllerManager), []string{"--cluster-signing-cert-file=", "--cluster-signing-key-file="})
}

func TestAComponentNeedsOnlyItsOwnOptions(t *testing.T) {
	_, err := staticpod.Build(staticpod.Options{}, staticpod.Scheduler, staticpod.ControllerManager)
	assert.NoError(t, err)
	_, err = staticpod.Build(staticpod.Options{Address: options().Address}, staticpod.APIServer)
	assert.NoError(t, err)
}

func TestPodsShareNothingWithTheOptions(t *testing.T) {
	opts := options()
	opts.Scheduler.Env = []corev1.EnvVar{{Name: "B", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}, {Name: "A"}}
	build(t, opts, staticpod.Scheduler).Spec.Containers[0].Env[1].ValueFrom.FieldRef.FieldPath = "changed"
	assert.Equal(t, "spec.nodeName", opts.Scheduler.Env[0].ValueFrom.FieldRef.FieldPath)
}

func TestBadOptionsAreNamedAndNoValueIsQuoted(t *testing.T) {
	type O = staticpod.Options
	volumes := func(list ...staticpod.Volume) func(*O) { return func(o *O) { o.Scheduler.Volumes = list } }
	external := func(e staticpod.ExternalEtcd) func(*O) { return func(o *O) { o.Etcd.External = &e } }
	for want, change := range map[string]func(*O){
		"kube-apiserver: invalid Address": func(o *O) { o.Address = netip.IPv4Unspecified() },
		"etcd: invalid Address":           func(o *O) { o.Address = netip.Addr{} },
		"NodeName":                        func(o *O) { o.NodeName = "a,b=c" },
		"CertificatesDir":                 func(o *O) { o.CertificatesDir = "pki" },
		"DNSDomain":                       func(o *O) { o.Network.DNSDomain = "cluster local" },
		"StartupTimeout":                  func(o *O) { o.StartupTimeout = -time.Second },
		`argument "--v"`:                  func(o *O) { o.Scheduler.Args = args("--v=hunter2") },
		`argument "password=..."`:         func(o *O) { o.Scheduler.Args = []staticpod.Arg{{Name: "password=hunter2"}} },
		`argument ""`:                     func(o *O) { o.Scheduler.Args = args("=hunter2") },
		`argument "a": its value`:         func(o *O) { o.Scheduler.Args = args("a=hunter2\x00") },
		"--secure-port":                   func(o *O) { o.Scheduler.Args = args("secure-port=0") },
		"--bind-address":                  func(o *O) { o.APIServer.Args = args("bind-address=localhost") },
		"--listen-metrics-urls":           func(o *O) { o.Etcd.Args = args("listen-metrics-urls=127.0.0.1:2381") },
		"no scheme or spaces":             func(o *O) { o.ImageRepository = "https://mirror.example.com" },
		`variable "A": a name`:            func(o *O) { o.Scheduler.Env = []corev1.EnvVar{{Name: "A=hunter2"}} },
		`variable "A": its value`:         func(o *O) { o.Scheduler.Env = []corev1.EnvVar{{Name: "A", Value: "hunter2\xff"}} },
		"cannot read a Secret": func(o *O) {
			o.Scheduler.Env = []corev1.EnvVar{{Name: "A", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{}}}}
		},
		`volume "My_Logs"`:      volumes(staticpod.Volume{Name: "My_Logs", HostPath: "/a"}),
		"not an absolute path":  volumes(staticpod.Volume{Name: "a", HostPath: "logs"}),
		`with ".."`:             volumes(staticpod.Volume{Name: "a", HostPath: "/a/../b"}),
		`type "directory"`:      volumes(staticpod.Volume{Name: "a", HostPath: "/a", Type: "directory"}),
		`of the earlier "a"`:    volumes(staticpod.Volume{Name: "a", HostPath: "/a"}, staticpod.Volume{Name: "b", HostPath: "/a/"}),
		"at least one endpoint": external(staticpod.ExternalEtcd{}),
		"Endpoints[0]":          external(staticpod.ExternalEtcd{Endpoints: []string{"https://root:hunter2@etcd:2379"}}),
		"CertFile and KeyFile":  external(staticpod.ExternalEtcd{Endpoints: []string{"https://etcd:2379"}, CertFile: "/a.crt"}),
	} {
		opts := options()
		change(&opts)
		_, err := staticpod.Build(opts)
		require.ErrorIs(t, err, staticpod.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := staticpod.Build(options(), "kube-proxy")
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
	_, err = staticpod.Build(staticpod.Options{Version: release.MustParse("1.30.0")}, staticpod.Scheduler)
	assert.ErrorIs(t, err, release.ErrUnsupported)
}

func BenchmarkBuild(b *testing.B) {
	for b.Loop() {
		if _, err := staticpod.Build(options()); err != nil {
			b.Fatal(err)
		}
	}
}
