package kubelet_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
	"github.com/kubeboot/kubeboot/wait"
)

func TestAnUnansweredRequestSaysWhatItWaitedFor(t *testing.T) {
	for want, conditions := range map[error][]certificatesv1.CertificateSigningRequestCondition{
		kubelet.ErrNotApproved: nil,
		kubelet.ErrNotSigned:   {{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := fake.NewClientset()
			client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
				action.(clienttesting.CreateAction).GetObject().(*certificatesv1.CertificateSigningRequest).Status.Conditions = conditions
				return false, nil, nil
			})
			_, err := kubelet.RequestCertificate(t.Context(), client, "node-1", kubelet.CertificateOptions{})
			assert.ErrorIs(t, err, want)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Len(t, must(client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{})).Items, 1)
		})
	}
}

func TestCancellingEndsTheWaitsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, start := fake.NewClientset(), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		var group sync.WaitGroup
		group.Go(func() {
			_, err := kubelet.RequestCertificate(ctx, client, "node-1", kubelet.CertificateOptions{})
			assert.ErrorIs(t, err, context.Canceled)
		})
		_, err := kubelet.Mark(ctx, client, kubelet.NodeOptions{Name: "node-1"})
		assert.ErrorIs(t, err, context.Canceled)
		group.Wait()
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestBadRequestsAreNotSent(t *testing.T) {
	client := fake.NewClientset()
	_, err := kubelet.RequestCertificate(t.Context(), client, "", kubelet.CertificateOptions{})
	assert.ErrorContains(t, err, "cannot name a node")
	_, err = kubelet.RequestCertificate(t.Context(), client, "node-1", kubelet.CertificateOptions{Validity: time.Minute})
	assert.ErrorContains(t, err, "ten minutes")
	_, err = kubelet.Mark(t.Context(), client, kubelet.NodeOptions{})
	assert.ErrorContains(t, err, "NodeOptions.Name")
	assert.Empty(t, client.Actions())
}

func TestEmptyTaintsAreNotTheDefault(t *testing.T) {
	var node corev1.Node
	require.NoError(t, kubelet.MarkNode(&node, kubelet.NodeOptions{ControlPlane: true, Taints: []corev1.Taint{}}))
	assert.Empty(t, node.Spec.Taints)
	assert.Empty(t, node.Annotations)
	assert.Len(t, node.Labels, 2)
}

// cluster is a real control plane with a token that joins nodes.
type cluster struct {
	*clustertest.Cluster
	joiner *rest.Config
}

func (c cluster) as(bearer token.Token) *rest.Config {
	config := rest.AnonymousClientConfig(c.RESTConfig())
	config.BearerToken = bearer.Reveal()
	return config
}

func (c cluster) requestsOf(t *testing.T, node string) (found []certificatesv1.CertificateSigningRequest) {
	for _, csr := range must(c.Client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{})).Items {
		if must(pki.ParseCSR(csr.Spec.Request)).Subject.CommonName == "system:node:"+node {
			found = append(found, csr)
		}
	}
	return found
}

// eventually covers the moment that the server takes to see a new token or binding.
func eventually(t *testing.T, condition wait.Condition) {
	t.Helper()
	require.NoError(t, wait.For(t.Context(), condition))
}

func TestOnARealServer(t *testing.T) {
	c := cluster{Cluster: clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.ControllerManager}})}
	c.joiner = c.as(must(token.Create(t.Context(), c.Client, token.Options{})).Token)
	must(upsert.Objects(t.Context(), c.Client, token.RBAC()...))
	eventually(t, func(ctx context.Context) error {
		_, err := kubelet.RequestCertificate(ctx, kubernetes.NewForConfigOrDie(c.joiner), "first", kubelet.CertificateOptions{})
		return err
	})
	for name, test := range map[string]func(*testing.T, cluster){
		"a joiner downloads what was uploaded":          uploadAndDownload,
		"a worker gets a certificate and marks itself":  workerJoins,
		"faults make no second request":                 requestThroughFaults,
		"workers ask together":                          manyRequests,
		"a refusal ends the wait and names the cause":   refusals,
		"a control plane keeps its other taints":        controlPlaneIsMarked,
		"the binding lets the API server call kubelets": apiServerBinding,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

func uploadAndDownload(t *testing.T, c cluster) {
	ctx, joiner := t.Context(), kubernetes.NewForConfigOrDie(c.joiner)
	_, err := kubelet.Download(ctx, c.Client)
	assert.True(t, apierrors.IsNotFound(err), err)
	for _, fields := range []string{"", "laterField: kept"} {
		config := newConfig(t, fields)
		assert.NotEmpty(t, must(kubelet.Upload(ctx, c.Client, config)).Changed())
		var downloaded *kubelet.Config
		eventually(t, func(ctx context.Context) error {
			downloaded, err = kubelet.Download(ctx, joiner)
			return err
		})
		assert.Equal(t, config.Objects(), downloaded.Objects())
		assert.Equal(t, fields != "", effective(t, downloaded, kubelet.NodeOptions{}).CgroupDriverExplicit)
		assert.Empty(t, must(kubelet.Upload(ctx, c.Client, downloaded)).Changed())
	}
}

func workerJoins(t *testing.T, c cluster) {
	ctx := t.Context()
	credential, err := kubelet.RequestCertificate(ctx, kubernetes.NewForConfigOrDie(c.joiner), "Worker", kubelet.CertificateOptions{KeyType: pki.RSA2048, Validity: time.Hour})
	require.NoError(t, err)
	assert.NoError(t, c.CA.Check(&credential.Pair, pki.Request{CommonName: "system:node:worker", Groups: []string{"system:nodes"}, Usage: pki.ClientAuth}))
	assert.Less(t, time.Until(credential.Cert.NotAfter), 2*time.Hour)

	config := must(credential.REST(c.joiner))
	assert.Empty(t, config.BearerToken)
	node := kubernetes.NewForConfigOrDie(config)
	must(node.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}}, metav1.CreateOptions{}))
	opts := kubelet.NodeOptions{Version: v133, Hostname: "WORKER", Taints: []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}}}
	assert.Equal(t, store.Updated, must(kubelet.Mark(ctx, node, opts)).Action)
	live := must(node.CoreV1().Nodes().Get(ctx, "worker", metav1.GetOptions{}))
	assert.Equal(t, kubelet.DefaultCRISocket, live.Annotations[kubelet.CRISocketAnnotation])
	assert.NotContains(t, live.Labels, kubelet.ControlPlaneLabel)

	// The controller manager changes a new Node's taints, which the node itself may not.
	taint := sync.OnceFunc(func() {
		must(c.Client.CoreV1().Nodes().Patch(ctx, "worker", types.MergePatchType,
			[]byte(`{"spec": {"taints": [{"key": "meanwhile", "effect": "NoSchedule"}]}}`), metav1.PatchOptions{}))
	})
	_, _, err = upsert.Edit(ctx, node.CoreV1().Nodes(), "worker", func(live *corev1.Node) error {
		taint()
		live.Annotations["edited"] = "yes"
		return nil
	})
	require.NoError(t, err, "an edit that lost a race is made again")
	_, _, err = upsert.Edit(ctx, node.CoreV1().Nodes(), "worker", func(live *corev1.Node) error {
		live.Spec.Taints = nil
		return nil
	})
	assert.True(t, apierrors.IsForbidden(err), err)
}

func requestThroughFaults(t *testing.T, c cluster) {
	var faults faultytest.Faults
	faults.Add(
		faultytest.Rule{Times: 3, Fault: faultytest.Refuse()},
		faultytest.Rule{Times: 1, Fault: faultytest.Status(http.StatusTooManyRequests, 1)},
		faultytest.Rule{Method: "POST", Times: 1, Fault: faultytest.LoseReply()},
		faultytest.Rule{Path: "watch=true", Times: 2, Fault: faultytest.LoseReply()},
	)
	_, err := kubelet.RequestCertificate(t.Context(), kubernetes.NewForConfigOrDie(faults.Wrap(c.joiner)), "unlucky", kubelet.CertificateOptions{})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, faults.Hits(), 5)
	assert.Len(t, c.requestsOf(t, "unlucky"), 1)
}

func manyRequests(t *testing.T, c cluster) {
	client := kubernetes.NewForConfigOrDie(c.joiner)
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			node := fmt.Sprint("node-", i)
			if credential, err := kubelet.RequestCertificate(t.Context(), client, node, kubelet.CertificateOptions{}); assert.NoError(t, err) {
				assert.Equal(t, "system:node:"+node, credential.Cert.Subject.CommonName)
			}
		})
	}
	group.Wait()
}

func refusals(t *testing.T, c cluster) {
	ctx := t.Context()
	request := func(config *rest.Config) error {
		_, err := kubelet.RequestCertificate(ctx, kubernetes.NewForConfigOrDie(config), "refused", kubelet.CertificateOptions{})
		return err
	}
	assert.ErrorContains(t, request(c.as(token.Generate())), "mistyped, expired or deleted")
	assert.ErrorContains(t, request(rest.AnonymousClientConfig(c.joiner)), token.BootstrapBinding)

	// This user may ask, but nothing approves for it.
	binding := token.RBAC()[2].(*rbacv1.ClusterRoleBinding)
	binding.Name, binding.Subjects = "manual", []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "manual"}}
	must(upsert.Objects(ctx, c.Client, binding))
	manual := rest.CopyConfig(c.RESTConfig())
	manual.Impersonate.UserName = "manual"
	eventually(t, func(ctx context.Context) error {
		_, err := kubernetes.NewForConfigOrDie(manual).CertificatesV1().CertificateSigningRequests().List(ctx, metav1.ListOptions{})
		return err
	})
	var faults faultytest.Faults
	faults.Add(faultytest.Rule{Path: "watch=true", Times: 1, Fault: faultytest.Before(func() {
		csr := c.requestsOf(t, "refused")[0]
		csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied, Status: "True", Message: "not in the inventory"}}
		must(c.Client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, csr.Name, &csr, metav1.UpdateOptions{}))
	})})
	err := request(faults.Wrap(manual))
	assert.ErrorIs(t, err, kubelet.ErrDenied)
	assert.ErrorContains(t, err, "not in the inventory")
}

func controlPlaneIsMarked(t *testing.T, c cluster) {
	ctx, nodes := t.Context(), c.Client.CoreV1().Nodes()
	var faults faultytest.Faults
	faults.Add(
		faultytest.Rule{Method: "GET", Times: 2, Fault: faultytest.Before(func() {})},
		faultytest.Rule{Method: "GET", Times: 1, Fault: faultytest.Before(func() {
			late := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "late"}}
			late.Spec.Taints = []corev1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: "NoSchedule"}}
			must(nodes.Create(ctx, late, metav1.CreateOptions{}))
		})},
		faultytest.Rule{Method: "PUT", Times: 1, Fault: faultytest.Status(http.StatusConflict, 0)},
	)
	client, opts := kubernetes.NewForConfigOrDie(faults.Wrap(c.RESTConfig())), kubelet.NodeOptions{Version: v134, Name: "LATE", ControlPlane: true}
	for _, want := range []store.Action{store.Updated, store.Unchanged} {
		assert.Equal(t, want, must(kubelet.Mark(ctx, client, opts)).Action)
	}
	live := must(nodes.Get(ctx, "late", metav1.GetOptions{}))
	assert.Subset(t, live.Labels, map[string]string{"node-role.kubernetes.io/control-plane": "", "node.kubernetes.io/exclude-from-external-load-balancers": ""})
	assert.NotContains(t, live.Annotations, kubelet.CRISocketAnnotation)
	var taints []string
	for _, taint := range live.Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	assert.Subset(t, taints, strings.Fields("node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule node-role.kubernetes.io/control-plane:NoSchedule"))
}

func apiServerBinding(t *testing.T, c cluster) {
	allowed := func(ctx context.Context) error {
		review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               pki.KubeletClientUser,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Resource: "nodes", Subresource: "proxy"},
		}}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			err = fmt.Errorf("not allowed: %s", review.Status.Reason)
		}
		return err
	}
	assert.Empty(t, kubelet.APIServerRBAC(v134))
	require.Error(t, allowed(t.Context()))
	must(upsert.Objects(t.Context(), c.Client, kubelet.APIServerRBAC(release.MustParse("v1.34.8"))...))
	eventually(t, allowed)
}
