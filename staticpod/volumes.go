package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Volume mounts a file or folder of the node into a component.
type Volume struct {
	Name     string
	HostPath string
	// MountPath defaults to HostPath.
	MountPath string
	ReadOnly  bool
	// Type says what the kubelet expects at HostPath. By default it does not look.
	Type corev1.HostPathType
}

func (v Volume) mountPath() string { return cmp.Or(v.MountPath, v.HostPath) }

func (v Volume) collides(other Volume) bool {
	return v.Name == other.Name || path.Clean(v.mountPath()) == path.Clean(other.mountPath())
}

func (v Volume) check() error {
	what := fmt.Sprintf("volume %.80q", v.Name)
	types := []corev1.HostPathType{
		corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory, corev1.HostPathFileOrCreate, corev1.HostPathFile,
		corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev,
	}
	switch {
	case len(validation.IsDNS1123Label(v.Name)) > 0:
		return invalid(what, "a name is at most 63 lower-case letters, digits and hyphens")
	case v.Type != corev1.HostPathUnset && !slices.Contains(types, v.Type):
		return invalid(what, "type %.40q is not one of %v", v.Type, types)
	case slices.Contains(strings.Split(v.HostPath, "/"), ".."):
		return invalid(what, `the kubelet refuses a host path with ".."`)
	}
	return cmp.Or(checkPath(what, v.HostPath), checkPath(what, v.mountPath()))
}

func folder(name, dir string, readOnly bool) Volume {
	return Volume{Name: name, HostPath: dir, ReadOnly: readOnly, Type: corev1.HostPathDirectoryOrCreate}
}

// mounted reports whether a path in the container is on one of the volumes.
func mounted(name string, volumes []Volume) bool {
	return slices.ContainsFunc(volumes, func(v Volume) bool {
		return strings.HasPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(v.mountPath()), "/")+"/")
	})
}

// volumes returns a component's volumes, in the order in which they are mounted.
func (o Options) volumes(c Component, args Args) ([]Volume, error) {
	volumes, extra := o.defaultVolumes(c, args), o.of(c).Volumes
	var problems []error
	named, mountedAt := map[string]string{}, map[string]string{}
	for _, v := range extra {
		at := path.Clean(v.mountPath())
		if earlier := cmp.Or(named[v.Name], mountedAt[at]); earlier != "" {
			problems = append(problems, invalid(fmt.Sprintf("volume %.80q", v.Name), "it has the name or the mount path of the earlier %.80q", earlier))
		}
		named[v.Name], mountedAt[at] = v.Name, v.Name
		volumes = slices.DeleteFunc(volumes, v.collides)
	}
	volumes = append(volumes, extra...)
	for _, v := range volumes {
		problems = append(problems, v.check())
	}
	if c != Etcd {
		slices.SortFunc(volumes, func(a, b Volume) int { return cmp.Compare(a.Name, b.Name) })
	}
	return volumes, errors.Join(problems...)
}

func (o Options) defaultVolumes(c Component, args Args) []Volume {
	kubeconfig := Volume{Name: "kubeconfig", HostPath: o.kubeconfig(c), ReadOnly: true, Type: corev1.HostPathFileOrCreate}
	switch c {
	case Scheduler:
		return []Volume{kubeconfig}
	case Etcd:
		data := folder("etcd-data", o.Etcd.DataDir, false)
		// Data outside every volume would be lost with the container.
		if dir, _ := args.Get("data-dir"); !mounted(dir, append([]Volume{data}, o.Etcd.Volumes...)) {
			data.HostPath = dir
		}
		return []Volume{data, folder("etcd-certs", o.pki("etcd"), false)}
	}

	volumes := []Volume{folder("k8s-certs", o.CertificatesDir, true)}
	add := func(v Volume) {
		if !slices.ContainsFunc(volumes, v.collides) {
			volumes = append(volumes, v)
		}
	}
	add(folder("ca-certs", "/etc/ssl/certs", true))
	for _, dir := range o.CADirs {
		add(folder(strings.Trim(strings.Map(nameRune, strings.ToLower(dir)), "-"), dir, true))
	}
	if c == APIServer && o.Etcd.External != nil {
		var dirs []string
		for _, file := range o.Etcd.External.files() {
			dirs = append(dirs, path.Dir(file))
		}
		slices.Sort(dirs) // a folder comes before those inside it
		before := len(volumes)
		for _, dir := range dirs {
			if !mounted(dir, volumes) {
				add(folder(fmt.Sprintf("etcd-certs-%d", len(volumes)-before), dir, true))
			}
		}
	}
	if c == ControllerManager {
		add(kubeconfig)
		if !o.ExternalCA && !mounted(o.SignerCertFile, volumes) {
			add(Volume{Name: "signer-cert", HostPath: o.SignerCertFile, ReadOnly: true, Type: corev1.HostPathFile})
		}
		if o.Version.MountsFlexVolumes() {
			dir, _ := args.Get("flex-volume-plugin-dir")
			add(folder("flexvolume-dir", cmp.Or(dir, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"), false))
		}
	}
	return volumes
}

func nameRune(r rune) rune {
	if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
		return r
	}
	return '-'
}
