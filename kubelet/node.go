package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// NodeOptions describes one node. The zero value is a worker with containerd,
// named for its host.
type NodeOptions struct {
	Version release.Version
	// Name is the Node's name. Case and space around it make no difference.
	// The default is a hostname-override in Args, and then Hostname.
	Name string
	// Hostname is what the node's operating system calls it. The kubelet is
	// told Name unless the two are the same.
	Hostname string
	// CRISocket is the container runtime's socket, as a URL or a path. The
	// default is the configuration's, and then [DefaultCRISocket].
	CRISocket string
	// CgroupDriver is the container runtime's driver. It applies on this node
	// unless the user chose one in the configuration, a patch or Args.
	CgroupDriver string
	// PauseImage is a whole image reference, in place of the release's.
	// Kubelets take it through 1.34.
	PauseImage string
	// ControlPlane gives the Node the labels and the default taint of one.
	ControlPlane bool
	// Taints are the Node's taints. Nil means the default, which for a control
	// plane is NoSchedule, and empty means none.
	Taints []corev1.Taint
	// Args are more flags, such as cloud-provider=external. They replace our
	// own of the same name, and may repeat.
	Args []staticpod.Arg
	// Patches for [staticpod.KubeletConfiguration] apply to this node's config.yaml.
	Patches []staticpod.Patch
	// SystemdResolved says that the node runs systemd-resolved, whose loopback
	// address in /etc/resolv.conf is no use to pods. resolvConf then defaults
	// to the file with the real name servers.
	SystemdResolved bool
	// FeatureGates are kubeadm's. Only NodeLocalCRISocket matters here.
	FeatureGates map[string]bool
}

// name returns the Node's name as the kubelet spells it, or "" if it is unknown.
func (o NodeOptions) name() (string, error) {
	given, override := foldName(o.Name), foldName(lastValue(o.Args, flagHostname))
	if given != "" && override != "" && given != override {
		return "", fmt.Errorf("the node's name is %q, but --%s is %q: give one of them", given, flagHostname, override)
	}
	name := cmp.Or(given, override, foldName(o.Hostname))
	if name == "" {
		return "", nil
	}
	return checkName(name)
}

func foldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func checkName(name string) (string, error) {
	name = foldName(name)
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q cannot name a node: use letters, digits, dashes and dots, as in a DNS name", name)
	}
	return name, nil
}

func (o NodeOptions) taints() ([]corev1.Taint, error) {
	if o.Taints == nil && o.ControlPlane {
		return []corev1.Taint{{Key: ControlPlaneLabel, Effect: corev1.TaintEffectNoSchedule}}, nil
	}
	var errs []error
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for i, taint := range o.Taints {
		problems := append(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)...)
		if !slices.Contains(effects, taint.Effect) {
			problems = append(problems, fmt.Sprint("the effect must be one of ", effects))
		}
		if indexOfTaint(o.Taints, taint) < i {
			problems = append(problems, "its key and effect are given twice")
		}
		if len(problems) > 0 {
			errs = append(errs, fmt.Errorf("taint %q: %s", taint.ToString(), strings.Join(problems, "; ")))
		}
	}
	return o.Taints, errors.Join(errs...)
}

func indexOfTaint(taints []corev1.Taint, taint corev1.Taint) int {
	return slices.IndexFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
}

// criSocket returns the runtime's socket as a URL. configured is the one in the configuration.
func (o NodeOptions) criSocket(configured string) string {
	socket := strings.TrimSpace(cmp.Or(lastValue(o.Args, flagCRISocket), o.CRISocket, configured, DefaultCRISocket))
	if strings.HasPrefix(socket, "/") {
		return "unix://" + socket
	}
	return socket
}

// socketInFile reports whether the socket goes in instance-config.yaml, and not
// in a flag and an annotation.
func (o NodeOptions) socketInFile() bool {
	if on, set := o.FeatureGates["NodeLocalCRISocket"]; set {
		return on
	}
	return o.Version.NodeLocalCRISocket()
}
