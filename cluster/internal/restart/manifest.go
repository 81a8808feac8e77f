package restart

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// standInAnnotation makes a pod a stand-in. Its value differs each time, for
// the kubelet tells static pods apart by their content.
const standInAnnotation = "kubeboot.io/stand-in"

// job is the restart of one static pod.
type job struct {
	component staticpod.Component
	// old is the pod from before, or nil, and oldData its manifest.
	old     *corev1.Pod
	oldData []byte
	// pod is what is to run, data its manifest, and change how that differs from the file.
	pod    *corev1.Pod
	data   []byte
	change store.Change

	// standIn is whether the manifest is a stand-in that this run wrote.
	standIn bool
	// retired is when the kubelet was seen to have stopped the old pod.
	retired time.Time
	// stopped holds the IDs of the containers that do not count as new.
	stopped map[string]bool
}

func (r *round) manifests() store.Store {
	return store.Sub(r.Host.Files, staticpod.DefaultManifestsDir)
}

// load changes nothing. With no pod, the job is to run the present one again.
func (r *round) load(ctx context.Context, component staticpod.Component, pod *corev1.Pod) (*job, error) {
	j := &job{component: component, stopped: map[string]bool{}, change: store.Change{Action: store.Unchanged}}
	old, err := staticpod.Read(ctx, r.manifests(), component)
	leftOver := err == nil && metav1.HasAnnotation(old.ObjectMeta, standInAnnotation)
	switch {
	case leftOver:
		j.old = Itself(old)
		j.oldData, err = staticpod.Marshal(j.old)
	case err == nil:
		j.old = old
		j.oldData, err = r.manifests().Read(ctx, component.FileName())
	case pod != nil && errors.Is(err, fs.ErrNotExist):
		err = nil
	}
	if err != nil {
		return nil, err
	}
	j.pod, j.data = j.old, j.oldData
	if pod != nil {
		j.pod = Itself(pod)
	}
	if pod != nil || leftOver {
		trial := store.NewOverlay(r.manifests())
		changes, err := staticpod.Ensure(ctx, trial, j.pod)
		if err != nil {
			return nil, err
		}
		j.change = changes[0]
		if j.data, err = trial.Read(ctx, j.change.Name); err != nil {
			return nil, err
		}
	}
	j.change.Name = path.Join(staticpod.DefaultManifestsDir, component.FileName())
	return j, nil
}

// Itself returns the pod that a stand-in stands for, or a copy of any other.
func Itself(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	delete(pod.Annotations, standInAnnotation)
	return pod
}

func (r *round) writeStandIn(ctx context.Context, j *job) error {
	pod := j.old.DeepCopy()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, standInAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	data, err := staticpod.Marshal(pod)
	if err != nil {
		return err
	}
	j.standIn = true
	return r.manifests().Write(ctx, j.component.FileName(), data, store.Private)
}

// write puts the job's manifest in place, and reports it once.
func (r *round) write(ctx context.Context, j *job) error {
	if _, err := store.Put(ctx, r.manifests(), j.component.FileName(), j.data, store.Private); err != nil {
		return err
	}
	if j.change.Action != store.Unchanged {
		r.Report(j.change)
	}
	j.standIn, j.change.Action = false, store.Unchanged
	return nil
}

// withdrawStandIns puts back the manifests that a failure has left retired.
func (r *round) withdrawStandIns(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for _, j := range r.jobs {
		if j.standIn {
			err = errors.Join(err, r.manifests().Write(ctx, j.component.FileName(), j.oldData, store.Private))
		}
	}
	return err
}
