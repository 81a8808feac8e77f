package upsert_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

func deployment(name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{{
					Name: name, Image: "example.com/web:1", Ports: []corev1.ContainerPort{{ContainerPort: 80}},
					Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0.5")}},
				}}},
			},
		},
	}
}

// server is a client with faults, and one without for checking and meddling.
type server struct {
	client, direct kubernetes.Interface
	faults         *faultytest.Faults
}

func (s server) ensure(t *testing.T, object upsert.Object) store.Change {
	t.Helper()
	changes, err := upsert.Objects(t.Context(), s.client, object)
	require.NoError(t, err)
	return changes[0]
}

func (s server) get(t *testing.T, name string) *corev1.ConfigMap {
	t.Helper()
	live, err := s.direct.CoreV1().ConfigMaps("default").Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return live
}

func (s server) once(method string, fault faultytest.Fault) {
	s.faults.Add(faultytest.Rule{Method: method, Times: 1, Fault: fault})
}

func (s server) writes() []string {
	return slices.DeleteFunc(s.faults.Requests(), func(request string) bool { return strings.HasPrefix(request, "GET") })
}

func TestOnARealServer(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer}})
	_, err := upsert.Objects(t.Context(), cluster.Client, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	require.NoError(t, err)
	for name, test := range map[string]func(*testing.T, server){
		"the server's defaults are no reason to write": defaultsAreNoChange,
		"what others set is kept":                      othersFieldsAreKept,
		"an empty value is a value":                    emptyIsAValue,
		"a deleted object is restored from a copy":     restoredFromACopy,
		"outages and overload pass":                    outagesPass,
		"a lost reply is not written twice":            lostReplies,
		"a lost race is retried":                       lostRaces,
		"edits made together all land":                 concurrentEdits,
		"an invalid object is refused at once":         invalidIsRefused,
	} {
		t.Run(name, func(t *testing.T) {
			faults := &faultytest.Faults{}
			client, err := kubernetes.NewForConfig(faults.Wrap(cluster.RESTConfig()))
			require.NoError(t, err)
			test(t, server{client: client, direct: cluster.Client, faults: faults})
		})
	}
}

func defaultsAreNoChange(t *testing.T, s server) {
	named, inside := metav1.ObjectMeta{Name: "all"}, metav1.ObjectMeta{Namespace: "all", Name: "all"}
	rules := []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}}
	subjects := []rbacv1.Subject{{Kind: "Group", Name: "g"}, {Kind: "ServiceAccount", Namespace: "all", Name: "all"}}
	web := deployment("all")
	objects := []upsert.Object{
		web,
		&appsv1.DaemonSet{ObjectMeta: inside, Spec: appsv1.DaemonSetSpec{Selector: web.Spec.Selector, Template: web.Spec.Template}},
		&corev1.Service{ObjectMeta: inside, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}},
		&corev1.Secret{ObjectMeta: inside, StringData: map[string]string{"a": "b"}, Data: map[string][]byte{"empty": nil}},
		&corev1.ConfigMap{ObjectMeta: inside, Data: map[string]string{"empty": ""}},
		&corev1.ServiceAccount{ObjectMeta: inside},
		&corev1.Node{ObjectMeta: named},
		&rbacv1.RoleBinding{ObjectMeta: inside, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "all"}, Subjects: subjects},
		&rbacv1.ClusterRoleBinding{ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "all"}, Subjects: subjects},
		&rbacv1.Role{ObjectMeta: inside, Rules: rules},
		&rbacv1.ClusterRole{ObjectMeta: named, Rules: rules},
		&corev1.Namespace{ObjectMeta: named},
	}
	for _, want := range []int{len(objects), 0} {
		changes, err := upsert.Objects(t.Context(), s.client, objects...)
		require.NoError(t, err)
		assert.Len(t, changes.Changed(), want, changes)
	}
	assert.Len(t, s.writes(), len(objects))
	assert.Equal(t, deployment("all"), web, "the caller's object is left alone")
}

func othersFieldsAreKept(t *testing.T, s server) {
	theirs := deployment("shared")
	theirs.Labels, theirs.Spec.Replicas = map[string]string{"team": "a"}, new(int32(5))
	s.ensure(t, theirs)
	ours := deployment("shared")
	ours.Spec.Template.Spec.Containers[0].Image = "example.com/web:2"
	assert.Equal(t, "Deployment default/shared updated: spec.template.spec.containers differed", s.ensure(t, ours).String())

	live, err := s.direct.AppsV1().Deployments("default").Get(t.Context(), "shared", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "example.com/web:2", live.Spec.Template.Spec.Containers[0].Image)
	assert.Equal(t, theirs.Labels, live.Labels)
	assert.EqualValues(t, 5, *live.Spec.Replicas)
}

func emptyIsAValue(t *testing.T, s server) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "keys"}, Data: map[string][]byte{"ca.key": []byte("hunter2")}}
	s.ensure(t, secret)
	secret.Data["ca.key"] = nil
	assert.Equal(t, "Secret default/keys updated: data.ca.key differed", s.ensure(t, secret).String())

	web := deployment("volumes")
	web.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}}}}
	s.ensure(t, web)
	web.Spec.Template.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	assert.Equal(t, store.Updated, s.ensure(t, web).Action)
	assert.Equal(t, store.Unchanged, s.ensure(t, web).Action)
}

func restoredFromACopy(t *testing.T, s server) {
	s.ensure(t, configMap("copy", "1"))
	backup := s.get(t, "copy")
	require.NoError(t, s.direct.CoreV1().ConfigMaps("default").Delete(t.Context(), "copy", metav1.DeleteOptions{}))
	assert.Equal(t, store.Created, s.ensure(t, backup).Action)
	assert.Equal(t, store.Unchanged, s.ensure(t, backup).Action)
}

func outagesPass(t *testing.T, s server) {
	for i, method := range []string{"POST", "PUT"} {
		s.faults.Add(faultytest.Rule{Times: 5, Fault: faultytest.Refuse()})
		s.once("GET", faultytest.Status(http.StatusInternalServerError, 0))
		s.once(method, faultytest.Status(http.StatusServiceUnavailable, 0))
		s.once(method, faultytest.Status(http.StatusTooManyRequests, 1))
		assert.Equal(t, []store.Action{store.Created, store.Updated}[i], s.ensure(t, configMap("outage", method)).Action)
		assert.Equal(t, method, s.get(t, "outage").Data["key"])
	}
	assert.Equal(t, 16, s.faults.Hits())
}

func lostReplies(t *testing.T, s server) {
	s.once("POST", faultytest.LoseReply())
	s.once("PUT", faultytest.LoseReply())
	assert.Equal(t, store.Created, s.ensure(t, configMap("lost", "1")).Action)
	assert.Equal(t, store.Updated, s.ensure(t, configMap("lost", "2")).Action)
	assert.Equal(t, 2, s.faults.Hits())
	assert.Len(t, s.writes(), 2)
}

func lostRaces(t *testing.T, s server) {
	rival := func(object upsert.Object) faultytest.Fault {
		return faultytest.Before(func() {
			_, err := upsert.Objects(t.Context(), s.direct, object)
			assert.NoError(t, err)
		})
	}
	s.once("POST", rival(configMap("race", "1")))
	assert.Equal(t, store.Unchanged, s.ensure(t, configMap("race", "1")).Action, "the rival created it")

	theirs := configMap("race", "1")
	theirs.Data["theirs"] = "x"
	s.once("PUT", rival(theirs))
	assert.Equal(t, store.Updated, s.ensure(t, configMap("race", "2")).Action)
	assert.Equal(t, map[string]string{"key": "2", "theirs": "x"}, s.get(t, "race").Data)

	s.once("PUT", faultytest.Before(func() {
		assert.NoError(t, s.direct.CoreV1().ConfigMaps("default").Delete(t.Context(), "race", metav1.DeleteOptions{}))
	}))
	assert.Equal(t, store.Created, s.ensure(t, configMap("race", "3")).Action)
}

func concurrentEdits(t *testing.T, s server) {
	var group sync.WaitGroup
	const writers = 12
	for range writers {
		group.Go(func() {
			_, _, err := upsert.Mutate(t.Context(), s.client.CoreV1().ConfigMaps("default"), configMap("count", "1"), func(live *corev1.ConfigMap) error {
				count, err := strconv.Atoi(live.Data["key"])
				live.Data["key"] = strconv.Itoa(count + 1)
				return err
			})
			assert.NoError(t, err)
		})
	}
	group.Wait()
	assert.Equal(t, strconv.Itoa(writers), s.get(t, "count").Data["key"])
}

func invalidIsRefused(t *testing.T, s server) {
	_, err := upsert.Objects(t.Context(), s.client, configMap("Not_A_Name", "1"))
	assert.True(t, apierrors.IsInvalid(err), err)
	assert.Len(t, s.writes(), 1)
}
