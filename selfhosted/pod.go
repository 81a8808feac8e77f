package selfhosted

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/staticpod"
)

// The volumes that a component's container mounts.
const (
	// CredentialsVolume holds [Definition.Files], at Components.CertificatesDir.
	CredentialsVolume = "credentials"
	// DataVolume is etcd's claim.
	DataVolume = "etcd-data"
	// SocketVolume is an empty folder where an external etcd's Unix socket is
	// expected. Mount it in the sidecar that serves the socket.
	SocketVolume = "etcd-socket"
)

// User is the user and group that the pods run as. The images name none but root.
const User int64 = 65532

// Definition is one component, for a workload of your own.
type Definition struct {
	// Args is its command line, without the program.
	Args staticpod.Args
	// Container meets the restricted level in any pod.
	Container corev1.Container
	// Files are the certificates, keys and kubeconfigs that Args name, as the
	// store names them.
	Files []string
}

// Define returns a component as its Deployment runs it. It reads no store, so
// it takes Components.ExternalCA and SignerCertFile as they are given.
func Define(opts Options, c staticpod.Component) (Definition, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return Definition{}, err
	}
	pod, err := opts.pod(c)
	if err != nil {
		return Definition{}, err
	}
	return Definition{Args: staticpod.ArgsOf(pod), Container: pod.Spec.Containers[0], Files: filesOf(pod)}, nil
}

// pod moves a static pod off the node. Its CredentialsVolume is left empty.
func (o Options) pod(c staticpod.Component) (*corev1.Pod, error) {
	container, err := staticpod.Container(o.onPodNetwork(c), c)
	if err != nil {
		return nil, err
	}
	restrict(&container, c)
	probeThePod(&container)
	container.VolumeMounts = nil
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: string(c), Labels: o.labels(c)},
		Spec: corev1.PodSpec{
			Containers:   []corev1.Container{container},
			NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
			// The components are not to act on the cluster that hosts them.
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(User), RunAsGroup: new(User), SeccompProfile: defaultSeccomp(),
				FSGroup: new(User), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
			},
		},
	}
	if err := o.addVolumes(pod, c); err != nil {
		return nil, fmt.Errorf("%s: %w", c, err)
	}
	if pod, err = staticpod.Patched(pod, o.Components.Patches); err != nil {
		return nil, fmt.Errorf("%s: %w", c, err)
	}
	// A strategic patch puts a sidecar first.
	if i := slices.IndexFunc(pod.Spec.Containers, func(have corev1.Container) bool { return have.Name == string(c) }); i > 0 {
		pod.Spec.Containers[0], pod.Spec.Containers[i] = pod.Spec.Containers[i], pod.Spec.Containers[0]
	}
	if o.Edit != nil {
		o.Edit(c, pod)
	}
	return pod, o.checkPod(pod, c)
}

// onPodNetwork returns the options under which a component listens on its
// pod's address, whatever that turns out to be.
func (o Options) onPodNetwork(c staticpod.Component) staticpod.Options {
	pods := o.Components
	pods.Patches = nil
	everywhere := func(port uint16) string { return endpoint.FromAddr(netip.IPv4Unspecified(), port).String() } // to Go, both families
	pods.Etcd.Args = staticpod.Args{
		{Name: "advertise-client-urls", Value: o.service(staticpod.Etcd).URL()},
		{Name: "listen-client-urls", Value: "https://" + everywhere(endpoint.EtcdClientPort)},
		{Name: "listen-metrics-urls", Value: "http://" + everywhere(endpoint.EtcdMetricsPort)},
	}.With(pods.Etcd.Args...)
	bind := staticpod.Args{{Name: "bind-address", Value: netip.IPv4Unspecified().String()}}
	pods.ControllerManager.Args = bind.With(pods.ControllerManager.Args...)
	pods.Scheduler.Args = bind.With(pods.Scheduler.Args...)
	if c == staticpod.Etcd {
		// The data remembers the peer address, and only this one outlives a pod.
		pods.Address = endpoint.Loopback(netip.IPv4Unspecified())
	}
	return pods
}

func defaultSeccomp() *corev1.SeccompProfile {
	return &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
}

func restrict(container *corev1.Container, c staticpod.Component) {
	capabilities := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	if c == staticpod.APIServer {
		// The program's file has this capability, and cannot be started without it.
		capabilities.Add = []corev1.Capability{"NET_BIND_SERVICE"}
	}
	container.SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(User), SeccompProfile: defaultSeccomp(),
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: capabilities,
	}
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
}

// probeThePod aims the probes at the pod's address. Each component waits for
// the one before it, so a start is noticed sooner, within the same time limit.
func probeThePod(container *corev1.Container) {
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe != nil {
			probe.HTTPGet.Host = ""
		}
	}
	startup := container.StartupProbe
	startup.FailureThreshold = startup.InitialDelaySeconds + startup.FailureThreshold*startup.PeriodSeconds
	startup.InitialDelaySeconds, startup.PeriodSeconds = 0, 1
}

func (o Options) addVolumes(pod *corev1.Pod, c staticpod.Component) error {
	container, args := &pod.Spec.Containers[0], staticpod.ArgsOf(pod)
	mount := func(name, dir string, source corev1.VolumeSource) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: source.Projected != nil})
	}
	mount(CredentialsVolume, o.Components.CertificatesDir, corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{DefaultMode: new(int32(0o440))}})
	if c == staticpod.Etcd {
		dir, _ := args.Get("data-dir")
		mount(DataVolume, dir, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: o.ObjectName(c)}})
	}
	servers, _ := args.Get("etcd-servers")
	var dirs []string
	for server := range strings.SplitSeq(servers, ",") {
		if scheme, socket, _ := strings.Cut(server, ":"); scheme == "unix" || scheme == "unixs" {
			dirs = append(dirs, path.Dir(strings.TrimPrefix(socket, "//")))
		}
	}
	if dirs = slices.Compact(dirs); len(dirs) == 0 {
		return nil
	}
	if len(dirs) > 1 || !path.IsAbs(dirs[0]) || dirs[0] == "/" {
		return invalid("etcd socket", "it needs one folder of its own, as in unix:///run/kine/kine.sock")
	}
	mount(SocketVolume, dirs[0], corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	return nil
}

// checkPod finds what would otherwise show only in a crashing pod's log.
func (o Options) checkPod(pod *corev1.Pod, c staticpod.Component) error {
	if len(pod.Spec.Containers) == 0 || pod.Spec.Containers[0].Name != string(c) {
		return invalid("patch or Edit", "the first container of %s must keep that name", c)
	}
	if external := o.Components.Etcd.External; external != nil && c == staticpod.APIServer {
		for _, file := range []string{external.CAFile, external.CertFile, external.KeyFile} {
			if volume, _ := volumeOf(pod, file); file != "" && volume == "" {
				return invalid("file of Etcd.External", "%s is on no volume: keep it in the store and name it under %s, or mount it in Edit", file, o.Components.CertificatesDir)
			}
		}
	}
	return nil
}

// volumeOf returns the volume that the component sees a file on, and the file's name there.
func volumeOf(pod *corev1.Pod, file string) (volume, name string) {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		rest, below := strings.CutPrefix(path.Clean(file)+"/", path.Clean(mount.MountPath)+"/")
		if rest = strings.TrimSuffix(rest, "/"); below && (volume == "" || len(rest) < len(name)) {
			volume, name = mount.Name, rest
		}
	}
	return volume, name
}

// filesOf lists the files on CredentialsVolume that the component's flags name.
func filesOf(pod *corev1.Pod) []string {
	var files []string
	for _, arg := range staticpod.ArgsOf(pod) {
		// --tls-sni-cert-key takes "a.crt,a.key:example.com".
		for word := range strings.FieldsFuncSeq(arg.Value, func(r rune) bool { return r == ',' || r == ':' }) {
			if !path.IsAbs(word) {
				continue
			}
			if volume, name := volumeOf(pod, word); volume == CredentialsVolume && name != "" {
				files = append(files, name)
			}
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}
