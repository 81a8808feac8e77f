package kubeadmconfig

import (
	"cmp"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/release"
)

// Validate returns an [*Error] that lists every bad value, every field that is
// missing and has no default, and every setting that could not take effect.
// Call it after [Config.WithDefaults], which supplies the node's name and address.
func (c *Config) Validate() error {
	var r report
	validator{report: &r, cfg: cmp.Or(c, &Config{}), complete: true}.all()
	return r.err()
}

type validator struct {
	*report
	cfg *Config
	// complete is false while a caller may still add what is missing.
	complete bool
}

func (v validator) all() {
	c := v.cfg
	if c.Init != nil {
		v.init(InitKind, c.Init)
	}
	// A worker needs next to nothing of the cluster's settings, so none of them stops it.
	if c.Cluster != nil && (!v.cfg.joining() || c.Join.ControlPlane != nil) {
		v.cluster(ClusterKind, c.Cluster)
	}
	if c.Join != nil {
		v.join(JoinKind, c.Join)
	}
	if c.Reset != nil {
		v.reset(ResetKind, c.Reset)
	}
	if c.Upgrade != nil {
		v.upgrade(UpgradeKind, c.Upgrade)
	}
	v.components()
}

func (v validator) require(at field, present bool, advice string) {
	if v.complete && !present {
		v.add(at, "missing: %s", advice)
	}
}

// syntax reports the first complaint of one of apimachinery's name checks.
func (v validator) syntax(at field, value string, check func(string) []string) {
	if complaints := check(value); len(complaints) > 0 {
		rule, _, _ := strings.Cut(complaints[0], " (e.g.")
		v.add(at, "%.100q is not valid: %s", value, rule)
	}
}

func oneOf[T ~string](v validator, at field, value T, allowed ...T) {
	if value != "" && !slices.Contains(allowed, value) {
		v.add(at, "%.100q is not one of %q", value, allowed)
	}
}

// absolutePath checks a path on the node, which may be unset.
func (v validator) absolutePath(at field, name string) {
	if name != "" && (!path.IsAbs(name) || strings.ContainsFunc(name, unicode.IsControl)) {
		v.add(at, "%.200q must be an absolute path, on one line", name)
	}
}

func (v validator) socket(at field, socket string) {
	name, isUnix := strings.CutPrefix(socketURL(socket), "unix://")
	if socket != "" && (!isUnix || !path.IsAbs(name) || strings.ContainsFunc(name, unicode.IsControl)) {
		v.add(at, "%.200q must be a Unix socket such as %s", socket, defaultCRISocket)
	}
}

var flagName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_.]*$`)

// args never quotes a flag, whose value may be a password.
func (v validator) args(at field, args []Arg) {
	for i, arg := range args {
		if !flagName.MatchString(arg.Name) {
			v.add(at.index(i).child("name"), "must be the name of one flag, with no leading dashes, spaces or =")
		}
		if strings.ContainsRune(arg.Value, 0) {
			v.add(at.index(i).child("value"), "a flag cannot hold a NUL character")
		}
	}
}

func (v validator) positive(at field, duration time.Duration) {
	if duration < 0 {
		v.add(at, mustBePositive)
	}
}

func (v validator) timeouts(at field, timeouts Timeouts) {
	for m := range members(reflect.ValueOf(timeouts)) {
		v.positive(at.child(m.name), time.Duration(m.value.Int()))
	}
}

func (v validator) pullPolicy(at field, policy corev1.PullPolicy) {
	oneOf(v, at.child("imagePullPolicy"), policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

// version checks a version or label, and returns zero unless it is a good version.
func (v validator) version(at field, text string) release.Version {
	if text = strings.TrimSpace(text); text == "" || release.IsLabel(text) {
		return release.Version{}
	}
	version, err := release.Parse(text)
	if err == nil {
		err = version.Validate()
	}
	if v.addError(at, err); err != nil {
		return release.Version{}
	}
	return version
}

func (v validator) reset(at field, c *ResetConfiguration) {
	v.absolutePath(at.child("certificatesDir"), c.CertificatesDir)
	v.socket(at.child("criSocket"), c.CRISocket)
	for i, flag := range c.UnmountFlags {
		oneOf(v, at.child("unmountFlags").index(i), cmp.Or(flag, " "), "MNT_FORCE", "MNT_DETACH", "MNT_EXPIRE", "UMOUNT_NOFOLLOW")
	}
	v.timeouts(at.child("timeouts"), c.Timeouts)
}

func (v validator) upgrade(at field, c *UpgradeConfiguration) {
	v.version(at+".apply.kubernetesVersion", c.Apply.KubernetesVersion)
	v.version(at+".diff.kubernetesVersion", c.Diff.KubernetesVersion)
	v.version(at+".plan.kubernetesVersion", c.Plan.KubernetesVersion)
	v.pullPolicy(at.child("apply"), c.Apply.ImagePullPolicy)
	v.pullPolicy(at.child("node"), c.Node.ImagePullPolicy)
	if c.Diff.DiffContextLines < 0 {
		v.add(at+".diff.contextLines", "cannot be negative")
	}
	v.timeouts(at.child("timeouts"), c.Timeouts)
}
