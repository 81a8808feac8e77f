package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// boot runs every step for real.
func boot(ctx context.Context, opts clustertest.Options, keep bool) (err error) {
	dir, remove, err := clustertest.TempDir()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()
	layout, err := clustertest.NewLayout(dir, opts)
	if err != nil {
		return err
	}
	plane := &controlPlane{layout: layout, files: store.Dir(dir)}
	servers := &servers{plane: plane, opts: opts}
	defer servers.stop()

	start := time.Now()
	if err := runSteps(ctx, step{"programs", servers.find}); err != nil {
		return err
	}
	if err := runSteps(ctx, plane.fileSteps()...); err != nil {
		return err
	}
	if plane.client, err = connect(ctx, plane.files); err != nil {
		return err
	}
	if err := runSteps(ctx, slices.Concat(servers.steps(), plane.clusterSteps())...); err != nil {
		return err
	}
	// The node is told the address, the token and the pin, and nothing else.
	node := &node{invitation: plane.invitation}
	if err := runSteps(ctx, node.steps()...); err != nil {
		return err
	}
	fmt.Printf("%6.2fs  in all\n", time.Since(start).Seconds())
	if !keep {
		return nil
	}
	path := filepath.Join(dir, kubeconfig.SuperAdminFile)
	fmt.Printf("\nkubeconfig: %s\nTry: %q --kubeconfig %q get nodes\nPress Ctrl-C to stop.\n", path, servers.programs.Path("kubectl"), path)
	return servers.watch(ctx)
}

func connect(ctx context.Context, files store.Store) (kubernetes.Interface, error) {
	admin, err := kubeconfig.Load(ctx, files, kubeconfig.SuperAdminFile)
	if err != nil {
		return nil, err
	}
	config, err := admin.REST()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// servers stands in for the kubelet: it runs the pods' commands as processes.
type servers struct {
	plane    *controlPlane
	opts     clustertest.Options
	programs clustertest.Programs
	running  []*clustertest.Process
}

func (s *servers) find(ctx context.Context) (_ string, err error) {
	s.programs, err = clustertest.FindPrograms(ctx, clustertest.ProgramOptions{
		Version: s.opts.Version, Dir: s.opts.ProgramsDir,
		Names:      []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"},
		OnProgress: func(message string) { fmt.Fprintln(os.Stderr, message) },
	})
	return fmt.Sprintf("Kubernetes %s in %s", s.programs.Version, filepath.Dir(s.programs.Path("kubectl"))), err
}

// steps start each component once the one before it is ready.
func (s *servers) steps() (steps []step) {
	for _, pod := range s.plane.layout.Pods {
		steps = append(steps, step{pod.Name, func(ctx context.Context) (string, error) {
			process, err := clustertest.Run(ctx, s.programs, pod, clustertest.RunOptions{})
			if err != nil {
				return "", err
			}
			s.running = append(s.running, process)
			return fmt.Sprint("ready, as process ", process.PID()), process.Ready(ctx, wait.Options{CA: s.plane.ca.Bundle()})
		}})
	}
	return steps
}

// watch returns nil on an interrupt, or the last words of a component that exits.
func (s *servers) watch(ctx context.Context) error {
	exited := make(chan error, len(s.running))
	for _, process := range s.running {
		go func() {
			<-process.Done()
			exited <- process.Err()
		}()
	}
	if err := <-exited; ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *servers) stop() {
	for _, process := range s.running {
		process.Stop()
	}
}
