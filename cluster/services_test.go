package cluster_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

const (
	packagedUnit = "/usr/lib/systemd/system/kubelet.service"
	ourDropIn    = "/etc/systemd/system/kubelet.service.d/05-kubeboot.conf"
	bareUnit     = "[Service]\nExecStart=/usr/bin/kubelet\n"
)

// systemctl answers for a node's systemd. Its kubelet is the fake node's own.
type systemctl struct {
	node *node

	mu      sync.Mutex
	enabled []string
	// changes are the calls that are no mere questions.
	changes []string
	// startedBare notes a kubelet that was started with no flags.
	startedBare bool
}

// withSystemd gives the node the kubelet's package, and returns a host that manages services as a real one does.
func (n *node) withSystemd() (cluster.Host, *systemctl) {
	n.put(packagedUnit, bareUnit)
	host, s := n.host(), &systemctl{node: n}
	host.Services = kubelet.Systemd{Run: s.run}
	return host, s
}

func (s *systemctl) run(ctx context.Context, _ string, args ...string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	verb, unit := args[0], args[len(args)-1]
	switch {
	case verb == "is-active" && !s.node.runs(""):
		return []byte("inactive"), errors.New("exit status 3")
	case verb == "is-enabled" && !slices.Contains(s.enabled, unit):
		return []byte("disabled"), errors.New("exit status 1")
	case verb == "daemon-reload", strings.HasPrefix(verb, "is-"):
		return nil, nil
	}
	s.changes = append(s.changes, verb+" "+unit)
	switch {
	case verb == "enable":
		s.enabled = append(s.enabled, unit)
	case unit == kubelet.Service && verb == "stop":
		return nil, s.node.Stop(ctx, unit)
	case unit == kubelet.Service:
		s.startedBare = s.startedBare || !s.node.has(ourDropIn)
		return nil, s.node.Restart(ctx, unit)
	}
	return nil, nil
}

func TestAKubeletGetsItsFlagsBeforeItStartsAndIsEnabled(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	var first *cluster.Result
	for _, name := range []string{"first", "second", "worker"} {
		n := w.node(name)
		host, systemd := n.withSystemd()
		plan := must(cluster.Init(parse(clusterYAML), host, cluster.UploadCerts))
		if first != nil {
			plan = must(cluster.Join(joinConfig(first, name == "second"), host))
		}
		preview, err := n.untouched(t, plan.DryRun())
		require.NoError(t, err)
		assert.Contains(t, preview.DryRun.String(), ourDropIn, name)
		assert.Empty(t, systemd.changes, name)

		if result := run(t, plan); first == nil {
			first = result
		}
		assert.False(t, systemd.startedBare, name)
		assert.Contains(t, n.read(ourDropIn), "ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=", name)
		assert.Equal(t, []string{kubelet.Service}, systemd.enabled, name)
		n.isDone(t, plan)

		n.remove(ourDropIn)
		systemd.enabled, systemd.changes = nil, nil
		run(t, plan)
		assert.Equal(t, []string{"enable kubelet", "restart kubelet"}, systemd.changes, "a finished %s is mended", name)
		assert.False(t, systemd.startedBare, name)
	}
}

func TestAKubeletThatCannotBeStartedRightIsRefusedInPreflight(t *testing.T) {
	t.Parallel()
	t.Run("no systemd", func(t *testing.T) {
		n := memoryWorld(t).node("first")
		host := n.host()
		host.Services = kubelet.Systemd{Run: func(context.Context, string, ...string) ([]byte, error) { return nil, exec.ErrNotFound }}
		err := n.refuses(t, must(cluster.Init(parse(clusterYAML), host)), exec.ErrNotFound)
		assert.Regexp(t, `(?s)preflight.*Service-kubelet.*Host\.Services`, err.Error())
	})
	t.Run("a masked unit", func(t *testing.T) {
		n := memoryWorld(t).node("first")
		host, _ := n.withSystemd()
		require.NoError(t, os.MkdirAll(n.files.Locate("/etc/systemd/system"), 0o700))
		require.NoError(t, os.Symlink(os.DevNull, n.files.Locate("/etc/systemd/system/kubelet.service")))
		assert.ErrorContains(t, n.refuses(t, must(cluster.Init(parse(clusterYAML), host)), kubelet.ErrUnitConflict), "unmask")
	})
}

func TestSwapIsAcceptedIfTheOwnersFlagsAllowIt(t *testing.T) {
	t.Parallel()
	n := memoryWorld(t).node("first")
	host, _ := n.withSystemd()
	n.put("/proc/swaps", "Filename Type Size Used Priority\n/swap file 1024 0 -2\n")
	plan := must(cluster.Init(parse(clusterYAML), host))
	_, err := n.untouched(t, plan)
	require.ErrorContains(t, err, "swap is on")
	n.put("/etc/default/kubelet", `KUBELET_EXTRA_ARGS="--v=2 --fail-swap-on=false"`)
	run(t, plan)
}

func TestOnlyAControlPlanePullsImages(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, result := w.started(t)
	worker := w.node("worker")
	run(t, worker.joinWorker(result))
	assert.NotEmpty(t, first.images)
	assert.Empty(t, worker.images)
}

func TestRenderNodeHasADropInUnlessTheUnitHasItsFlags(t *testing.T) {
	var empty, packaged store.Memory
	must(cluster.RenderNode(t.Context(), parse(clusterYAML), &empty, someNode))
	dropIn := must(empty.Read(t.Context(), ourDropIn))
	assert.Contains(t, string(dropIn), "--config="+kubelet.ConfigPath)
	assert.Empty(t, must(cluster.RenderNode(t.Context(), parse(clusterYAML), &empty, someNode)).Changed())

	must(store.Put(t.Context(), &packaged, packagedUnit, []byte(bareUnit), store.Public))
	must(store.Put(t.Context(), &packaged, packagedUnit+".d/10-kubeadm.conf", dropIn, store.Public))
	must(cluster.RenderNode(t.Context(), parse(clusterYAML), &packaged, someNode))
	_, err := packaged.Read(t.Context(), ourDropIn)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestRenderNodeStartsTheKubeletThatIsNamed(t *testing.T) {
	var root store.Memory
	opts := someNode
	opts.Kubelet = "/opt/bin/kubelet"
	must(cluster.RenderNode(t.Context(), parse(clusterYAML), &root, opts))
	assert.Contains(t, string(must(root.Read(t.Context(), ourDropIn))), "ExecStart=/opt/bin/kubelet --")
}

func TestInstallServices(t *testing.T) {
	t.Parallel()
	const balancerUnit = "kubeboot-balancer.service"
	n := memoryWorld(t).node("bare")
	host, systemd := n.withSystemd()
	install := func(command ...string) cluster.Plan {
		systemd.changes = nil
		return cluster.InstallServices(host, must(cluster.BalancerService(command...)))
	}

	preview, err := n.untouched(t, install("/bin/installer", "balance").DryRun())
	require.NoError(t, err)
	assert.Contains(t, preview.DryRun.String(), "+ExecStart=/bin/installer balance")
	assert.Empty(t, systemd.changes)

	run(t, install("/bin/installer", "balance"))
	assert.Equal(t, []string{balancerUnit}, systemd.enabled)
	assert.Empty(t, run(t, install("/bin/installer", "balance")).Changes.Changed())
	assert.Equal(t, []string{"start " + balancerUnit}, systemd.changes, "one that runs is left running")

	run(t, install("/opt/my tools/installer", "balance", "100%", "$HOME"))
	assert.Equal(t, []string{"stop " + balancerUnit, "start " + balancerUnit}, systemd.changes)
	assert.Contains(t, n.read("/etc/systemd/system/"+balancerUnit), `ExecStart="/opt/my tools/installer" balance`)

	run(t, cluster.InstallServices(host, must(cluster.RenewalService("/bin/installer", "certs", "renew", "--due"))))
	assert.Contains(t, systemd.enabled, "kubeboot-renew.timer")
	assert.Contains(t, n.read("/etc/systemd/system/kubeboot-renew.service"), "ExecStart=/bin/installer certs renew --due")

	_, err = cluster.BalancerService("installer")
	require.Error(t, err, "systemd would not search the caller's PATH")
	_, err = n.untouched(t, cluster.InstallServices(n.host(), must(cluster.BalancerService("/bin/installer"))))
	assert.ErrorContains(t, err, "Host.Services")
}
