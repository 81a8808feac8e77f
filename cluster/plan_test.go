package cluster_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/store"
)

func nothing(context.Context, *cluster.Node) error { return nil }

func stepsOf(plan cluster.Plan) (names []string) {
	for _, step := range plan.Steps() {
		if !step.Skipped() {
			names = append(names, step.Name)
		}
	}
	return names
}

// journal runs a plan, and returns lines such as "certs/ca finished".
func journal(t *testing.T, plan cluster.Plan) (lines []string) {
	t.Helper()
	run(t, plan.OnEvent(func(event cluster.Event) {
		if event.Kind != cluster.Progress {
			lines = append(lines, event.Step+" "+string(event.Kind))
		}
	}))
	return lines
}

func TestSkipAndOnlyTakeStepsAndPhasesAndReturnACopy(t *testing.T) {
	n := memoryWorld(t).node("first")
	plan := n.init("")
	all := stepsOf(plan)
	assert.Equal(t, []string{"addon/coredns", "addon/kube-proxy"}, stepsOf(plan.Only("addon")))
	assert.Equal(t, []string{"addon/coredns"}, stepsOf(plan.Only(" addon/all ").Skip("addon/kube-proxy")))
	assert.Equal(t, []string{"certs/apiserver"}, stepsOf(plan.Only("certs/apiserver")), "a name is no prefix")
	assert.Equal(t, []string{"kubelet-finalize/enable-client-cert-rotation"}, stepsOf(plan.Only("kubelet-finalize/experimental-cert-rotation")))
	assert.Len(t, stepsOf(plan.Skip("kubeconfig", "preflight")), len(all)-6)
	assert.NotContains(t, stepsOf(n.init(initHeader+"skipPhases: [addon]\n")), "addon/coredns")
	assert.NotContains(t, stepsOf(must(cluster.Init(nil, n.host()))), "upload-certs")
	assert.Equal(t, all, stepsOf(plan))
}

func TestAMistakeInThePlanIsReturnedBeforeAnythingIsDone(t *testing.T) {
	n := memoryWorld(t).node("first")
	plan := n.init("")
	for _, wrong := range []cluster.Plan{
		plan.Skip("cert"), plan.Only("cert"), plan.Replace("cert", nothing), plan.Skip("cert").Skip("addon"),
		plan.Add(cluster.Step{Name: "own", Run: nothing}, "cert"),
		plan.Add(cluster.Step{Name: "own", Run: nothing, After: []string{"cert"}}),
	} {
		assert.Regexp(t, `"cert".*certs/ca`, n.refuses(t, wrong, cluster.ErrUnknownStep))
	}
	_, err := cluster.Init(parse(initHeader+"skipPhases: [cert]\n"), n.host())
	require.ErrorIs(t, err, cluster.ErrUnknownStep)

	for _, wrong := range []struct {
		plan cluster.Plan
		says string
	}{
		{plan.Add(cluster.Step{Name: "own", Run: nothing, After: []string{"addon"}}, "kubelet-start"), "wait for each other"},
		{plan.Add(cluster.Step{Name: "preflight", Run: nothing}), "name of its own"},
		{plan.Add(cluster.Step{Run: nothing}), "name of its own"},
		{plan.Add(cluster.Step{Name: "own"}), "Run function"},
		{plan.Replace("certs/ca", nil).Only("preflight").DryRun(), "certs/ca"},
		{cluster.Plan{}, "empty"},
	} {
		result, err := n.untouched(t, wrong.plan)
		require.ErrorContains(t, err, wrong.says)
		assert.NotNil(t, result)
	}
}

func TestAHostThatLacksAnEdgeIsAnError(t *testing.T) {
	require.NotPanics(t, func() {
		plan, err := cluster.Reset(nil, cluster.Host{})
		if err == nil {
			_, err = try(t, plan)
		}
		require.ErrorContains(t, err, "Disk")
	})
}

func TestEachStepEndsWithOneEventAndStartsAfterThoseThatItNames(t *testing.T) {
	t.Parallel()
	for name, setUp := range flows {
		_, plan := setUp(t, memoryWorld(t))
		// With a step of the caller's, init too keeps the order that it states.
		plan = plan.Add(cluster.Step{Name: "mine", Run: func(context.Context, *cluster.Node) error { return nil }})
		lines := journal(t, plan)
		for _, step := range plan.Steps() {
			own := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.HasPrefix(line, step.Name+" ") })
			assert.Contains(t, [][]string{{step.Name + " skipped"}, {step.Name + " started", step.Name + " finished"}}, own, name)
			for _, later := range lines[slices.Index(lines, own[0]):] {
				for _, earlier := range step.After {
					assert.NotRegexp(t, "^"+earlier+"[ /]", later, "%s: %s began too soon", name, step.Name)
				}
			}
		}
	}
}

func TestAnAddedStepRunsInItsPlaceAndReports(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	change := store.Change{Name: "policy", Action: store.Created}
	plan := n.init("").Add(cluster.Step{Name: "own", After: []string{"certs"}, Run: func(_ context.Context, node *cluster.Node) error {
		assert.True(t, n.has(caPath))
		assert.False(t, n.runs(""))
		assert.Equal(t, "first", node.Config.Registration().Name)
		node.Report(change)
		node.Warn("%d left", 3)
		return nil
	}}, "kubelet-start")
	result := run(t, plan)
	assert.Contains(t, result.Changes, change)
	assert.Equal(t, []string{"3 left"}, result.Warnings)
}

func TestIndependentStepsRunTogether(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int32
	all := make(chan struct{})
	names := []string{"upload-config/kubelet", "upload-certs", "mark-control-plane", "addon/coredns", "addon/kube-proxy"}
	plan := memoryWorld(t).node("first").init("").Only(names...)
	for _, name := range names {
		plan = plan.Replace(name, func(ctx context.Context, _ *cluster.Node) error {
			if int(arrived.Add(1)) == len(names) {
				close(all)
			}
			select {
			case <-all:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
	}
	run(t, plan)
}

func TestAFailureStopsOtherPhasesAndIsTheOnlyError(t *testing.T) {
	t.Parallel()
	broken := errors.New("broken")
	var waiting sync.WaitGroup
	waiting.Add(1)
	plan := memoryWorld(t).node("first").init("").
		Add(cluster.Step{Name: "slow", Run: func(ctx context.Context, _ *cluster.Node) error { waiting.Done(); <-ctx.Done(); return ctx.Err() }}).
		Add(cluster.Step{Name: "bad", Run: func(context.Context, *cluster.Node) error { waiting.Wait(); return broken }}).
		Add(cluster.Step{Name: "next", After: []string{"bad"}, Run: func(context.Context, *cluster.Node) error { t.Error("ran"); return nil }})
	ends := map[string]cluster.EventKind{}
	_, err := try(t, plan.Only("slow", "bad", "next").OnEvent(func(event cluster.Event) { ends[event.Step] = event.Kind }))
	assert.Equal(t, cluster.Failed, ends["bad"])
	assert.Equal(t, cluster.Stopped, ends["slow"])
	require.EqualError(t, err, "[bad] broken")
	require.ErrorIs(t, err, broken)
	var failed *cluster.StepError
	require.ErrorAs(t, err, &failed)
	assert.Equal(t, "bad", failed.Step)
}

func TestAReplacedPhaseRunsOnceAndNoneOfItsSteps(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	_, first := w.started(t)
	fresh := w.node("fresh")
	for _, plan := range []cluster.Plan{fresh.init(""), fresh.joinControlPlane(first), fresh.reset()} {
		var phases []string
		for _, step := range plan.Steps() {
			phase, _, _ := strings.Cut(step.Name, "/")
			phases = append(phases, phase)
		}
		for _, phase := range slices.Compact(phases) {
			calls := 0
			replaced := plan.Replace(phase, func(context.Context, *cluster.Node) error { calls++; return nil })
			t.Run(phase, func(t *testing.T) {
				result, err := try(t, replaced.Only(phase).DryRun())
				require.NoError(t, err)
				assert.Equal(t, 1, calls)
				assert.Empty(t, result.DryRun.Changes())
			})
		}
	}
}

func TestReplacingTheAddonsTreatsBothAlike(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	run(t, w.node("first").init("").Replace("addon", nothing))
	live := must(kubeadmconfig.Download(t.Context(), w.admin))
	assert.Equal(t, live.DNS.Disabled, live.Proxy.Disabled)
}
