package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/internal/containerlog"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	toolPod = staticpod.Component(etcd.RestorePodName)
	// toolTimeout is for a database of etcd's greatest size on a slow disk.
	toolTimeout = 30 * time.Minute
	// toolWords is how much of the tool's output an error quotes.
	toolWords = 1000
	// toolLogSize reaches back past the usage that etcdctl prints after its error.
	toolLogSize = 32 << 10
)

// manifest returns a component's pod, parked or not.
func (r *etcdRestore) manifest(ctx context.Context, component staticpod.Component) (*corev1.Pod, error) {
	unparked := store.NewOverlay(r.Manifests())
	if err := etcdMoveFile(ctx, unparked, etcd.ParkedName(component), component.FileName()); err != nil {
		return nil, err
	}
	return staticpod.Read(ctx, unparked, component)
}

// etcdMoveFile does nothing if there is no such file.
func etcdMoveFile(ctx context.Context, files store.Store, from, to string) error {
	data, err := files.Read(ctx, from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = files.Write(ctx, to, data, store.Private)
	}
	if err != nil {
		return err
	}
	return files.Remove(ctx, from)
}

// halt stops the kubelet, the control plane and the tool. The manifests are
// parked, so that not even a reboot starts etcd while its data is on the move.
// The API server and the controllers go too, for their caches hold the old data.
func (r *etcdRestore) halt(ctx context.Context) error {
	if err := r.Host.Services.Stop(ctx, kubelet.Service); err != nil {
		return err
	}
	if _, err := store.Delete(ctx, r.Manifests(), toolPod.FileName()); err != nil {
		return err
	}
	for _, component := range staticpod.Components() {
		if err := r.park(ctx, component); err != nil {
			return err
		}
	}
	return restart.RemovePods(ctx, r.Node, append(staticpod.Components(), toolPod)...)
}

// release undoes halt. etcd's manifest comes last, as the sign of an unfinished restore.
func (r *etcdRestore) release(ctx context.Context) error {
	for _, component := range []staticpod.Component{staticpod.Scheduler, staticpod.ControllerManager, staticpod.APIServer, staticpod.Etcd} {
		if err := r.unpark(ctx, component); err != nil {
			return err
		}
	}
	return r.Host.Services.Start(ctx, kubelet.Service)
}

func (r *etcdRestore) park(ctx context.Context, component staticpod.Component) error {
	return etcdMoveFile(ctx, r.Manifests(), component.FileName(), etcd.ParkedName(component))
}

func (r *etcdRestore) unpark(ctx context.Context, component staticpod.Component) error {
	return etcdMoveFile(ctx, r.Manifests(), etcd.ParkedName(component), component.FileName())
}

func (r *etcdRestore) runTool(ctx context.Context) error {
	job := r.job()
	tool := cmp.Or(job.Program, "etcdutl or etcdctl") // a dry run has not seen which
	return r.Do(ctx, fmt.Sprintf("restore %s into %s with %s", job.Source, job.Target, tool), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, toolTimeout)
		defer cancel()
		err := r.Host.Disk.MakePrivateDir(ctx, r.member.DataDir)
		if err != nil {
			return err
		}
		if r.opts.Etcdutl == "" {
			err = r.runToolPod(ctx, job)
		} else {
			err = r.runToolOnNode(ctx)
		}
		if err != nil {
			return err
		}
		if made, err := r.holds(ctx, job.Target+"/member/snap", "db"); err != nil || made {
			return err
		}
		return fmt.Errorf("%s reported success, but made no database in %s", tool, job.Target)
	})
}

func (r *etcdRestore) runToolOnNode(ctx context.Context, more ...string) error {
	args, err := r.job().Args()
	if err != nil {
		return err
	}
	if out, err := r.Host.Run(ctx, r.opts.Etcdutl, append(args, more...)...); err != nil {
		return fmt.Errorf("run %s: %w: %s", r.opts.Etcdutl, err, toolError(string(out)))
	}
	return nil
}

func (r *etcdRestore) runToolPod(ctx context.Context, job etcd.Restore) error {
	pod, err := job.Pod()
	if err != nil {
		return err
	}
	if _, err := staticpod.Ensure(ctx, r.Manifests(), pod); err != nil {
		return err
	}
	if err := r.Host.Services.Start(ctx, kubelet.Service); err != nil {
		return err
	}
	var run cri.Container
	until := func(states ...cri.State) func(context.Context) error {
		return func(ctx context.Context) error {
			return wait.For(ctx, func(ctx context.Context) error {
				_, pods, err := restart.Pods(ctx, r.Node, toolPod)
				for _, pod := range pods {
					if len(pod.Containers) > 0 && slices.Contains(states, pod.Containers[0].State) {
						run = pod.Containers[0]
						return nil
					}
				}
				return errors.Join(fmt.Errorf("the pod %s is not %s", toolPod, states[0]), err)
			})
		}
	}
	if err := r.Wait(ctx, r.Config.Timeouts().ControlPlaneComponentHealthCheck, until(cri.Running, cri.Exited)); err != nil {
		return err
	}
	if err := r.Wait(ctx, toolTimeout, until(cri.Exited)); err != nil || run.ExitCode == 0 {
		return err
	}
	tool := pod.Spec.Containers[0]
	return fmt.Errorf("%s from %s exited with status %d: %s", tool.Command[0], tool.Image, run.ExitCode, r.whyFailed(ctx, run))
}

func (r *etcdRestore) whyFailed(ctx context.Context, run cri.Container) string {
	out, _ := r.Host.Tail(ctx, run.LogPath, toolLogSize) // one that could not start has no log
	return toolError(run.Message + "\n" + containerlog.Text(out))
}

// toolError returns the line in which a tool names its error, or else the end of its output.
func toolError(output string) string {
	if _, rest, named := strings.Cut(output, "Error: "); named {
		output, _, _ = strings.Cut(rest, "\n")
	}
	return diagnose.Scrub(strings.TrimSpace(output[max(0, len(output)-toolWords):]))
}

func (r *etcdRestore) awaitControlPlane(ctx context.Context) error {
	var pods []*corev1.Pod
	for _, component := range staticpod.Components() {
		if pod, err := r.manifest(ctx, component); err == nil {
			pods = append(pods, pod)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return r.Wait(ctx, r.Config.Timeouts().ControlPlaneComponentHealthCheck, func(ctx context.Context) error {
		return wait.ControlPlane(ctx, pods, wait.Options{Dial: r.Host.Dial, IgnoreKubelet: true})
	})
}
