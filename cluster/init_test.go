package cluster_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

func TestInitAndBothJoinsMakeAClusterAndChangeNothingTheSecondTime(t *testing.T) {
	w := realWorld(t)
	first, made := w.started(t)
	second, worker := w.node("second"), w.node("worker")
	assert.Equal(t, "export KUBECONFIG=/etc/kubernetes/admin.conf", run(t, second.joinControlPlane(made)).KubectlSetup())
	assert.Empty(t, run(t, worker.joinWorker(made)).KubectlSetup())

	assert.False(t, made.AlreadyDone)
	assert.Empty(t, made.Warnings)
	assert.Contains(t, made.JoinCommand("kubeadm").Reveal(), "kubeadm join "+balancer+" --token "+made.Invitation.Token.Reveal())
	assert.Contains(t, made.ControlPlaneJoinCommand("kubeadm").Reveal(), "--certificate-key "+made.CertificateKey.Reveal())
	assert.Equal(t, []string{"first", "second"}, w.etcd.roster())
	marked, err := w.admin.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{LabelSelector: kubelet.ControlPlaneLabel})
	require.NoError(t, err)
	assert.Len(t, marked.Items, 2)
	assert.Equal(t, first.read(caPath), worker.read(caPath))
	for name, content := range worker.disk() {
		assert.NotContains(t, content, made.Invitation.Token.Reveal(), "%s still holds the token", name)
	}

	again := first.isDone(t, first.init(""))
	assert.Equal(t, made.ControlPlaneJoinCommand("kubeadm").Reveal(), again.ControlPlaneJoinCommand("kubeadm").Reveal())
	must(token.Delete(t.Context(), w.admin, made.Invitation.Token.ID()))
	second.isDone(t, second.joinControlPlane(made))
	worker.isDone(t, worker.joinWorker(made))
}

func TestAnUpperCaseHostNameIsLoweredForAllLookups(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, worker := w.node("NODE-1"), w.node("NODE-2")
	made := run(t, first.init(""))
	run(t, worker.joinWorker(made))
	assert.Contains(t, must(w.admin.CoreV1().Nodes().Get(t.Context(), "node-1", metav1.GetOptions{})).Labels, kubelet.ControlPlaneLabel)
	first.isDone(t, first.init(""))
	worker.isDone(t, worker.joinWorker(made))
}

func TestInitReusesTheFilesThatItFinds(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	must(cluster.RenderNode(t.Context(), parse(clusterYAML), n.files, cluster.RenderOptions{Node: kubeadmconfig.Node{Name: n.name, Address: n.address}}))
	before := n.disk()
	run(t, n.init(""))
	for _, change := range differences(before, n.disk()) {
		assert.NotRegexp(t, `/etc/kubernetes/(pki|manifests|admin)`, change)
	}
}

func TestInitWithNoConfigurationTakesTheKubeletsVersion(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	run(t, must(cluster.Init(nil, n.host())).Only("control-plane/scheduler"))
	assert.Contains(t, n.read(manifestPath(staticpod.Scheduler)), "kube-scheduler:v1.34.3")
}

func TestWithNoEndpointOrUploadOnlyWorkersAreInvited(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	result := run(t, must(cluster.Init(parse(clusterHeader), n.host())))
	assert.Contains(t, result.JoinCommand("kubeadm").Reveal(), "192.0.2.1:6443")
	assert.Empty(t, result.ControlPlaneJoinCommand("kubeadm").Reveal())
	assert.True(t, result.CertificateKey.IsZero())
}

func TestASkippedAddonIsRecordedForUpgrades(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n := w.node("first")
	run(t, n.init("").Skip("addon/kube-proxy"))
	live := must(kubeadmconfig.Download(t.Context(), w.admin))
	assert.True(t, live.Proxy.Disabled)
	assert.False(t, live.DNS.Disabled)
	assert.NotContains(t, w.creations(), "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")
	n.isDone(t, n.init("").Skip("addon/kube-proxy"))
}

func TestMistakesAreFoundWhileTheNodeIsUntouched(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	n.put("/patches/etcd+json.json", `[{"op": "remove", "path": "/nothing"}]`)
	_, err := n.untouched(t, n.init(initHeader+"patches: {directory: /patches}\n"))
	require.ErrorContains(t, err, "/nothing")

	own := preflight.Check{Name: "Licence", Run: func(context.Context) error { return errors.New("it has run out") }}
	_, err = n.untouched(t, n.init("").Check(own))
	require.ErrorContains(t, err, "Licence")
	result := run(t, n.init(initHeader+"nodeRegistration: {ignorePreflightErrors: [Licence]}\n").Check(own).Only("preflight"))
	assert.Contains(t, strings.Join(result.Warnings, "\n"), "it has run out")
}

func TestTwoRunsOnOneNodeTakeTurns(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	var results [2]*cluster.Result
	var errs [2]error
	var both sync.WaitGroup
	for i := range results {
		both.Go(func() { results[i], errs[i] = try(t, n.init("")) })
	}
	both.Wait()
	require.NoError(t, errors.Join(errs[:]...))
	assert.NotEqual(t, results[0].AlreadyDone, results[1].AlreadyDone)
	assert.Equal(t, results[0].Invitation.Token.Reveal(), results[1].Invitation.Token.Reveal())
}

func TestOnlySharesTheCertificatesAgainOnAFinishedNode(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	must(token.Delete(t.Context(), w.admin, certshare.OwnerID))
	require.NoError(t, w.admin.CoreV1().Secrets(metav1.NamespaceSystem).Delete(t.Context(), "kubeadm-certs", metav1.DeleteOptions{}))
	assert.True(t, first.isDone(t, first.init("")).CertificateKey.IsZero(), "the key opens nothing now")
	second := w.node("second")
	_, err := try(t, second.joinControlPlane(made))
	require.ErrorContains(t, err, "upload")

	made.CertificateKey = run(t, first.init("").Only("upload-certs")).CertificateKey
	run(t, second.joinControlPlane(made))
}

func TestAnExpiredTokenIsNotHandedOut(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	secrets := w.admin.CoreV1().Secrets(metav1.NamespaceSystem)
	secret := must(secrets.Get(t.Context(), "bootstrap-token-"+made.Invitation.Token.ID(), metav1.GetOptions{}))
	secret.Data["expiration"] = []byte(time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
	must(secrets.Update(t.Context(), secret, metav1.UpdateOptions{}))
	assert.Empty(t, first.isDone(t, first.init("")).JoinCommand("kubeadm").String())
}

func TestALearnerThatNeverStartsIsTakenBack(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n, plan := flows["join as a control plane"](t, w)
	w.etcd.stillborn = true
	_, err := try(t, plan)
	require.ErrorIs(t, err, etcd.ErrNeverStarted)
	assert.Equal(t, []string{"first"}, w.etcd.roster())
	assert.False(t, n.has(manifestPath(staticpod.Etcd)))

	w.etcd.stillborn = false
	run(t, plan)
	assert.Equal(t, []string{"first", "second"}, w.etcd.roster())
}

func TestAJoinThatHasTheCertificatesOutlivesTheirExpiry(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	_, plan := flows["join as a control plane"](t, w)
	require.ErrorIs(t, cutShort(t, plan, "control-plane-prepare/download-certs", cluster.Finished), context.Canceled)
	require.NoError(t, w.admin.CoreV1().Secrets(metav1.NamespaceSystem).Delete(t.Context(), "kubeadm-certs", metav1.DeleteOptions{}))
	run(t, plan)
}
