package cluster_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/token"
)

func TestANodeOfAnotherClusterIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, ours := w.started(t)
	_, theirs := memoryWorld(t).started(t)
	worker, halfJoined, halfMade, stray := w.node("worker"), w.node("half-joined"), w.node("half-made"), w.node("stray")
	run(t, worker.joinWorker(ours))
	require.Error(t, cutShort(t, halfJoined.joinControlPlane(ours), "control-plane-prepare/download-certs", cluster.Finished))
	require.Error(t, cutShort(t, halfMade.init(""), "kubelet-start", cluster.Finished))
	stray.put(caPath, halfMade.read(caPath))

	require.Error(t, halfJoined.refuses(t, halfJoined.init(""), cluster.ErrOtherCluster))
	require.Error(t, halfMade.refuses(t, halfMade.joinWorker(ours), cluster.ErrOtherCluster))
	require.Error(t, stray.refuses(t, stray.joinWorker(ours), cluster.ErrOtherCluster))
	// With no record, the nodes are as kubeadm leaves them.
	for range 2 {
		require.Error(t, worker.refuses(t, worker.init(""), cluster.ErrOtherCluster))
		require.Error(t, worker.refuses(t, worker.joinWorker(theirs), cluster.ErrOtherCluster))
		require.Error(t, first.refuses(t, first.joinControlPlane(theirs), cluster.ErrOtherCluster))
		worker.remove(recordPath)
		first.remove(recordPath)
	}
}

func TestAFinishedNodeRefusesADifferentConfigurationByName(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	first.put("/patches/etcd.yaml", "metadata: {labels: {a: b}}")
	for field, more := range map[string]string{
		"networking":            "networking: {serviceSubnet: 10.32.0.0/16}\n",
		"apiServer":             "apiServer: {certSANs: [api.example.com]}\n",
		"nodeRegistration.name": initHeader + "nodeRegistration: {name: other}\n",
		"localAPIEndpoint":      initHeader + "localAPIEndpoint: {advertiseAddress: 192.0.2.77}\n",
		"bootstrapTokens":       initHeader + "bootstrapTokens: [{token: abcdef.0123456789abcdef}]\n",
		"patches":               initHeader + "patches: {directory: /patches}\n",
		"KubeletConfiguration":  "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 7\n",
	} {
		assert.Regexp(t, field+".*upgrade", first.refuses(t, first.init(more), cluster.ErrDifferentConfig))
	}
	first.isDone(t, first.init("networking: {serviceSubnet: 10.96.0.0/12} # a default, spelt out\n"))

	worker := w.node("worker")
	run(t, worker.joinWorker(made))
	require.ErrorContains(t, worker.refuses(t, worker.joinControlPlane(made), cluster.ErrDifferentConfig), "controlPlane")

	first.remove(recordPath)
	first.isDone(t, first.init(""))
	require.ErrorContains(t, first.refuses(t, first.init("clusterName: other\n"), cluster.ErrDifferentConfig), "clusterName")
}

func TestInitRefusesAFinishedNodeWhoseEtcdDataIsGone(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, _ := w.started(t)
	// A kubelet that ran meanwhile has started an empty etcd.
	require.NoError(t, w.admin.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(t.Context(), "kubeadm-config", metav1.DeleteOptions{}))
	require.ErrorContains(t, first.refuses(t, first.init(""), cluster.ErrEtcdDataMissing), "restore")
	first.remove("/var/lib/etcd/member")
	require.ErrorContains(t, first.refuses(t, first.init(""), cluster.ErrEtcdDataMissing), "/var/lib/etcd")
	require.ErrorContains(t, first.refuses(t, first.init("").Only("etcd"), cluster.ErrEtcdDataMissing), "second cluster")
}

func TestInitDoesNotBringBackADeletedToken(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	must(token.Delete(t.Context(), w.admin, made.Invitation.Token.ID()))
	again := first.isDone(t, first.init(""))
	assert.Empty(t, again.JoinCommand("kubeadm").Reveal())
	assert.Empty(t, again.ControlPlaneJoinCommand("kubeadm").Reveal())
}

func TestAHalfResetNodeMustBeResetAgain(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	require.ErrorIs(t, cutShort(t, first.reset(), "remove-etcd-member", cluster.Finished), context.Canceled)
	require.Error(t, first.refuses(t, first.init(""), cluster.ErrHalfReset))
	require.Error(t, first.refuses(t, first.joinWorker(made), cluster.ErrHalfReset))
	run(t, first.reset())
	assert.Empty(t, first.disk())
}

func TestAnUnreadableOrNewerRecordIsRefused(t *testing.T) {
	t.Parallel()
	first, made := memoryWorld(t).started(t)
	for record, remedy := range map[string]string{"": "delete it", `{"format": 1, "fl`: "delete it", `{"format": 2}`: "newer"} {
		first.put(recordPath, record)
		for _, plan := range []cluster.Plan{first.init(""), first.joinWorker(made)} {
			assert.Regexp(t, recordPath+".*"+remedy, first.refuses(t, plan, cluster.ErrUnreadableRecord))
		}
	}
	assert.Contains(t, strings.Join(run(t, first.reset()).Warnings, "\n"), recordPath, "reset is the way out")
	assert.Empty(t, first.fileNames())
}

func TestJoinRefusesTheNameOfAReadyNode(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	_, made := w.started(t)
	twin := w.node("first")
	require.ErrorContains(t, twin.refuses(t, twin.joinWorker(made), cluster.ErrNameTaken), "first")
}

func TestJoinAddsNoMemberForTheDataOfAnother(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n, plan := flows["join as a control plane"](t, w)
	n.put(etcdData, "old")
	_, err := n.untouched(t, plan)
	require.ErrorContains(t, err, "/var/lib/etcd")
	_, err = try(t, plan.Skip("preflight"))
	require.ErrorIs(t, err, cluster.ErrStaleEtcdData)
	assert.Equal(t, []string{"first"}, w.etcd.roster())
}
