package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

var errStaged = errors.New("a staged failure")

func fail(context.Context, *cluster.Node) error { return errStaged }

func TestAnUnknownFlagEndsTheWaitAndCorrectingItIsEnough(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n := w.node("first")
	w.down.Store(true)
	exits := cluster.Step{Name: "exit", After: []string{"kubelet-start"}, Run: func(ctx context.Context, _ *cluster.Node) error {
		n.put("/var/log/0.log", time.Now().Format(time.RFC3339Nano)+" stderr F Error: unknown flag: --typo\n")
		return n.act(ctx, "exit", func() {
			n.pods = []cri.Pod{{ID: "old", Name: "kube-apiserver-first", Namespace: metav1.NamespaceSystem, Ready: true, Containers: []cri.Container{
				{Name: "kube-apiserver", State: cri.Exited, ExitCode: 1, Created: time.Now(), LogPath: "/var/log/0.log"},
			}}}
		})
	}}
	_, err := try(t, n.init("apiServer: {extraArgs: [{name: typo, value: x}]}\n").Add(exits, "wait-control-plane"))
	require.ErrorIs(t, err, diagnose.UnknownFlag)
	require.ErrorContains(t, err, "--typo")
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	ca := n.read(caPath)

	w.down.Store(false)
	run(t, n.init(""))
	assert.NotContains(t, n.read(manifestPath(staticpod.APIServer)), "typo")
	assert.Equal(t, ca, n.read(caPath))
	assert.Contains(t, n.state().actions, "remove pod old", "the old pods would answer for the new")
}

func TestACorrectedNameAndEndpointReachTheKubelet(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	wrong := parse(clusterHeader + "controlPlaneEndpoint: typo.example.com:6443\n" + initHeader + "nodeRegistration: {name: typo}\n")
	_, err := try(t, must(cluster.Init(wrong, n.host())).Replace("wait-control-plane", fail))
	require.ErrorIs(t, err, errStaged)

	run(t, n.init(""))
	identity := must(kubelet.LoadKubeconfig(t.Context(), n.files))
	assert.Equal(t, "system:node:first", must(identity.Certificates())[0].Subject.CommonName)
	for name, content := range n.disk() {
		assert.NotContains(t, content, "typo", name)
	}
}

func TestATokenThatACorrectionReplacesStopsWorking(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n := w.node("first")
	_, err := try(t, n.init(initHeader+"bootstrapTokens: [{token: abcdef.0123456789abcdef, ttl: 0s}]\n").Replace("show-join-command", fail))
	require.ErrorIs(t, err, errStaged)
	w.assertWhole(t, run(t, n.init(initHeader+"bootstrapTokens: [{token: ghijkl.0123456789abcdef}]\n")), "first")
}

func TestAJoinWithAMistakeIsFinishedByTheCorrectedOne(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	_, made := w.started(t)
	n := w.node("second")
	unknown := *made
	unknown.Invitation.Token = token.Generate()
	err := cutShort(t, n.joinControlPlane(&unknown), "join", cluster.Progress)
	require.ErrorContains(t, err, unknown.Invitation.Token.ID())
	assert.Empty(t, n.fileNames())

	noKey := *made
	noKey.CertificateKey = certshare.Key{}
	_, err = n.untouched(t, n.joinControlPlane(&noKey))
	require.ErrorContains(t, err, "ca.")

	run(t, n.joinControlPlane(made))
	assert.Equal(t, []string{"first", "second"}, w.etcd.roster())
}

func TestTheTimeForCorrectionsEndsOnceAnotherNodeHasJoined(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first := w.node("first")
	made := run(t, first.init("").Only(stepsOf(first.init(""))...))
	run(t, w.node("worker").joinWorker(made))
	require.ErrorContains(t, first.refuses(t, first.init("clusterName: other\n"), cluster.ErrDifferentConfig), "ClusterConfiguration")
	run(t, first.init(""))
}

func TestACorrectedAddressBeginsEtcdAnew(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	const stale = "/var/lib/etcd/member/wal/old-address.wal"
	_, err := try(t, n.init(initHeader+"localAPIEndpoint: {advertiseAddress: 192.0.2.77}\n").Replace("wait-control-plane", fail))
	require.ErrorIs(t, err, errStaged)
	n.put(stale, "")
	run(t, n.init(""))
	assert.False(t, n.has(stale), "the member would keep its old peer URL")
}

func TestACorrectionDeletesNoDataThatOthersMayShare(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first := w.node("first")
	made := run(t, first.init("").Only(stepsOf(first.init(""))...))
	run(t, w.node("second").joinControlPlane(made))
	const precious = "/var/lib/etcd/member/wal/0.wal"
	first.put(precious, "")
	// With the API server down, the node cannot see who has joined.
	w.down.Store(true)
	_, err := try(t, first.init("networking: {serviceSubnet: 10.32.0.0/16}\n").Replace("wait-control-plane", fail))
	require.Error(t, err)
	assert.True(t, first.has(precious))
}
