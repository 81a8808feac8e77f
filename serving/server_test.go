package serving_test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/staticpod"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestApproverOnARealServer(t *testing.T) {
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	_, err := kubeadmconfig.Upload(ctx, c.Client, &kubeadmconfig.ClusterConfiguration{
		KubernetesVersion: "v1.34.3", ControlPlaneEndpoint: endpoint.MustParse("192.0.2.100:6443"),
	})
	require.NoError(t, err)
	send := func(name, sender string, csr *certificatesv1.CertificateSigningRequest) {
		config := c.RESTConfig()
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + sender, Groups: []string{"system:nodes"}}
		csr.Name = name
		_, err := kubernetes.NewForConfigOrDie(config).CertificatesV1().CertificateSigningRequests().Create(ctx, csr, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	approved := func() (names []string) {
		for _, csr := range must(c.Client.CertificatesV1().CertificateSigningRequests().List(ctx, metav1.ListOptions{})).Items {
			if len(csr.Status.Conditions) > 0 {
				names = append(names, csr.Name)
			}
		}
		return names
	}
	send("good", "w1", request("w1", "w1", "192.0.2.11"))
	send("endpoint", "w2", request("w2", "w2", "192.0.2.100"))
	byAdmin := request("w3", "w3")
	byAdmin.Name = "other"
	must(c.Client.CertificatesV1().CertificateSigningRequests().Create(ctx, byAdmin, metav1.CreateOptions{}))

	_, err = serving.Approve(ctx, c.Client, serving.Policy{})
	require.ErrorIs(t, err, serving.ErrNoPolicy)
	want := map[string]error{"good": nil, "endpoint": serving.ErrReserved, "other": serving.ErrNotTheNode}
	decisions, err := serving.Approve(ctx, must(dryrun.ReadThrough(c.RESTConfig())), byRange())
	require.NoError(t, err)
	require.Len(t, decisions, len(want))
	for _, decision := range decisions {
		require.ErrorIs(t, decision.Err, want[decision.Request])
	}
	assert.Empty(t, approved())

	running, stop := context.WithCancel(ctx)
	defer stop()
	var told []string
	err = serving.Run(running, c.Client, byRange(), func(decision serving.Decision) {
		if told = append(told, decision.Request); len(told) == len(want) {
			send("later", "w4", request("w4", "w4"))
		} else if decision.Request == "later" {
			stop()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.ElementsMatch(t, []string{"good", "endpoint", "other", "later"}, told)
	assert.Equal(t, []string{"good", "later"}, approved())

	// These change between being listed and being approved.
	requests := c.Client.CertificatesV1().CertificateSigningRequests()
	for _, name := range []string{"swapped", "denied", "labelled"} {
		send(name, "w4", request("w4", "w4"))
	}
	var once sync.Once
	config := c.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPut {
				once.Do(func() {
					assert.NoError(t, requests.Delete(ctx, "swapped", metav1.DeleteOptions{}))
					send("swapped", "w4", request("w4", "api.example.com"))
					denied := must(requests.Get(ctx, "denied", metav1.GetOptions{}))
					denied.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied, Status: "True"}}
					must(requests.UpdateApproval(ctx, "denied", denied, metav1.UpdateOptions{}))
					must(requests.Patch(ctx, "labelled", types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`), metav1.PatchOptions{}))
				})
			}
			return next.RoundTrip(r)
		})
	})
	decisions = slices.DeleteFunc(must(serving.Approve(ctx, kubernetes.NewForConfigOrDie(config), byRange())), func(d serving.Decision) bool { return d.Err != nil })
	assert.Equal(t, []serving.Decision{{Request: "labelled", Requester: "w4"}}, decisions)
	assert.Empty(t, must(requests.Get(ctx, "swapped", metav1.GetOptions{})).Status.Conditions)
	assert.Len(t, must(requests.Get(ctx, "denied", metav1.GetOptions{})).Status.Conditions, 1)
}
