package restart

import (
	"context"
	"encoding/base64"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// standInAnnotation makes a pod a stand-in. Its value differs each time, for
// the kubelet tells static pods apart by their content.
const standInAnnotation = "kubeboot.io/stand-in"

// originalComment starts a stand-in's last line, which the kubelet disregards.
const originalComment = "# stands for: "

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

// load changes nothing. With no pod, the job is to run the present one again.
func (r *round) load(ctx context.Context, component staticpod.Component, pod *corev1.Pod) (*job, error) {
	j := &job{component: component, stopped: map[string]bool{}, change: store.Change{Action: store.Unchanged}}
	old, err := staticpod.Read(ctx, r.Manifests(), component)
	if err == nil {
		j.old = Itself(old)
		j.oldData, err = r.Manifests().Read(ctx, component.FileName())
	}
	if err != nil && (pod == nil || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	trial := store.NewOverlay(r.Manifests())
	if old != nil && metav1.HasAnnotation(old.ObjectMeta, standInAnnotation) {
		j.change = store.Change{Action: store.Updated, Reason: "it was a stand-in"}
		if j.oldData, err = putBack(ctx, trial, j); err != nil {
			return nil, err
		}
	}
	if j.pod = j.old; pod != nil {
		j.pod = Itself(pod)
		changes, err := staticpod.Ensure(ctx, trial, j.pod)
		if err != nil {
			return nil, err
		}
		if changes[0].Action != store.Unchanged {
			j.change = changes[0]
		}
	}
	if j.data, err = trial.Read(ctx, component.FileName()); err != nil {
		return nil, err
	}
	j.change.Name = path.Join(staticpod.DefaultManifestsDir, component.FileName())
	return j, nil
}

// putBack writes the manifest that a stand-in stands for: the very file, with
// its comments and unknown fields, unless the stand-in has been edited since.
func putBack(ctx context.Context, manifests store.Store, j *job) ([]byte, error) {
	_, encoded, _ := strings.Cut(string(j.oldData), originalComment)
	original, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err := manifests.Write(ctx, j.component.FileName(), original, store.Private); err != nil {
		return nil, err
	}
	if pod, err := staticpod.Read(ctx, manifests, j.component); err != nil || !equality.Semantic.DeepEqual(pod, j.old) {
		if _, err := staticpod.Ensure(ctx, manifests, j.old); err != nil {
			return nil, err
		}
	}
	return manifests.Read(ctx, j.component.FileName())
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
	data = append(data, originalComment+base64.StdEncoding.EncodeToString(j.oldData)+"\n"...)
	return r.Manifests().Write(ctx, j.component.FileName(), data, store.Private)
}

// write puts the job's manifest in place, and reports it once.
func (r *round) write(ctx context.Context, j *job) error {
	if _, err := store.Put(ctx, r.Manifests(), j.component.FileName(), j.data, store.Private); err != nil {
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
			err = errors.Join(err, r.Manifests().Write(ctx, j.component.FileName(), j.oldData, store.Private))
		}
	}
	return err
}
