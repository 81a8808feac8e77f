package dryrun_test

import (
	"crypto/ed25519"
	"crypto/x509/pkix"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubeboot/kubeboot/upsert"
)

var (
	get    = metav1.GetOptions{}
	create = metav1.CreateOptions{}
	update = metav1.UpdateOptions{}
	patch  = metav1.PatchOptions{}
	remove = metav1.DeleteOptions{}
)

func configMap(namespace, name, colour string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"colour": colour}},
		Data:       map[string]string{"colour": colour},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listed(t *testing.T, client kubernetes.Interface, namespace string, opts metav1.ListOptions) (names []string) {
	t.Helper()
	list, err := client.CoreV1().ConfigMaps(namespace).List(t.Context(), opts)
	require.NoError(t, err)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

// behavesLikeAServer also runs against a real API server, which is what makes
// its expectations true.
func behavesLikeAServer(t *testing.T, client kubernetes.Interface) {
	for name, behaviour := range map[string]func(*testing.T, kubernetes.Interface, string){
		"reads-see-writes": readsSeeWrites, "selectors": selectors, "conflicts": conflicts, "patches": patches,
		"secrets": secrets, "status": status, "approval": approval, "scale": scale, "eviction": eviction,
		"concurrent-edits": concurrentEdits,
	} {
		t.Run(name, func(t *testing.T) {
			namespace, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"}}, create)
			require.NoError(t, err)
			require.Regexp(t, "^"+name+"-[a-z0-9]{5}$", namespace.Name)
			behaviour(t, client, namespace.Name)
		})
	}
}

func readsSeeWrites(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	made := must(maps.Create(ctx, configMap("", "a", "red"), create))
	assert.NotEmpty(t, made.UID)
	assert.NotZero(t, made.CreationTimestamp)
	assert.Equal(t, namespace, made.Namespace)
	assert.Equal(t, made, must(maps.Get(ctx, "a", get)))
	assert.Equal(t, made.ResourceVersion, must(maps.Update(ctx, made, update)).ResourceVersion, "an update that changes nothing")

	assert.Equal(t, made.UID, must(maps.Update(ctx, configMap("", "a", "blue"), update)).UID)
	assert.Equal(t, "blue", must(maps.Get(ctx, "a", get)).Data["colour"])

	require.NoError(t, maps.Delete(ctx, "a", metav1.DeleteOptions{DryRun: []string{"All"}}))
	require.NoError(t, maps.Delete(ctx, "a", remove))
	must(maps.Create(ctx, configMap("", "a", "red"), metav1.CreateOptions{DryRun: []string{"All"}}))
	_, getErr := maps.Get(ctx, "a", get)
	_, updateErr := maps.Update(ctx, configMap("", "a", "red"), update)
	for _, err := range []error{getErr, updateErr, maps.Delete(ctx, "a", remove)} {
		assert.True(t, apierrors.IsNotFound(err), err)
	}
	assert.NotEqual(t, made.UID, must(maps.Create(ctx, configMap("", "a", "red"), create)).UID)
}

func selectors(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	assert.Empty(t, listed(t, client, namespace, metav1.ListOptions{}))
	for name, colour := range map[string]string{"a": "red", "b": "blue", "c": "red"} {
		must(maps.Create(ctx, configMap("", name, colour), create))
	}
	assert.Equal(t, []string{"a", "c"}, listed(t, client, namespace, metav1.ListOptions{LabelSelector: "colour in (red)"}))
	assert.Equal(t, []string{"b", "c"}, listed(t, client, "", metav1.ListOptions{FieldSelector: "metadata.name!=a,metadata.namespace=" + namespace}))
	_, err := maps.List(ctx, metav1.ListOptions{LabelSelector: "colour in"})
	assert.True(t, apierrors.IsBadRequest(err), err)

	require.NoError(t, maps.DeleteCollection(ctx, remove, metav1.ListOptions{LabelSelector: "colour=red"}))
	assert.Equal(t, []string{"b"}, listed(t, client, namespace, metav1.ListOptions{}))
}

func conflicts(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	stale := must(maps.Create(ctx, configMap("", "a", "red"), create))
	must(maps.Update(ctx, configMap("", "a", "blue"), update))

	_, err := maps.Create(ctx, configMap("", "a", "red"), create)
	assert.True(t, apierrors.IsAlreadyExists(err), err)
	_, err = maps.Update(ctx, stale, update)
	assert.True(t, apierrors.IsConflict(err), err)
	err = maps.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions("another"))
	assert.True(t, apierrors.IsConflict(err), err)
	err = maps.Delete(ctx, "a", *metav1.NewRVDeletionPrecondition(stale.ResourceVersion))
	assert.True(t, apierrors.IsConflict(err), err)
	_, err = maps.Create(ctx, configMap("elsewhere", "b", "red"), create)
	assert.True(t, apierrors.IsBadRequest(err), err)
	_, err = maps.Create(ctx, configMap("", "", "red"), create)
	assert.True(t, apierrors.IsInvalid(err), err)
}

func patches(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	must(maps.Apply(ctx, applycorev1.ConfigMap("a", namespace).WithData(map[string]string{"w": "0"}), metav1.ApplyOptions{FieldManager: "one"}))
	must(maps.Apply(ctx, applycorev1.ConfigMap("a", namespace).WithData(map[string]string{"x": "1"}), metav1.ApplyOptions{FieldManager: "two"}))
	must(maps.Patch(ctx, "a", types.JSONPatchType, []byte(`[{"op":"add","path":"/data/y","value":"2"}]`), patch))
	must(maps.Patch(ctx, "a", types.MergePatchType, []byte(`{"data":{"w":null,"z":"3"},"metadata":{"finalizers":["a.example/one"]}}`), patch))
	must(maps.Patch(ctx, "a", types.StrategicMergePatchType, []byte(`{"metadata":{"finalizers":["a.example/two"]}}`), patch))
	got := must(maps.Get(ctx, "a", get))
	assert.Equal(t, map[string]string{"x": "1", "y": "2", "z": "3"}, got.Data)
	assert.ElementsMatch(t, []string{"a.example/one", "a.example/two"}, got.Finalizers)

	_, err := maps.Patch(ctx, "a", types.MergePatchType, []byte(`{"data":`), patch)
	assert.True(t, apierrors.IsBadRequest(err), err)
	_, err = maps.Patch(ctx, "absent", types.MergePatchType, []byte(`{}`), patch)
	assert.True(t, apierrors.IsNotFound(err), err)
}

func secrets(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, api := t.Context(), client.CoreV1().Secrets(namespace)
	must(api.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, StringData: map[string]string{"k": "v"}}, create))
	list := must(api.List(ctx, metav1.ListOptions{FieldSelector: "type=Opaque"}))
	require.Len(t, list.Items, 1)
	assert.Equal(t, map[string][]byte{"k": []byte("v")}, list.Items[0].Data)
	assert.Empty(t, list.Items[0].StringData)
}

func status(t *testing.T, client kubernetes.Interface, name string) {
	ctx, nodes := t.Context(), client.CoreV1().Nodes()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.NodeInfo.KubeletVersion = "registered"
	node = must(nodes.Create(ctx, node, create))
	assert.Len(t, must(nodes.List(ctx, metav1.ListOptions{FieldSelector: "spec.unschedulable=false,metadata.name=" + name})).Items, 1)

	node.Spec.Unschedulable, node.Status.NodeInfo.KubeletVersion = true, "ignored"
	node = must(nodes.Update(ctx, node, update))
	assert.Equal(t, "registered", node.Status.NodeInfo.KubeletVersion)

	node.Spec.Unschedulable, node.Status.NodeInfo.KubeletVersion = false, "reported"
	node = must(nodes.UpdateStatus(ctx, node, update))
	assert.True(t, node.Spec.Unschedulable)
	assert.Equal(t, "reported", node.Status.NodeInfo.KubeletVersion)
	assert.Equal(t, "patched", must(nodes.PatchStatus(ctx, name, []byte(`{"status":{"nodeInfo":{"kubeletVersion":"patched"}}}`))).Status.NodeInfo.KubeletVersion)
}

func approval(t *testing.T, client kubernetes.Interface, name string) {
	ctx, csrs := t.Context(), client.CertificatesV1().CertificateSigningRequests()
	csr := must(csrs.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    must(certutil.MakeCSR(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), &pkix.Name{CommonName: name}, nil, nil)),
			SignerName: "example.com/signer", Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}, create))
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	must(csrs.UpdateApproval(ctx, name, csr, update))
	assert.Len(t, must(csrs.Get(ctx, name, get)).Status.Conditions, 1)
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{AutomountServiceAccountToken: new(false), Containers: []corev1.Container{{Name: "a", Image: "a"}}}
}

func scale(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, deployments, labels := t.Context(), client.AppsV1().Deployments(namespace), map[string]string{"app": "a"}
	must(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec()},
	}}, create))
	size := must(deployments.GetScale(ctx, "a", get))
	assert.EqualValues(t, 2, size.Spec.Replicas)
	size.Spec.Replicas = 0
	must(deployments.UpdateScale(ctx, "a", size, update))
	assert.Equal(t, new(int32(0)), must(deployments.Get(ctx, "a", get)).Spec.Replicas)
}

func eviction(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, pods := t.Context(), client.CoreV1().Pods(namespace)
	must(client.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create))
	must(pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: podSpec()}, create))
	require.NoError(t, pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: namespace}}))
	assert.Empty(t, must(pods.List(ctx, metav1.ListOptions{})).Items)
}

func concurrentEdits(t *testing.T, client kubernetes.Interface, namespace string) {
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	must(maps.Create(ctx, configMap("", "a", "red"), create))
	var group errgroup.Group
	for i := range 8 {
		group.Go(func() error {
			_, _, err := upsert.Edit(ctx, maps, "a", func(live *corev1.ConfigMap) error {
				live.Data[fmt.Sprint("key", i)] = "set"
				return nil
			})
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.Len(t, must(maps.Get(ctx, "a", get)).Data, 9)
}
