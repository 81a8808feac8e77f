package clustertest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// RunDeployment stands in for a kubelet: it starts the first container of a
// Deployment, such as package selfhosted makes, as a local process. args replace
// the flags of the same name; give those that keep it on loopback and free ports.
//
// Each mount becomes a [Cluster.VolumeDir], and the flags follow. A claim keeps
// what it held, a projected volume gets the items of this cluster's Secrets, and
// any other starts empty. The process ends with ctx.
func (c *Cluster) RunDeployment(ctx context.Context, d *appsv1.Deployment, args ...staticpod.Arg) (*Process, error) {
	spec := d.Spec.Template.Spec.DeepCopy()
	if len(spec.Containers) == 0 || len(spec.Containers[0].Command) == 0 {
		return nil, fmt.Errorf("deployment %s: only a container with a command can run as a process", d.Name)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: d.Name}, Spec: corev1.PodSpec{Containers: spec.Containers[:1]}}
	container := &pod.Spec.Containers[0]
	for _, volume := range spec.Volumes {
		if err := c.fill(ctx, d, volume); err != nil {
			return nil, fmt.Errorf("deployment %s: volume %s: %w", d.Name, volume.Name, err)
		}
	}
	var moves []string
	for _, mount := range container.VolumeMounts {
		moves = append(moves, mount.MountPath, c.VolumeDir(d, mount.Name))
	}
	flags, move := staticpod.ArgsOf(pod), strings.NewReplacer(moves...)
	for i := range flags {
		flags[i].Value = move.Replace(flags[i].Value)
	}
	container.Command, container.Args = container.Command[:1], flags.With(args...).Strings()
	return Run(ctx, c.Programs, pod, RunOptions{Log: c.log})
}

// VolumeDir returns the folder in which [Cluster.RunDeployment] keeps a volume.
func (c *Cluster) VolumeDir(d *appsv1.Deployment, volume string) string {
	// It is short, as the path of a Unix socket in it must be.
	name := sha256.Sum256([]byte(d.Namespace + "/" + d.Name + "/" + volume))
	return filepath.Join(c.Dir, fmt.Sprintf("volume-%.4x", name))
}

// MarkRolledOut stands in for the controller manager and the kubelets: it says,
// in a Deployment's status, that all the pods of that generation are available.
func (c *Cluster) MarkRolledOut(ctx context.Context, d *appsv1.Deployment) error {
	status := fmt.Appendf(nil, `{"status": {"observedGeneration": %d, "replicas": %[2]d, "updatedReplicas": %[2]d, "readyReplicas": %[2]d, "availableReplicas": %[2]d}}`,
		d.Generation, *cmp.Or(d.Spec.Replicas, new(int32(1))))
	_, err := c.Client.AppsV1().Deployments(d.Namespace).Patch(ctx, d.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}

func (c *Cluster) fill(ctx context.Context, d *appsv1.Deployment, volume corev1.Volume) error {
	dir := c.VolumeDir(d, volume.Name)
	if volume.PersistentVolumeClaim == nil {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil || volume.Projected == nil {
		return err
	}
	for _, source := range volume.Projected.Sources {
		if source.Secret == nil {
			continue
		}
		secret, err := c.Client.CoreV1().Secrets(d.Namespace).Get(ctx, source.Secret.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, item := range source.Secret.Items {
			data, found := secret.Data[item.Key]
			if !found {
				return fmt.Errorf("the Secret %s has no key %s", secret.Name, item.Key)
			}
			if err := store.Dir(dir).Write(ctx, item.Path, data, store.Private); err != nil {
				return err
			}
		}
	}
	return nil
}
