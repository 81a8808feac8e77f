package selfhosted_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
	"github.com/kubeboot/kubeboot/wait"
)

func TestOnARealAPIServer(t *testing.T) {
	host := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{apiServer}})
	_, err := upsert.Objects(t.Context(), host.Client,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenants", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}},
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default", Namespace: "tenants"}})
	require.NoError(t, err)
	t.Run("the pods of every minor are restricted", func(t *testing.T) { testRestricted(t, host) })
	t.Run("Ensure goes in order, and writes only what differs", func(t *testing.T) { testEnsure(t, host) })
	t.Run("Ensure never trades etcd's data for none", func(t *testing.T) { testData(t, host) })
	t.Run("etcd may be plain HTTP or a Unix socket", func(t *testing.T) { testExternalEtcd(t, host) })
}

func testRestricted(t *testing.T, host *clustertest.Cluster) {
	admit := func(spec corev1.PodSpec) error {
		_, err := host.Client.CoreV1().Pods("tenants").Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod"}, Spec: spec},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	opts := options()
	secrets := filled(t, nil, opts)
	for minor := release.Oldest().Minor(); minor <= release.Newest().Minor(); minor++ {
		opts.Components.Version = release.MustParse(fmt.Sprintf("1.%d.0", minor))
		for c, d := range deployments(t, secrets, opts) {
			spec := d.Spec.Template.Spec
			assert.NoError(t, admit(spec), "%s of %s", c, opts.Components.Version)
			spec.SecurityContext = nil
			assert.NoError(t, admit(spec), "the container alone")
			spec.Containers[0].SecurityContext = nil
			assert.ErrorContains(t, admit(spec), `violates PodSecurity "restricted:latest"`)
		}
	}
	opts.Components.Etcd.External = &staticpod.ExternalEtcd{Endpoints: []string{"unix:///run/kine/kine.sock"}}
	assert.NoError(t, admit(deployments(t, secrets, opts)[apiServer].Spec.Template.Spec))
}

func testEnsure(t *testing.T, host *clustertest.Cluster) {
	ctx, opts, live := t.Context(), options(), host.Client.AppsV1().Deployments("tenants")
	opts.ServiceType, opts.Replicas = corev1.ServiceTypeNodePort, 2
	opts.Components.Scheduler.Env = []corev1.EnvVar{{Name: "GOGC", Value: "50"}}
	secrets := filled(t, host.Client, opts)
	// settle plays the Deployment controller, and lists what Ensure changed and waited for.
	settle := func() (steps []string) {
		for {
			progress, err := selfhosted.Ensure(ctx, host.Client, secrets, opts)
			require.NoError(t, err)
			for _, change := range progress.Changes.Changed() {
				steps = append(steps, change.Name)
			}
			if progress.Pending == "" {
				return steps
			}
			steps = append(steps, "wait")
			list, err := live.List(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			for _, d := range list.Items {
				require.NoError(t, host.MarkRolledOut(ctx, &d))
			}
		}
	}
	assert.Equal(t, []string{
		"PersistentVolumeClaim tenants/blue-etcd", "Service tenants/blue-etcd", "Service tenants/blue-kube-apiserver",
		"Deployment tenants/blue-etcd", "wait", "Deployment tenants/blue-kube-apiserver", "wait",
		"Deployment tenants/blue-kube-controller-manager", "wait", "Deployment tenants/blue-kube-scheduler", "wait",
	}, settle())
	assert.Empty(t, settle(), "the server's defaults are no difference")

	opts.StorageSize = resource.MustParse("1Gi")
	assert.Empty(t, settle(), "a claim that is larger stays so")

	const name = "blue-kube-scheduler"
	edit := func(change func(*corev1.PodTemplateSpec)) {
		d, err := live.Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		change(&d.Spec.Template)
		_, err = live.Update(ctx, d, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	edit(func(pod *corev1.PodTemplateSpec) { pod.Annotations["kubectl.kubernetes.io/restartedAt"] = "noon" })
	assert.Equal(t, []string{"wait"}, settle(), "a restart by hand is not undone")
	edit(func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Image = "example.com/other" })
	assert.Equal(t, []string{"Deployment tenants/" + name, "wait"}, settle(), "another image is")

	opts.Components.Scheduler.Env = nil
	assert.Equal(t, []string{"Deployment tenants/" + name, "wait"}, settle())
	edit(func(pod *corev1.PodTemplateSpec) {
		assert.Empty(t, pod.Spec.Containers[0].Env, "what is taken away goes")
	})

	opts.Name, opts.ServiceType = "taken", ""
	_, err := upsert.Objects(ctx, host.Client, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "taken-etcd", Namespace: "tenants"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	})
	require.NoError(t, err)
	_, err = selfhosted.Ensure(ctx, host.Client, filled(t, host.Client, opts), opts)
	assert.ErrorIs(t, err, selfhosted.ErrNotOurs)
}

func testData(t *testing.T, host *clustertest.Cluster) {
	ctx, opts := t.Context(), options()
	opts.Name = "kept"
	secrets, claims, live := filled(t, host.Client, opts), host.Client.CoreV1().PersistentVolumeClaims("tenants"), host.Client.AppsV1().Deployments("tenants")
	ensure := func(opts selfhosted.Options) error {
		progress, err := selfhosted.Ensure(ctx, host.Client, secrets, opts)
		if err != nil {
			assert.ErrorIs(t, err, selfhosted.ErrDataLoss)
			assert.Empty(t, progress.Changes)
		}
		return err
	}
	require.NoError(t, ensure(opts))
	lagging := opts
	lagging.Cache = func(_ context.Context, object upsert.Object) error {
		return apierrors.NewNotFound(corev1.Resource("any"), object.GetName())
	}
	require.NoError(t, ensure(lagging), "only the API server can say that the claim is gone")

	external := opts
	external.Components.Etcd.External = &staticpod.ExternalEtcd{Endpoints: []string{"http://192.0.2.9:2379"}}
	assert.ErrorContains(t, ensure(external), "copy it to the external etcd")

	require.NoError(t, claims.Delete(ctx, "kept-etcd", metav1.DeleteOptions{}))
	opts.Components.Etcd.Args = []staticpod.Arg{{Name: "log-level", Value: "warn"}}
	assert.ErrorContains(t, ensure(opts), "is being deleted", "a roll would let the claim go")

	_, err := claims.Patch(ctx, "kept-etcd", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	assert.ErrorContains(t, ensure(opts), "restore it, or delete Deployment kept-etcd")

	require.NoError(t, live.Delete(ctx, "kept-etcd", metav1.DeleteOptions{}))
	require.NoError(t, ensure(external))
	assert.ErrorContains(t, ensure(opts), "restore it, or delete Deployment kept-kube-apiserver")
	require.NoError(t, live.Delete(ctx, "kept-kube-apiserver", metav1.DeleteOptions{}))
	assert.NoError(t, ensure(opts))
}

func testExternalEtcd(t *testing.T, host *clustertest.Cluster) {
	ports, err := clustertest.FreePorts(4)
	require.NoError(t, err)
	local := func(i int) string { return fmt.Sprint("127.0.0.1:", ports[i]) }
	socket := filepath.Join(host.Dir, "kine.sock")
	run := func(t *testing.T, process *clustertest.Process, err error) *clustertest.Process {
		require.NoError(t, err)
		t.Cleanup(process.Stop)
		return process
	}
	kine, err := clustertest.Run(t.Context(), host.Programs, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: []string{
		"etcd", "--data-dir=" + t.TempDir(), "--listen-peer-urls=http://" + local(0), "--advertise-client-urls=http://" + local(1),
		"--listen-client-urls=http://" + local(1) + ",unix://" + socket,
	}}}}}, clustertest.RunOptions{})
	run(t, kine, err)

	for i, server := range []string{"http://" + local(1), "unix:///run/kine/kine.sock"} {
		t.Run(server[:4], func(t *testing.T) {
			opts := options()
			opts.Name, opts.Endpoint = server[:4], endpoint.MustParse(local(2+i))
			opts.Components.Etcd.External = &staticpod.ExternalEtcd{Endpoints: []string{server}}
			secrets := filled(t, host.Client, opts)
			all := deployments(t, secrets, opts)
			require.Len(t, all, 3)
			assert.NotContains(t, fmt.Sprint(mounted(all[apiServer])), "etcd")

			process, err := host.RunDeployment(t.Context(), all[apiServer], staticpod.Args{
				{Name: "bind-address", Value: "127.0.0.1"}, {Name: "endpoint-reconciler-type", Value: "none"}, {Name: "etcd-prefix", Value: opts.Name},
			}...)
			run(t, process, err)
			if i == 1 { // as the sidecar would
				require.NoError(t, os.Symlink(socket, filepath.Join(host.VolumeDir(all[apiServer], selfhosted.SocketVolume), "kine.sock")))
			}
			require.NoError(t, wait.Race(t.Context(),
				func(ctx context.Context) error { return wait.APIServer(ctx, opts.Endpoint, wait.Options{}) },
				func(context.Context) error { return process.Err() }))

			admin, err := kubeconfig.Load(t.Context(), secrets, kubeconfig.SuperAdminFile)
			require.NoError(t, err)
			config, err := admin.REST()
			require.NoError(t, err)
			changes, err := upsert.Objects(t.Context(), kubernetes.NewForConfigOrDie(config), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "stored"}})
			require.NoError(t, err)
			assert.Equal(t, store.Created, changes[0].Action)
		})
	}
}
