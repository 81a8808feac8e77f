package cluster_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/etcd"
)

// reimaged returns a blank machine with the name and address of the last of three control planes.
func reimaged(t *testing.T) (*world, *node, cluster.Plan) {
	w := memoryWorld(t)
	_, made := w.started(t)
	run(t, w.node("second").joinControlPlane(made))
	old := w.node("third")
	run(t, old.joinControlPlane(made))
	require.NoError(t, old.Stop(t.Context(), "kubelet"))
	blank := w.node("third")
	blank.address = old.address
	return w, blank, blank.joinControlPlane(made)
}

func TestJoinReplacesTheMemberOfAReimagedNode(t *testing.T) {
	t.Parallel()
	w, n, plan := reimaged(t)
	w.etcd.down = []string{"third"}
	preview, err := n.untouched(t, plan.DryRun())
	require.NoError(t, err)
	member := " etcd member " + etcd.PeerURL(n.address)
	assert.Subset(t, preview.DryRun.Actions, []string{"remove" + member, "add" + member, "promote" + member})

	assert.Contains(t, run(t, plan).Changes.String(), member[1:]+" deleted")
	assert.Equal(t, []string{"first", "second", "third"}, w.etcd.roster())
	n.isDone(t, plan)
}

func TestJoinTakesOverNothingThatMayBeAliveOrNeeded(t *testing.T) {
	t.Parallel()
	w, n, plan := reimaged(t)
	require.ErrorIs(t, n.refuses(t, plan, cluster.ErrNameTaken), etcd.ErrMemberAnswers)

	w.etcd.down = []string{"second", "third"}
	require.ErrorContains(t, n.refuses(t, plan, cluster.ErrNameTaken), "1 of 2 voting members healthy, 2 needed")

	w.etcd.down = []string{"third"}
	address := n.address
	n.address = address.Next().Next()
	require.ErrorIs(t, n.refuses(t, plan, cluster.ErrNameTaken), etcd.ErrConflict)

	// With no Node in the way, the member is still judged.
	n.address, w.etcd.down = address, nil
	require.NoError(t, w.admin.CoreV1().Nodes().Delete(t.Context(), "third", metav1.DeleteOptions{}))
	_, err := try(t, plan)
	require.ErrorIs(t, err, cluster.ErrEtcdDataMissing)
	require.ErrorIs(t, err, etcd.ErrMemberAnswers)
	assert.Equal(t, []string{"first", "second", "third"}, w.etcd.roster())
}

func TestJoinTakesOverAReadyNodeWithNoMemberOnlyAtItsAddress(t *testing.T) {
	t.Parallel()
	w, n, plan := reimaged(t)
	w.etcd.members = slices.Delete(w.etcd.members, 2, 3)
	require.Error(t, n.refuses(t, plan, cluster.ErrNameTaken))

	nodes := w.admin.CoreV1().Nodes()
	old := must(nodes.Get(t.Context(), "third", metav1.GetOptions{}))
	old.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address.String()}}
	must(nodes.UpdateStatus(t.Context(), old, metav1.UpdateOptions{}))
	run(t, plan)
	assert.Equal(t, []string{"first", "second", "third"}, w.etcd.roster())
}

func TestAStreamThatFailsLeavesTheFileAsItWas(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), cluster.LocalHost().Disk
	file := filepath.Join(dir, "backup.db")
	write := func(text string, failure error) error {
		return disk.WriteFrom(t.Context(), file, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, failure)
		})
	}
	require.NoError(t, write("whole", nil))
	require.ErrorIs(t, write("half", io.ErrUnexpectedEOF), io.ErrUnexpectedEOF)
	assert.Equal(t, "whole", string(must(os.ReadFile(file))))
	assert.Len(t, must(os.ReadDir(dir)), 1)
}
