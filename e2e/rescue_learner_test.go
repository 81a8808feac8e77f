//go:build lab && soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// Another node's join died after it had added its learner, and etcd takes only one.
func TestJoinEvictsAStuckLearnerOnRequest(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2)
	first, second := nodes[0], nodes[1]
	invite := initWith(t, kubeadm, first, setup{})
	first.Shell(`cd /etc/kubernetes/pki/etcd; curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key \
		-d '{"peerURLs": ["https://198.18.0.9:2380"], "isLearner": true}' https://localhost:2379/v3/cluster/member/add`)

	out, _ := second.Try(append([]string{"timeout", "-s", "INT", "22"}, invite.controlPlane(installer)...)...)
	assert.Contains(t, out, "198.18.0.9:2380", "the learner in the way is named")
	assert.Equal(t, []string{"learner", "node1"}, etcdMembers(t, first), "and left alone before its deadline")

	second.Run(invite.controlPlane(installer, "--evict-stuck-learner")...)
	assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first))
}
