package secretstore

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// What Cluster API marks a cluster's Secrets with.
const (
	ClusterAPIType  corev1.SecretType = "cluster.x-k8s.io/secret"
	ClusterAPILabel string            = "cluster.x-k8s.io/cluster-name"
)

// Place is where one file is kept.
type Place struct{ Secret, Key string }

// Layout maps files to Secrets and keys. It is plain data: change what
// [ClusterAPI] or [OneSecret] returns, or write your own.
//
// Files are named as packages pki and kubeconfig name them: "ca.crt",
// "etcd/ca.key", "admin.conf". One store holds both kinds.
type Layout struct {
	// Files gives files a place each.
	Files map[string]Place
	// Rest is the Secret of every other file, whose key is its name with "_"
	// for each slash. So that no two files share a key, a name that has a "_"
	// of its own must be in Files. Without Rest, other files cannot be written.
	Rest string
	// Type is the type of new Secrets. Empty means Opaque.
	Type corev1.SecretType
	// Types makes exceptions to Type, by the Secret's name.
	Types map[string]corev1.SecretType
	// Labels are put on new Secrets.
	Labels map[string]string
}

// OneSecret keeps every file in the named Secret.
func OneSecret(name string) Layout { return Layout{Rest: name} }

// ClusterAPI is the layout in which Cluster API keeps a cluster's PKI:
//
//	CLUSTER-ca                     ca.crt and ca.key, as tls.crt and tls.key
//	CLUSTER-etcd                   etcd/ca.crt and etcd/ca.key, likewise
//	CLUSTER-proxy                  front-proxy-ca.crt and .key, likewise
//	CLUSTER-sa                     sa.pub and sa.key, likewise
//	CLUSTER-apiserver-etcd-client  apiserver-etcd-client.crt and .key, likewise
//	CLUSTER-kubeconfig             admin.conf, as value
//
// The cluster in admin.conf is named CLUSTER, whatever other options say,
// because Cluster API looks it up by that name to renew the kubeconfig.
//
// Cluster API leaves the other certificates and kubeconfigs to its machines.
// Here they go to CLUSTER-certs, which it does not read. It takes Secrets of
// [ClusterAPIType] for its controllers' own work: clear Type to have them
// count as supplied by the user.
func ClusterAPI(cluster string) Layout {
	l := Layout{
		Files:  map[string]Place{"admin.conf": {cluster + kubeconfigSuffix, kubeconfigKey}},
		Rest:   cluster + "-certs",
		Type:   ClusterAPIType,
		Types:  map[string]corev1.SecretType{},
		Labels: map[string]string{ClusterAPILabel: cluster},
	}
	for suffix, public := range map[string]string{
		"-ca": "ca.crt", "-etcd": "etcd/ca.crt", "-proxy": "front-proxy-ca.crt", "-sa": "sa.pub",
		"-apiserver-etcd-client": "apiserver-etcd-client.crt",
	} {
		l.Files[public] = Place{cluster + suffix, corev1.TLSCertKey}
		l.Files[strings.TrimSuffix(public, path.Ext(public))+".key"] = Place{cluster + suffix, corev1.TLSPrivateKeyKey}
	}
	return l
}

// Secrets returns the sorted names of the layout's Secrets.
func (l Layout) Secrets() []string {
	var names []string
	if l.Rest != "" {
		names = append(names, l.Rest)
	}
	for _, place := range l.Files {
		names = append(names, place.Secret)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Place returns the Secret and the key that hold a file. The error matches [ErrNoPlace].
func (l Layout) Place(file string) (Place, error) {
	name := clean(file)
	if place, ok := l.Files[name]; ok {
		return place, nil
	}
	place := Place{l.Rest, strings.ReplaceAll(name, "/", "_")}
	var why string
	switch other := l.fileAt(place); {
	case l.Rest == "":
		why = "it is not listed, and there is no Secret for the rest"
	case !fs.ValidPath(name) || len(validation.IsConfigMapKey(place.Key)) > 0:
		why = `a Secret's key holds only letters, digits, "-" and ".", 253 at most`
	case other != name:
		why = fmt.Sprintf("it cannot have the key %s of Secret %s to itself", place.Key, place.Secret)
	default:
		return place, nil
	}
	return Place{}, fmt.Errorf("%w for %.300q: %s: add it to Layout.Files", ErrNoPlace, file, why)
}

// fileAt is the reverse of Place. It returns "" for a key that is no file.
func (l Layout) fileAt(place Place) string {
	for name, listed := range l.Files {
		if listed == place {
			return name
		}
	}
	name := strings.ReplaceAll(place.Key, "_", "/")
	if _, elsewhere := l.Files[name]; elsewhere || place.Secret != l.Rest || !fs.ValidPath(name) {
		return ""
	}
	return name
}

func clean(name string) string { return path.Clean(strings.TrimLeft(name, "/")) }

func (l Layout) check() error {
	var errs []error
	refuse := func(what, value string, problems ...string) {
		if len(problems) > 0 {
			errs = append(errs, fmt.Errorf("%w: %s %.300q: %s", ErrInvalid, what, value, strings.Join(problems, "; ")))
		}
	}
	secrets := l.Secrets()
	if len(secrets) == 0 {
		return fmt.Errorf("%w: the layout names no Secret", ErrInvalid)
	}
	for _, name := range secrets {
		refuse("Secret name", name, validation.IsDNS1123Subdomain(name)...)
	}
	taken := map[Place]string{}
	for _, name := range slices.Sorted(maps.Keys(l.Files)) {
		place := l.Files[name]
		refuse("key", place.Key, validation.IsConfigMapKey(place.Key)...)
		if !fs.ValidPath(name) || name == "." {
			refuse("file", name, `write it as in "etcd/ca.crt"`)
		}
		if other, ok := taken[place]; ok {
			refuse("file", name, fmt.Sprintf("%s has the key %s of Secret %s too", other, place.Key, place.Secret))
		}
		taken[place] = name
	}
	for name := range l.Types {
		if !slices.Contains(secrets, name) {
			refuse("type for Secret", name, "no file is kept there")
		}
	}
	for key, value := range l.Labels {
		refuse("label", key+"="+value, append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)...)
	}
	return errors.Join(errs...)
}
