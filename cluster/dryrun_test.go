package cluster_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// varying matches what a name has from the clock or from chance.
var varying = regexp.MustCompile(`(kubelet-client-)\d[\d-]+|(bootstrap-token-)\w{6}`)

func listed(changes store.Changes) (lines []string) {
	for _, change := range changes.Changed() {
		lines = append(lines, varying.ReplaceAllString(change.Name, "$1$2")+" "+string(change.Action))
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// dryThenReal checks that a dry run changes nothing, and foretells the real run.
func (n *node) dryThenReal(t *testing.T, plan cluster.Plan) {
	t.Helper()
	dry, err := n.untouched(t, plan.DryRun())
	require.NoError(t, err)
	before := n.state()
	done := run(t, plan)
	after := n.state()
	assert.Nil(t, done.DryRun)
	assert.Equal(t, listed(done.Changes), listed(dry.Changes), "the results")

	var objects store.Changes
	for _, object := range dry.DryRun.Objects {
		objects = append(objects, object.Change())
	}
	assert.Equal(t, listed(slices.DeleteFunc(done.Changes, func(c store.Change) bool {
		return strings.HasPrefix(c.Name, "/") || strings.HasPrefix(c.Name, "etcd member")
	})), listed(objects), "the objects")

	var foretold []string
	for _, file := range dry.DryRun.Files {
		foretold = append(foretold, varying.ReplaceAllString("/"+strings.TrimPrefix(file.Name, "/"), "$1")+" "+string(file.Action))
	}
	var happened []string
	for _, change := range differences(before.disk, after.disk) {
		happened = append(happened, varying.ReplaceAllString(change, "$1"))
	}
	assert.Subset(t, happened, foretold, "the files")
	for _, change := range happened {
		inFolder := slices.ContainsFunc(dry.DryRun.Actions, func(action string) bool {
			dir, ok := strings.CutPrefix(action, "delete the folder ")
			return ok && strings.HasPrefix(change, dir+"/")
		})
		if !inFolder && !slices.Contains(foretold, change) {
			assert.Regexp(t, `(/member/.*|/kubelet\.conf|/kubelet-client-.*) created$`, change, "only the node's own programs may add to the plan")
		}
	}
	for _, action := range after.actions[len(before.actions):] {
		assert.Contains(t, dry.DryRun.Actions, strings.Replace(action, "remove pod web", "remove 1 pods", 1))
	}
}

func TestADryRunListsWhatTheRealRunThenDoes(t *testing.T) {
	for name, setUp := range flows {
		t.Run(name, func(t *testing.T) {
			n, plan := setUp(t, realWorld(t))
			n.dryThenReal(t, plan)
			if name != "reset" {
				assert.Equal(t, "no changes", n.isDone(t, plan.DryRun()).DryRun.Summary())
			}
		})
	}
}

func TestADryRunOfAnUnfinishedInitListsOnlyWhatIsLeft(t *testing.T) {
	n, plan := flows["init"](t, realWorld(t))
	run(t, plan.Only(stepsOf(plan.Skip("addon", "bootstrap-token"))...))
	n.dryThenReal(t, plan)
}

func TestDryRunInTheConfigurationNeedsNoCall(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, made := w.started(t)
	fresh, join := w.node("fresh"), joinConfig(made, false)
	join.Join.DryRun = true
	for _, dry := range []struct {
		on   *node
		plan cluster.Plan
	}{
		{fresh, fresh.init(initHeader + "dryRun: true\n")},
		{fresh, must(cluster.Join(join, fresh.host()))},
		{first, must(cluster.Reset(parse(resetHeader+"dryRun: true\n"), first.host()))},
	} {
		result, err := dry.on.untouched(t, dry.plan)
		require.NoError(t, err)
		require.NotNil(t, result.DryRun)
		assert.NotEmpty(t, result.DryRun.Files)
	}
}

func TestADryRunSeesAnExternalCA(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	plan := n.init("").Skip("upload-certs")
	run(t, plan.Only("certs", "kubeconfig"))
	n.remove(pki.DefaultDir + "/ca.key")
	n.dryThenReal(t, plan)
	assert.False(t, n.has(pki.DefaultDir+"/ca.key"))
	assert.NotContains(t, n.read(manifestPath(staticpod.ControllerManager)), "ca.key")
}
