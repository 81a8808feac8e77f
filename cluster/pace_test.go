package cluster_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

func assertInOrder(t *testing.T, lines []string, wanted ...string) {
	t.Helper()
	assert.Equal(t, wanted, slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !slices.Contains(wanted, line) }))
}

func TestOnAnEmptyNodeTheSchedulerStartsAfterTheAPIServer(t *testing.T) {
	t.Parallel()
	lines := journal(t, memoryWorld(t).node("first").init(""))
	for _, late := range []string{"control-plane/scheduler", "control-plane/controller-manager"} {
		assertInOrder(t, lines, "kubeconfig/kubelet finished", "kubelet-start finished", late+" started", late+" finished", "wait-control-plane started")
		assertInOrder(t, lines, "control-plane/apiserver finished", late+" started")
	}
}

func TestASuppliedCertificateIsJudgedBeforeTheKubeletStarts(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	n.put(pki.DefaultDir+"/front-proxy-ca.crt", "not a certificate")
	_, err := try(t, n.init(""))
	require.ErrorContains(t, err, "front-proxy-ca.crt")
	assert.NotContains(t, n.actions, "restart kubelet")
}

func TestWithNoKubeletToStartAllManifestsAreWrittenAtOnce(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	lines := journal(t, n.init("").Only("certs", "kubeconfig", "etcd", "control-plane"))
	assertInOrder(t, lines, "control-plane/scheduler finished", "kubelet-start skipped")
	assert.False(t, n.has(kubelet.ConfigPath))
}

func TestOnlyAccountsThatTheControllerManagerWouldMakeAreMadeForItOnEachRelease(t *testing.T) {
	for _, version := range releasetest.Chosen() {
		opts := staticpod.Options{Version: version, NodeName: "a", Address: memoryWorld(t).node("a").address}
		accounts := cluster.ControllerAccounts(must(staticpod.Build(opts, staticpod.ControllerManager))[0], opts.Version)
		require.NotEmpty(t, accounts)
		server := clustertest.New(t, clustertest.Options{Version: opts.Version, Components: []staticpod.Component{staticpod.ControllerManager}})
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			for _, account := range accounts {
				_, err := server.Client.CoreV1().ServiceAccounts(account.GetNamespace()).Get(context.Background(), account.GetName(), metav1.GetOptions{})
				require.NoError(t, err, version.String())
			}
		}, 2*time.Minute, 500*time.Millisecond)
		require.NoError(t, server.Stop())

		for _, arg := range []staticpod.Arg{{Name: "controllers", Value: "*,-ttl"}, {Name: "use-service-account-credentials", Value: "false"}} {
			opts.ControllerManager.Args = []staticpod.Arg{arg}
			assert.Empty(t, cluster.ControllerAccounts(must(staticpod.Build(opts, staticpod.ControllerManager))[0], opts.Version), arg.Name)
		}
	}
}
