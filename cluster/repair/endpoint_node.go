package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
	"github.com/kubeboot/kubeboot/wait"
)

// endpointAnnotation holds, on a Node, the id of the last change that it followed.
const endpointAnnotation = "kubeboot.io/endpoint-change"

// endpointReaders lists a node's kubeconfigs, each with the program that reads it once, at its start.
var endpointReaders = []struct{ file, program string }{
	{kubeconfig.AdminFile, ""},
	{kubeconfig.SuperAdminFile, ""},
	{kubeconfig.BootstrapKubeletFile, ""},
	{kubeconfig.ControllerManagerFile, string(staticpod.ControllerManager)},
	{kubeconfig.SchedulerFile, string(staticpod.Scheduler)},
	{kubeconfig.KubeletFile, kubelet.Service},
}

// followOnNode moves this node's kubeconfigs, and tells the cluster so.
func (m endpointMove) followOnNode(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	record, err := m.published(ctx, client)
	if err != nil {
		return err
	}
	if err := m.checkLive(ctx, n, record.ID); err != nil {
		return err
	}
	for _, reader := range endpointReaders {
		server := m.to
		if n.Config.IsControlPlane() && (reader.program != "" || reader.file == kubeconfig.BootstrapKubeletFile) {
			server = n.Config.LocalEndpoint()
		}
		if err := moveKubeconfig(ctx, n, path.Join(kubeconfig.DefaultDir, reader.file), reader.program, server); err != nil {
			return err
		}
	}
	_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), n.Config.Registration().Name, func(node *corev1.Node) error {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, endpointAnnotation, record.ID)
		return nil
	})
	n.Report(change)
	return err
}

// moveKubeconfig changes a file's server and restarts its program. An empty
// marker, there from before the first until after the second, makes a run that
// is cut short still owe the restart.
func moveKubeconfig(ctx context.Context, n *cluster.Node, file, program string, server endpoint.Endpoint) error {
	files, marker := n.Host.Files, path.Join(kubelet.Dir, "kubeboot-restart-v1-"+program)
	config, err := kubeconfig.Load(ctx, files, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if old, _ := config.Server(); old != server && !old.OnLoopback() {
		data, err := config.WithServer(server).Marshal()
		if err == nil && program != "" {
			err = files.Write(ctx, marker, nil, store.Private)
		}
		if err == nil {
			err = files.Write(ctx, file, data, store.Private)
		}
		if err != nil {
			return err
		}
		n.Report(store.Change{Name: file, Action: store.Updated, Reason: "the server is " + server.String()})
	}
	if _, err := files.Read(ctx, marker); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := restartKubeconfigReader(ctx, n, program); err != nil {
		return fmt.Errorf("restart %s: %w", program, err)
	}
	n.Report(store.Change{Name: program, Action: store.Updated, Reason: "restarted"})
	return files.Remove(ctx, marker)
}

func restartKubeconfigReader(ctx context.Context, n *cluster.Node, program string) error {
	settings, err := kubelet.ReadSettings(ctx, n.Host.Files)
	if err != nil {
		return err
	}
	opts := wait.Options{Dial: n.Host.Dial, Kubelet: settings.Health}
	if program == kubelet.Service {
		if err := n.Host.Services.Restart(ctx, program); err != nil || settings.Health.IsZero() {
			return err
		}
		return n.Wait(ctx, wait.DefaultTimeout, func(ctx context.Context) error { return wait.Kubelet(ctx, opts) })
	}
	manifest, err := staticpod.Read(ctx, store.Sub(n.Host.Files, staticpod.DefaultManifestsDir), staticpod.Component(program))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	runtime, err := n.Runtime()
	if err != nil {
		return err
	}
	pods, err := runtime.Pods(ctx, metav1.NamespaceSystem)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		// The kubelet starts it again, and mounts the new file.
		if pod.Name == program+"-"+n.Config.Registration().Name {
			if err := errors.Join(runtime.StopPod(ctx, pod.ID), runtime.RemovePod(ctx, pod.ID)); err != nil {
				return err
			}
		}
	}
	return n.Wait(ctx, wait.DefaultTimeout, func(ctx context.Context) error { return wait.Component(ctx, manifest, opts) })
}

// endpointFolders are where a node's settings for Kubernetes live.
var endpointFolders = []string{kubeconfig.DefaultDir, "/etc/cni/net.d", "/etc/systemd/system/kubelet.service.d"}

// search warns of what still names the old endpoint. What it cannot look at is
// a warning too: the change itself is complete.
func (m endpointMove) search(ctx context.Context, n *cluster.Node, client kubernetes.Interface) error {
	record, err := m.published(ctx, client)
	if err != nil {
		return err
	}
	places := slices.Concat(endpointFolders, []string{kubelet.ConfigPath, kubelet.FlagsPath, "/etc/default/kubelet", "/root/.kube/config"})
	for _, old := range record.From {
		// A host that stays in use is worth a mention only with the old port.
		query := MentionQuery{Endpoint: old, WithPort: old.Host() == m.to.Host()}
		var found []Mention
		var objectsErr error
		if n.Config.IsControlPlane() {
			found, objectsErr = query.InCluster(ctx, client)
		}
		// A node's files name the node itself for many other reasons.
		query.WithPort = query.WithPort || old.Host() == n.Config.LocalEndpoint().Host() || old.Host().String() == n.Config.Registration().Name
		inFiles, filesErr := query.InFiles(ctx, n.Host.Files, places...)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// etcd names its members after the nodes. And where the endpoint was this
		// API server's own address, some files are meant to keep it.
		inFiles = slices.DeleteFunc(inFiles, func(mention Mention) bool {
			return path.Base(mention.In) == staticpod.Etcd.FileName() || old == n.Config.LocalEndpoint() && keepsLocalServer(mention.In)
		})
		found = append(found, inFiles...)
		for _, mention := range found {
			n.Warn("%s still mentions %s", mention, old)
		}
		if err := errors.Join(objectsErr, filesErr); err != nil {
			n.Warn("the search for %s is incomplete: %s", old, strings.ReplaceAll(err.Error(), "\n", "; "))
		} else if len(found) == 0 {
			n.Progress("found no mention of %s", old)
		}
	}
	return nil
}

func keepsLocalServer(file string) bool {
	return slices.Contains([]string{
		kubeconfig.KubeletFile, kubeconfig.ControllerManagerFile, kubeconfig.SchedulerFile, staticpod.APIServer.FileName(),
	}, path.Base(file))
}
