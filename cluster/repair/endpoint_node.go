package repair

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// endpointAnnotation holds, on a Node, the id of the last change that it followed.
const endpointAnnotation = "kubeboot.io/endpoint-change"

// endpointReaders lists a node's kubeconfigs, each with the program that reads it once, at its start.
var endpointReaders = []struct {
	file    string
	program staticpod.Component
}{
	{kubeconfig.AdminFile, ""},
	{kubeconfig.SuperAdminFile, ""},
	{kubeconfig.BootstrapKubeletFile, ""},
	{kubeconfig.ControllerManagerFile, staticpod.ControllerManager},
	{kubeconfig.SchedulerFile, staticpod.Scheduler},
	{kubeconfig.KubeletFile, restart.Kubelet},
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
	if err := restart.Settle(ctx, n); err != nil {
		return err
	}
	_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), n.Config.Registration().Name, func(node *corev1.Node) error {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, endpointAnnotation, record.ID)
		return nil
	})
	n.Report(change)
	return err
}

// moveKubeconfig changes a file's server, and owes its program a restart.
func moveKubeconfig(ctx context.Context, n *cluster.Node, file string, program staticpod.Component, server endpoint.Endpoint) error {
	config, err := kubeconfig.Load(ctx, n.Host.Files, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if old, _ := config.Server(); old == server || old.OnLoopback() {
		return nil
	}
	data, err := config.WithServer(server).Marshal()
	if err == nil && program != "" {
		err = restart.Owe(ctx, n, program)
	}
	if err == nil {
		err = n.Host.Files.Write(ctx, file, data, store.Private)
	}
	if err == nil {
		n.Report(store.Change{Name: file, Action: store.Updated, Reason: "the server is " + server.String()})
	}
	return err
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
