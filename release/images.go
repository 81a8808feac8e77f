package release

import (
	"cmp"
	"strings"
)

// DefaultRepository is where images come from unless told otherwise.
const DefaultRepository = "registry.k8s.io"

// companions are the image tags that hold from one release until the next row.
type companions struct {
	minor, patch         int
	etcd, coreDNS, pause string
}

func (v Version) companions() companions {
	rows := []companions{
		{31, 0, "3.5.15-0", "v1.11.1", "3.10"},
		{31, 1, "3.5.15-0", "v1.11.3", "3.10"},
		{31, 14, "3.5.24-0", "v1.11.3", "3.10"},
		{32, 0, "3.5.16-0", "v1.11.3", "3.10"},
		{32, 10, "3.5.24-0", "v1.11.3", "3.10"},
		{33, 0, "3.5.21-0", "v1.12.0", "3.10"},
		{33, 6, "3.5.24-0", "v1.12.0", "3.10"},
		{34, 0, "3.6.4-0", "v1.12.1", "3.10.1"},
		{34, 2, "3.6.5-0", "v1.12.1", "3.10.1"},
		{35, 0, "3.6.6-0", "v1.13.1", "3.10.1"},
		{36, 0, "3.6.8-0", "v1.14.2", "3.10.2"},
		{37, 0, "3.7.0-0", "v1.14.6", "3.10.2"},
	}
	found := rows[0]
	for _, row := range rows {
		if v.from(row.minor, row.patch) {
			found = row
		}
	}
	return found
}

// Tag returns the tag of Kubernetes' own images. A tag cannot hold the "+" of
// build metadata, so it has "_" there.
func (v Version) Tag() string { return strings.ReplaceAll(v.OrNewest().String(), "+", "_") }

// EtcdTag returns the tag of the release's etcd image, such as "3.6.5-0".
func (v Version) EtcdTag() string { return v.companions().etcd }

// CoreDNSTag returns the tag of the release's CoreDNS image, such as "v1.12.1".
func (v Version) CoreDNSTag() string { return v.companions().coreDNS }

// PauseTag returns the tag of the release's sandbox image, such as "3.10.1".
func (v Version) PauseTag() string { return v.companions().pause }

// Images names the images of a release. The zero value gives those of [Newest]
// in [DefaultRepository].
type Images struct {
	Version    Version
	Repository string

	// These override the repository or the tag for one image.
	EtcdRepository, EtcdTag       string
	CoreDNSRepository, CoreDNSTag string
}

func (i Images) repository(override string) string {
	return strings.TrimRight(cmp.Or(override, i.Repository, DefaultRepository), "/")
}

// Kubernetes returns the image of one of Kubernetes' own programs, such as
// "kube-apiserver" or "kube-proxy".
func (i Images) Kubernetes(program string) string {
	return i.repository("") + "/" + program + ":" + i.Version.Tag()
}

// KubeProxy returns kube-proxy's image.
func (i Images) KubeProxy() string { return i.Kubernetes("kube-proxy") }

// Etcd returns etcd's image.
func (i Images) Etcd() string {
	return i.repository(i.EtcdRepository) + "/etcd:" + cmp.Or(i.EtcdTag, i.Version.EtcdTag())
}

// CoreDNS returns CoreDNS's image. Only [DefaultRepository] keeps it in a
// folder of its own; mirrors hold it beside the others.
func (i Images) CoreDNS() string {
	repository := i.repository(i.CoreDNSRepository)
	if repository == DefaultRepository {
		repository += "/coredns"
	}
	return repository + "/coredns:" + cmp.Or(i.CoreDNSTag, i.Version.CoreDNSTag())
}

// Pause returns the sandbox image.
func (i Images) Pause() string { return i.repository("") + "/pause:" + i.Version.PauseTag() }

// All returns every image that a control-plane node with its own etcd runs.
func (i Images) All() []string {
	return []string{
		i.Kubernetes("kube-apiserver"), i.Kubernetes("kube-controller-manager"), i.Kubernetes("kube-scheduler"),
		i.KubeProxy(), i.CoreDNS(), i.Pause(), i.Etcd(),
	}
}
