package cluster_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
)

func (n *node) fileNames() []string { return slices.Sorted(maps.Keys(n.disk())) }

// mount gives the node a mounted folder with one file in it.
func (n *node) mount(dir string) {
	n.mounts = append(n.mounts, dir)
	n.put(dir+"/precious", "data")
}

func TestResetOfTheOnlyMemberGoesStraightToCleaningUp(t *testing.T) {
	t.Parallel()
	first, _ := memoryWorld(t).started(t)
	first.put("/var/lib/etcd/backup.db", "not etcd's")
	first.put("/etc/kubernetes/audit.yaml", "not ours")
	assert.Empty(t, run(t, first.reset()).Warnings)
	assert.Equal(t, []string{"/etc/kubernetes/audit.yaml", "/var/lib/etcd/backup.db"}, first.fileNames())
	assert.False(t, first.runs(""))
	assert.Empty(t, first.pods)
	assert.Empty(t, run(t, first.reset()).Changes.Changed())
}

func TestAfterAResetInitMakesANewCluster(t *testing.T) {
	t.Parallel()
	first, old := memoryWorld(t).started(t)
	run(t, first.reset())
	fresh := run(t, first.init(""))
	assert.False(t, fresh.AlreadyDone)
	assert.NotEqual(t, old.Invitation.Pins, fresh.Invitation.Pins)
	assert.NotEqual(t, old.Invitation.Token.ID(), fresh.Invitation.Token.ID())
}

func TestResetKeepsTheDataOfAMemberThatCannotLeave(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	n, plan := flows["reset"](t, w)
	w.etcd.noQuorum = true
	before := n.state()
	for _, plan := range []cluster.Plan{plan, plan.DryRun(), must(cluster.Reset(parse(resetHeader+"force: true\n"), n.host()))} {
		_, err := try(t, plan)
		require.ErrorIs(t, err, cluster.ErrEtcdDataKept)
		require.ErrorContains(t, err, "DiscardEtcdData")
		assert.Subset(t, []string{recordPath + " updated"}, differences(before.disk, n.disk()))
		assert.Equal(t, before.actions, n.state().actions)
	}

	result := run(t, n.reset(cluster.DiscardEtcdData))
	assert.Empty(t, n.fileNames())
	require.Len(t, result.Warnings, 1)
	assert.Contains(t, result.Warnings[0], etcd.PeerURL(n.address))
}

func TestResetKeepsTheDataOfAnUnfinishedInitThatOthersHaveJoined(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first := w.node("first")
	made := run(t, first.init("").Only(stepsOf(first.init("").Skip("bootstrap-token"))...))
	must(discovery.Publish(t.Context(), w.admin, made.Invitation.Endpoint, must(w.ca(t.Context())).Bundle()))
	made.Invitation = must(discovery.Invite(t.Context(), w.admin, token.Options{}))
	run(t, w.node("second").joinControlPlane(made))
	w.etcd.noQuorum = true
	_, err := try(t, first.reset())
	require.ErrorIs(t, err, cluster.ErrEtcdDataKept)
	assert.True(t, first.has(etcdData))
}

func TestResetKeepsTheDataBehindAnUnreadableManifest(t *testing.T) {
	t.Parallel()
	first, _ := memoryWorld(t).started(t)
	first.put(manifestPath(staticpod.Etcd), "{")
	require.ErrorContains(t, first.refuses(t, first.reset(), cluster.ErrEtcdDataKept), "manifest")
}

func TestTheDataOfExternalEtcdIsNeitherCheckedNorDeleted(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	n.put(etcdData, "external")
	run(t, must(cluster.Init(parse(clusterYAML+"etcd: {external: {endpoints: ['http://192.0.2.1:2379']}}\n"), n.host())))
	assert.False(t, n.has(manifestPath(staticpod.Etcd)))
	run(t, n.reset())
	assert.Equal(t, map[string]string{etcdData: "external"}, n.disk())
}

func TestNothingIsDeletedUnderAMountThatStays(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("worker")
	n.busy = kubelet.Dir + "/pods/1/volumes/csi"
	n.mount(n.busy)
	n.put(kubelet.ConfigPath, "")
	_, err := try(t, n.reset())
	require.ErrorIs(t, err, cluster.ErrMounted)
	require.ErrorContains(t, err, n.busy)
	assert.Equal(t, []string{recordPath, n.busy + "/precious"}, n.fileNames())

	n.busy = ""
	run(t, n.reset())
	assert.Equal(t, []string{"/volumes/csi/precious"}, n.fileNames())
}

func TestAKubeletFolderThatIsAMountIsEmptiedAndStaysMounted(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("worker")
	for _, dir := range []string{kubelet.Dir, kubelet.Dir + "-other", kubelet.Dir + "/pods/outer", kubelet.Dir + "/pods/outer/inner"} {
		n.mount(dir)
	}
	run(t, n.reset())
	assert.Equal(t, []string{kubelet.Dir, kubelet.Dir + "-other"}, n.mounts)
	assert.Equal(t, []string{kubelet.Dir + "-other/precious", "/volumes/inner/precious", "/volumes/outer/precious"}, n.fileNames())
}

func TestMountsAreFoundThroughALinkedKubeletFolder(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("worker")
	n.mount("/data/kubelet/pods/1/volume")
	n.put("/data/kubelet/config.yaml", "")
	require.NoError(t, n.MakePrivateDir(t.Context(), "/var/lib"))
	require.NoError(t, os.Symlink("../../data/kubelet", n.files.Locate(kubelet.Dir)))
	run(t, n.reset())
	assert.Equal(t, []string{kubelet.Dir, "/volumes/volume/precious"}, n.fileNames())
}

func TestResetDeletesOnlyTheClustersFilesFromAnotherCertificatesFolder(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	n.put("/etc/ssl/site.key", "not ours")
	run(t, n.init("certificatesDir: /etc/ssl\n").Only("certs", "kubeconfig", "control-plane"))
	run(t, n.reset())
	assert.Equal(t, []string{"/etc/ssl/site.key"}, n.fileNames())
}
