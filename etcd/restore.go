package etcd

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	// DefaultRevisionBump is more than a week of a thousand writes a second.
	DefaultRevisionBump = 1_000_000_000
	// RestorePodName names the pod that [Restore.Pod] returns, and its container.
	RestorePodName = "etcd-restore"
)

// The programs that restore a snapshot. They take the same arguments.
const (
	// Etcdutl is missing from Kubernetes' etcd images up to 3.5.21-0, and from 3.6.4-0.
	Etcdutl = "etcdutl"
	// Etcdctl restores only before etcd 3.6.
	Etcdctl = "etcdctl"
)

// Restore is one run of etcd's own restore tool, which makes the data of a new
// cluster with one member. The revision jumps ahead and all before it counts
// as compacted, so that every watcher lists again.
type Restore struct {
	// Member is the pod of the member that will use the data.
	Member *corev1.Pod
	// Source is the snapshot's path on the node.
	Source string
	// FromDatabase says that Source is the file member/snap/db of a member that
	// is stopped, which has no checksum.
	FromDatabase bool
	// Target is the path on the node of the data directory to make. It must not
	// exist, and the folder above it must.
	Target string
	// RevisionBump defaults to [DefaultRevisionBump].
	RevisionBump uint64
	// Image is what [Restore.Pod] runs. The default is the member's, which has
	// the member's version.
	Image string
	// Program is the tool in that image: [Etcdutl], the default, or [Etcdctl].
	Program string
}

// Args returns the tool's arguments. They differ each time, to give the cluster
// an ID that the members of the old one do not take for theirs.
func (r Restore) Args() ([]string, error) {
	if r.Member == nil || len(r.Member.Spec.Containers) == 0 || !path.IsAbs(r.Source) || !path.IsAbs(r.Target) {
		return nil, errors.New("restore etcd: give the member's pod, and absolute paths for Source and Target")
	}
	flags := staticpod.ArgsOf(r.Member)
	name, _ := flags.Get("name")
	peerURLs, _ := flags.Get("initial-advertise-peer-urls")
	if name == "" || peerURLs == "" {
		return nil, errors.New("restore etcd: the member's pod lacks --name or --initial-advertise-peer-urls")
	}
	if dir, _ := flags.Get("wal-dir"); dir != "" {
		return nil, fmt.Errorf("restore etcd: %w for a member with --wal-dir; run etcdutl by hand", errors.ErrUnsupported)
	}
	args := []string{
		"snapshot", "restore", r.Source, "--data-dir=" + r.Target, "--name=" + name,
		"--initial-advertise-peer-urls=" + peerURLs,
		"--initial-cluster=" + name + "=" + strings.ReplaceAll(peerURLs, ",", ","+name+"="),
		"--initial-cluster-token=" + rand.Text(),
		fmt.Sprint("--bump-revision=", cmp.Or(r.RevisionBump, DefaultRevisionBump)), "--mark-compacted",
	}
	if r.FromDatabase {
		args = append(args, "--skip-hash-check")
	}
	return args, nil
}

// Pod returns a static pod that runs the tool once. Not every image has one, so
// try it before you stop etcd: with --help after its arguments, it changes
// nothing, and exits with 0 only if it knows them all.
func (r Restore) Pod() (*corev1.Pod, error) {
	if _, err := r.Args(); err != nil {
		return nil, err
	}
	inside := r
	inside.Source, inside.Target = "/restore/source", "/restore/data/"+path.Base(r.Target)
	args, err := inside.Args()
	if err != nil {
		return nil, err
	}
	volume := func(name, onNode string, kind corev1.HostPathType) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: onNode, Type: &kind}}}
	}
	member := r.Member.Spec.DeepCopy()
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: RestorePodName, Namespace: metav1.NamespaceSystem},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, HostNetwork: true,
			Priority: member.Priority, PriorityClassName: member.PriorityClassName, SecurityContext: member.SecurityContext,
			Containers: []corev1.Container{{
				Name: RestorePodName, Command: append([]string{cmp.Or(r.Program, Etcdutl)}, args...),
				// A second pull could fail, or bring another image than the one that was tried.
				Image: cmp.Or(r.Image, member.Containers[0].Image), ImagePullPolicy: corev1.PullIfNotPresent,
				SecurityContext: member.Containers[0].SecurityContext,
				VolumeMounts: []corev1.VolumeMount{
					{Name: "source", MountPath: inside.Source, ReadOnly: true},
					{Name: "data", MountPath: path.Dir(inside.Target)},
				},
			}},
			Volumes: []corev1.Volume{
				volume("source", r.Source, corev1.HostPathFile),
				volume("data", path.Dir(r.Target), corev1.HostPathDirectory),
			},
		},
	}, nil
}

// ParkedName is what a component's manifest is called while a restore keeps it
// from running. The kubelet passes over a name that starts with a dot.
func ParkedName(component staticpod.Component) string {
	return "." + component.FileName() + ".restore"
}
