package repair

import (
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
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	etcdutlPod = staticpod.Component(etcd.RestorePodName)
	// etcdutlTimeout is for a database of etcd's greatest size on a slow disk.
	etcdutlTimeout = 30 * time.Minute
	// etcdutlWords is how much of etcdutl's output an error quotes.
	etcdutlWords = 1000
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

// halt stops the kubelet, the control plane and etcdutl. The manifests are
// parked, so that not even a reboot starts etcd while its data is on the move.
// The API server and the controllers go too, for their caches hold the old data.
func (r *etcdRestore) halt(ctx context.Context) error {
	if err := r.Host.Services.Stop(ctx, kubelet.Service); err != nil {
		return err
	}
	if _, err := store.Delete(ctx, r.Manifests(), etcdutlPod.FileName()); err != nil {
		return err
	}
	for _, component := range staticpod.Components() {
		if err := etcdMoveFile(ctx, r.Manifests(), component.FileName(), etcd.ParkedName(component)); err != nil {
			return err
		}
	}
	return restart.RemovePods(ctx, r.Node, append(staticpod.Components(), etcdutlPod)...)
}

// release undoes halt. etcd's manifest comes last, as the sign of an unfinished restore.
func (r *etcdRestore) release(ctx context.Context) error {
	for _, component := range []staticpod.Component{staticpod.Scheduler, staticpod.ControllerManager, staticpod.APIServer, staticpod.Etcd} {
		if err := etcdMoveFile(ctx, r.Manifests(), etcd.ParkedName(component), component.FileName()); err != nil {
			return err
		}
	}
	return r.Host.Services.Start(ctx, kubelet.Service)
}

func (r *etcdRestore) runEtcdutl(ctx context.Context) error {
	job := r.job()
	return r.Do(ctx, fmt.Sprintf("restore %s into %s with etcdutl", job.Source, job.Target), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, etcdutlTimeout)
		defer cancel()
		if err := r.Host.Disk.MakePrivateDir(ctx, r.member.DataDir); err != nil {
			return err
		}
		if r.opts.Etcdutl == "" {
			return r.runEtcdutlPod(ctx, job)
		}
		args, err := job.Args()
		if err != nil {
			return err
		}
		if out, err := r.Host.Run(ctx, r.opts.Etcdutl, args...); err != nil {
			return fmt.Errorf("run %s: %w: %s", r.opts.Etcdutl, err, diagnose.Scrub(string(out[max(0, len(out)-etcdutlWords):])))
		}
		return nil
	})
}

func (r *etcdRestore) runEtcdutlPod(ctx context.Context, job etcd.Restore) error {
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
				_, pods, err := restart.Pods(ctx, r.Node, etcdutlPod)
				for _, pod := range pods {
					if len(pod.Containers) > 0 && slices.Contains(states, pod.Containers[0].State) {
						run = pod.Containers[0]
						return nil
					}
				}
				return errors.Join(fmt.Errorf("the pod %s is not %s", etcdutlPod, states[0]), err)
			})
		}
	}
	if err := r.Wait(ctx, r.Config.Timeouts().ControlPlaneComponentHealthCheck, until(cri.Running, cri.Exited)); err != nil {
		return err
	}
	if err := r.Wait(ctx, etcdutlTimeout, until(cri.Exited)); err != nil || run.ExitCode == 0 {
		return err
	}
	out, _ := r.Host.Tail(ctx, run.LogPath, etcdutlWords) // one that could not start has no log
	return fmt.Errorf("etcdutl from %s exited with status %d: %s\nIf that image has no etcdutl, name one on the node with Etcdutl (--etcdutl)",
		pod.Spec.Containers[0].Image, run.ExitCode, diagnose.Scrub(strings.TrimSpace(run.Message+"\n"+string(out))))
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
