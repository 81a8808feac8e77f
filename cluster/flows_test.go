package cluster_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
)

const (
	header        = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: "
	initHeader    = header + "InitConfiguration\n"
	resetHeader   = header + "ResetConfiguration\n"
	clusterHeader = header + "ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\n"
	clusterYAML   = clusterHeader + "controlPlaneEndpoint: " + balancer + "\n"
)

func parse(text string) *kubeadmconfig.Config { return must(kubeadmconfig.Parse([]byte(text))) }

// init returns the plan for clusterYAML and what follows it in the file.
func (n *node) init(more string) cluster.Plan {
	return must(cluster.Init(parse(clusterYAML+more), n.host(), cluster.UploadCerts))
}

func joinConfig(first *cluster.Result, controlPlane bool) *kubeadmconfig.Config {
	flags := kubeadmconfig.Overrides{Endpoint: first.Invitation.Endpoint, Token: first.Invitation.Token, Pins: first.Invitation.Pins}
	if controlPlane {
		flags.ControlPlane, flags.CertificateKey = true, first.CertificateKey
	}
	return must(must(new(kubeadmconfig.Config).ForJoin()).Override(flags))
}

func (n *node) joinWorker(first *cluster.Result) cluster.Plan {
	return must(cluster.Join(joinConfig(first, false), n.host()))
}

func (n *node) joinControlPlane(first *cluster.Result) cluster.Plan {
	return must(cluster.Join(joinConfig(first, true), n.host()))
}

func (n *node) reset(options ...cluster.ResetOption) cluster.Plan {
	return must(cluster.Reset(nil, n.host(), options...))
}

// try runs a plan, and ends one that hangs.
func try(tb testing.TB, plan cluster.Plan) (*cluster.Result, error) {
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	defer cancel()
	return plan.Run(ctx)
}

func run(tb testing.TB, plan cluster.Plan) *cluster.Result {
	tb.Helper()
	result, err := try(tb, plan)
	require.NoError(tb, err)
	return result
}

// started gives the world its first control plane.
func (w *world) started(tb testing.TB) (*node, *cluster.Result) {
	tb.Helper()
	first := w.node("first")
	return first, run(tb, first.init(""))
}

// cutShort runs a plan until one of its steps sends an event.
func cutShort(t *testing.T, plan cluster.Plan, step string, kind cluster.EventKind) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := plan.OnEvent(func(event cluster.Event) {
		if event.Step == step && event.Kind == kind {
			cancel()
		}
	}).Run(ctx)
	return err
}

// state is all that a flow could change.
type state struct {
	disk                     map[string]string
	actions, writes, members []string
}

func (n *node) state() state {
	s := state{disk: n.disk(), members: n.w.etcd.roster()}
	n.mu.Lock()
	s.actions = slices.Clone(n.actions)
	n.mu.Unlock()
	n.w.mu.Lock()
	defer n.w.mu.Unlock()
	s.writes = slices.Clone(n.w.writes)
	return s
}

// differences says what happened to each file.
func differences(before, after map[string]string) (changes []string) {
	for name, content := range after {
		if old, existed := before[name]; !existed {
			changes = append(changes, name+" created")
		} else if old != content {
			changes = append(changes, name+" updated")
		}
	}
	for name := range before {
		if _, kept := after[name]; !kept {
			changes = append(changes, name+" deleted")
		}
	}
	slices.Sort(changes)
	return changes
}

// untouched runs a plan that must change nothing, whatever it returns.
func (n *node) untouched(t *testing.T, plan cluster.Plan) (*cluster.Result, error) {
	t.Helper()
	before := n.state()
	result, err := try(t, plan)
	after := n.state()
	assert.Empty(t, differences(before.disk, after.disk), "files")
	assert.Empty(t, after.actions[len(before.actions):], "actions")
	assert.Empty(t, after.writes[len(before.writes):], "API writes")
	assert.Equal(t, before.members, after.members, "etcd members")
	return result, err
}

func (n *node) refuses(t *testing.T, plan cluster.Plan, reason error) error {
	t.Helper()
	_, err := n.untouched(t, plan)
	require.ErrorIs(t, err, reason)
	return err
}

func (n *node) isDone(t *testing.T, plan cluster.Plan) *cluster.Result {
	t.Helper()
	result, err := n.untouched(t, plan)
	require.NoError(t, err)
	assert.True(t, result.AlreadyDone)
	assert.Empty(t, result.Changes.Changed())
	return result
}

// flows sets up, for each flow, a world in which it can run, and returns its node and plan.
var flows = map[string]func(testing.TB, *world) (*node, cluster.Plan){
	"init": func(_ testing.TB, w *world) (*node, cluster.Plan) {
		n := w.node("first")
		return n, n.init("")
	},
	"join as a worker": func(tb testing.TB, w *world) (*node, cluster.Plan) {
		_, first := w.started(tb)
		n := w.node("worker")
		return n, n.joinWorker(first)
	},
	"join as a control plane": func(tb testing.TB, w *world) (*node, cluster.Plan) {
		_, first := w.started(tb)
		n := w.node("second")
		return n, n.joinControlPlane(first)
	},
	"reset": func(tb testing.TB, w *world) (*node, cluster.Plan) {
		_, first := w.started(tb)
		n := w.node("second")
		run(tb, n.joinControlPlane(first))
		return n, n.reset()
	},
}
