//go:build lab

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

func TestDryRunListsWhatTheRealRunDoes(t *testing.T) {
	installer := buildInstaller(t)
	nodes := lab.New(t, "").Up(1, 2, 3)
	first, second, worker := nodes[0], nodes[1], nodes[2]
	first.Write(configFile, setup{Init: givenSecrets}.String())

	invite := readInvitation(t, assertDryRunIsTrue(t, first, nil, initCommand(installer)))
	assertDryRunIsTrue(t, second, first, invite.controlPlane(installer))
	assertDryRunIsTrue(t, worker, first, invite.worker(installer))
	waitReady(first, nodes...)
	assertDryRunIsTrue(t, second, first, []string{installer, "reset", "--force"})
}

var (
	// changeLine is one change in a step's line.
	changeLine = regexp.MustCompile(`((?:[A-Z]\w+|etcd member) \S+|/\S+) (created|updated|deleted)\b`)
	// plannedFile is the heading of one file in a plan.
	plannedFile = regexp.MustCompile(`(?m)^(?:create|update|delete) file (/\S+)`)
)

// assertDryRunIsTrue runs a command dry and then for real, and returns what the
// real run printed. admin is a control plane of the cluster, if there is one yet.
func assertDryRunIsTrue(t *testing.T, node, admin *lab.Node, command []string) string {
	t.Helper()
	clusterState := func() string {
		if admin == nil {
			return ""
		}
		return strings.Join(etcdMembers(t, admin), " ") + admin.Kubectl("get", "nodes", "-o", "name") + admin.Kubectl("get", "-A",
			"secrets,rolebindings,clusterrolebindings", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	files, cluster := setupFiles(node), clusterState()
	var dry string
	assertChangesNothing(t, node, func() { dry = node.Run(append(slices.Clone(command), "--dry-run")...) })
	assert.Equal(t, cluster, clusterState())
	for _, secret := range []string{strings.Split(givenToken, ".")[1], certificateKey, "PRIVATE KEY-----\n+MII"} {
		assert.NotContains(t, dry, secret)
	}

	steps, plan, found := strings.Cut(dry, "This was a dry run")
	require.True(t, found, dry)
	real := node.Run(command...)
	assert.Equal(t, changesIn(real), changesIn(steps))
	assert.NotEmpty(t, changesIn(real))

	// The disk is the judge too, in case both runs left something out of their reports.
	var planned []string
	for _, match := range plannedFile.FindAllStringSubmatch(plan, -1) {
		planned = append(planned, match[1])
	}
	after := setupFiles(node)
	for _, snapshot := range []map[string]string{files, after} {
		for file := range snapshot {
			byKubelet := strings.HasSuffix(file, "/kubelet.conf") || strings.HasPrefix(file, "/var/lib/kubelet/pki/")
			inFolder := strings.Contains(plan, "delete the folder "+file[:strings.LastIndex(file, "/")]+"\n")
			if !byKubelet && !inFolder {
				assert.Equal(t, files[file] != after[file], slices.Contains(planned, file), "%s in:\n%s", file, planned)
			}
		}
	}
	return real
}

func changesIn(out string) (changes []string) {
	for _, match := range changeLine.FindAllStringSubmatch(out, -1) {
		changes = append(changes, match[0])
	}
	slices.Sort(changes)
	return changes
}
