package repair

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	toolCheckName = "etcd-tool-check"
	toolCheckFile = toolCheckName + ".yaml"
	// toolCheckEnd names the check's last container. CRI-O makes no container for
	// a missing program, so only this one shows that the kubelet has tried the others.
	toolCheckEnd = "end"
	// toolCheckFlag goes after a restore's arguments. The tool then changes
	// nothing, and exits with 0 only if it knows all of them.
	toolCheckFlag = "--help"

	toolRemedy = "Give Image (--image) an etcd image of the member's minor version that has etcdutl, as the official ones have from 3.6.5-0, " +
		"or give Etcdutl (--etcdutl) that version's etcdutl on this node"
)

// restoreTools are in order of preference.
var restoreTools = []string{etcd.Etcdutl, etcd.Etcdctl}

// findTool returns a program that it has seen accept the restore's arguments.
// A tag says too little: images of one version differ, and registries retag.
func (r *etcdRestore) findTool(ctx context.Context) (program string, err error) {
	if r.opts.Etcdutl != "" {
		if err = r.runToolOnNode(ctx, toolCheckFlag); err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w: %w\n%s", ErrNoRestoreTool, err, toolRemedy)
		}
		return r.opts.Etcdutl, err
	}
	pod, err := r.toolCheckPod()
	if err != nil {
		return "", err
	}
	image := pod.Spec.Containers[0].Image
	if err := r.pullToolImage(ctx, image); err != nil {
		return "", err
	}
	err = r.Do(ctx, "check that "+image+" has an etcdutl or etcdctl that restores, and refuse if not", func(ctx context.Context) error {
		r.Progress("looking for a tool to restore with in %s", image)
		return r.withKubelet(ctx, func() (err error) {
			if program, err = r.runToolCheck(ctx, pod); err == nil {
				r.Progress("%s from %s can restore", program, image)
			}
			return err
		})
	})
	return program, err
}

// toolCheckPod is the restore's pod without its volumes, and with a container for each tool.
func (r *etcdRestore) toolCheckPod() (*corev1.Pod, error) {
	pod, err := r.job().Pod()
	if err != nil {
		return nil, err
	}
	// A kubelet that has never reached an API server holds on to a removed pod,
	// and starts no other of that name.
	pod.Name = toolCheckName + "-" + strings.ToLower(rand.Text()[:6])
	restore := pod.Spec.Containers[0]
	pod.Spec.Containers, pod.Spec.Volumes = nil, nil
	add := func(name string, command ...string) {
		container := restore
		container.Name, container.Command, container.VolumeMounts = name, command, nil
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	for _, tool := range restoreTools {
		add(tool, slices.Concat([]string{tool}, restore.Command[1:], []string{toolCheckFlag})...)
	}
	add(toolCheckEnd, "etcd", "--version")
	return pod, nil
}

// pullToolImage fails at once where the kubelet would go on trying.
func (r *etcdRestore) pullToolImage(ctx context.Context, image string) error {
	runtime, err := r.Runtime()
	if err != nil {
		return err
	}
	if has, err := runtime.HasImage(ctx, image); err != nil || has {
		return err
	}
	r.Progress("pulling %s", image)
	if err = runtime.PullImage(ctx, image); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %s is not on this node: %w\nPull or import it by hand, or give Etcdutl (--etcdutl) an etcdutl on this node", ErrNoRestoreTool, image, err)
	}
	return err
}

// withKubelet starts a stopped kubelet for as long as do takes. A stopped etcd
// stays stopped: on an emptied data directory it would serve an empty cluster.
func (r *etcdRestore) withKubelet(ctx context.Context, do func() error) error {
	active, err := r.Host.Services.Active(ctx, kubelet.Service)
	if err != nil {
		return err
	} else if active {
		return do()
	}
	_, pods, err := restart.Pods(ctx, r.Node, staticpod.Etcd)
	if err == nil && !slices.ContainsFunc(pods, func(pod cri.Pod) bool {
		return slices.ContainsFunc(pod.Containers, func(run cri.Container) bool { return run.State == cri.Running })
	}) {
		err = r.park(ctx, staticpod.Etcd)
	}
	if err == nil {
		err = r.Host.Services.Start(ctx, kubelet.Service)
	}
	if err != nil {
		return err
	}
	if err = do(); ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	return errors.Join(err, r.Host.Services.Stop(ctx, kubelet.Service))
}

// undoToolCheck puts back the manifest that withKubelet parked. If that run was
// interrupted the kubelet still runs, and would start the etcd that was stopped.
func (r *etcdRestore) undoToolCheck(ctx context.Context) error {
	if parked, err := r.holds(ctx, staticpod.DefaultManifestsDir, etcd.ParkedName(staticpod.Etcd)); err != nil || !parked {
		return err
	}
	if err := r.Host.Services.Stop(ctx, kubelet.Service); err != nil {
		return err
	}
	return r.unpark(ctx, staticpod.Etcd)
}

func (r *etcdRestore) runToolCheck(ctx context.Context, pod *corev1.Pod) (program string, err error) {
	runtime, err := r.Runtime()
	if err != nil {
		return "", err
	}
	manifest, err := staticpod.Marshal(pod)
	if err != nil {
		return "", err
	}
	defer r.removeToolCheck(ctx, runtime)
	if err := r.Manifests().Write(ctx, toolCheckFile, manifest, store.Private); err != nil {
		return "", err
	}
	// Not r.Wait, which would end at the very faults that the restore is to mend.
	limited, cancel := context.WithTimeout(ctx, r.Config.Timeouts().ControlPlaneComponentHealthCheck)
	defer cancel()
	image, runs := pod.Spec.Containers[0].Image, map[string]cri.Container{}
	err = wait.For(limited, func(ctx context.Context) error {
		sandboxes, err := sandboxesNamed(ctx, runtime, pod.Name)
		for _, sandbox := range sandboxes {
			for _, run := range sandbox.Containers {
				runs[run.Name] = run
			}
		}
		var known bool
		if program, known = workingTool(runs); known {
			return nil
		}
		return errors.Join(fmt.Errorf("the kubelet has not run the pod %s: see its log, or give Etcdutl (--etcdutl) an etcdutl on this node", pod.Name), err)
	})
	if err != nil {
		return "", fmt.Errorf("look for a tool to restore with in %s: %w", image, err)
	} else if program != "" {
		return program, nil
	}
	var reasons []string
	for _, tool := range restoreTools {
		reason := tool + " could not be started"
		if run := runs[tool]; run.State == cri.Exited {
			reason = fmt.Sprintf("%s exited with status %d: %s", tool, run.ExitCode, r.whyFailed(ctx, run))
		}
		reasons = append(reasons, reason)
	}
	return "", fmt.Errorf("%w in %s:\n  %s\n%s", ErrNoRestoreTool, image, strings.Join(reasons, "\n  "), toolRemedy)
}

// workingTool returns the first tool that has passed, or "" if none will. known
// is false while it is too early to say. The kubelet starts containers in order.
func workingTool(runs map[string]cri.Container) (program string, known bool) {
	_, allTried := runs[toolCheckEnd]
	for _, tool := range restoreTools {
		switch run, made := runs[tool]; {
		case run.State == cri.Exited && run.ExitCode == 0:
			return tool, true
		case made && run.State != cri.Exited, !made && !allTried:
			return "", false
		}
	}
	return "", true
}

// removeToolCheck cleans up even after an interrupt. What it misses is harmless:
// the next restore removes the manifest, and the kubelet the pod.
func (r *etcdRestore) removeToolCheck(ctx context.Context, runtime cri.Runtime) {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if ctx.Err() != nil {
		ctx = brief
	}
	if err := r.Manifests().Remove(ctx, toolCheckFile); err != nil {
		r.Warn("delete %s: %v", store.Locate(r.Manifests(), toolCheckFile), err)
	}
	sandboxes, _ := sandboxesNamed(ctx, runtime, toolCheckName)
	for _, sandbox := range sandboxes {
		_ = errors.Join(runtime.StopPod(ctx, sandbox.ID), runtime.RemovePod(ctx, sandbox.ID))
	}
}

func sandboxesNamed(ctx context.Context, runtime cri.Runtime, prefix string) ([]cri.Pod, error) {
	pods, err := runtime.Pods(ctx, metav1.NamespaceSystem)
	return slices.DeleteFunc(pods, func(pod cri.Pod) bool { return !strings.HasPrefix(pod.Name, prefix+"-") }), err
}
