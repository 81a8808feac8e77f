package upgrade_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestRefusalsLeaveTheNodeAsItIsAndShowInThePreview(t *testing.T) {
	const impatient = "---\n{apiVersion: kubeadm.k8s.io/v1beta4, kind: UpgradeConfiguration, apply: {kubernetesVersion: v1.34.3}, timeouts: {controlPlaneComponentHealthCheck: 1ms}}"
	manifest := manifests + "kube-apiserver.yaml"
	for name, c := range map[string]struct {
		spoil        func(*node)
		config, want string
	}{
		"a skipped minor, even by force": {config: to("v1.35.0", "forceUpgrade: true", "ignorePreflightErrors: [all]", "skipPhases: [preflight]"), want: "would skip a minor"},
		"an older minor":                 {config: to("v1.32.3"), want: "no way back"},
		"a release candidate":            {config: to("v1.34.0-rc.1"), want: "allowRCUpgrades"},
		"an alpha":                       {config: to("v1.34.0-alpha.1", "allowRCUpgrades: true"), want: "allowExperimentalUpgrades"},
		"a skipped minor of etcd":        {config: clusterYAML(next, "etcd: {local: {imageTag: 3.7.0-0}}"), want: "one minor at a time"},
		"a removed flag":                 {config: clusterYAML(next, "apiServer: {extraArgs: [{name: cloud-provider, value: external}]}"), want: "--cloud-provider was removed in 1.33; take it out of apiServer.extraArgs"},
		"a removed gate":                 {config: clusterYAML(next, "scheduler: {extraArgs: [{name: feature-gates, value: ElasticIndexedJob=true}]}"), want: "ElasticIndexedJob was removed"},
		"a removed flag of etcd":         {config: clusterYAML(next, "etcd: {local: {extraArgs: [{name: enable-v2, value: 'true'}]}}"), want: "--enable-v2 was removed in etcd 3.6"},
		"a locked gate of the kubelet":   {config: to(next) + kubeletYAML("featureGates: {NodeSwap: false}"), want: "NodeSwap is locked"},
		"a locked gate of kubeadm":       {config: clusterYAML(next, "featureGates: {WaitForAllControlPlaneComponents: false}"), want: "cannot be turned off"},
		"an issuer that is in use":       {config: clusterYAML(next, "apiServer: {extraArgs: [{name: service-account-issuer, value: 'https://new.example'}]}"), want: "would lose https://kubernetes.default"},
		"etcd's data elsewhere":          {config: clusterYAML(next, "etcd: {local: {extraArgs: [{name: data-dir, value: /empty}]}}"), want: "another data folder"},

		"a removed flag of the kubelet": {func(n *node) { n.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cloud-config=/c") }, to(next), "take it out of KUBELET_EXTRA_ARGS"},
		"a second file for a pod":       {func(n *node) { n.put(manifest+".bak", n.text(manifest)) }, to(next), "kube-apiserver.yaml.bak"},
		"an image that is pinned":       {func(n *node) { n.edit(manifest, ":"+old, ":"+old+"@sha256:00") }, to(next), "pins the image"},
		"a field that would be lost":    {func(n *node) { n.edit(manifest, "hostNetwork:", "later: 1\n  hostNetwork:") }, to(next), "later"},
		"a wrapped command":             {func(n *node) { n.edit(manifest, "- kube-apiserver\n", "- /wrapper\n    - kube-apiserver\n") }, to(next), "cannot be updated"},
		"a sick etcd":                   {func(n *node) { n.w.etcdFault = errors.New("it has no leader") }, impatient, "no leader"},
		"an API server that is down":    {func(n *node) { n.w.controlPlane().front.Close() }, impatient, "the API server on cp2"},
		"a rotation under way": {func(n *node) {
			old, key := rotation.AnchorOf(n.certificate("ca")), certshare.GenerateKey()
			successor, signer, err := rotation.Successor(old, 0)
			check(err)
			must(rotation.Start(n.w.ctx, n.w.client, must(rotation.Begin(rotation.ClusterCA, old, successor, key)), rotation.Keys{Old: server().CA.Signer, New: signer}, key))
		}, to(next), "finish or abandon it"},
		"a control plane not Ready": {func(n *node) {
			n.editNode(func(node *corev1.Node) { node.Status.Conditions = nil })
		}, impatient, "cp1 is not Ready"},
		"a kubelet too old": {func(n *node) {
			n.w.worker().editNode(func(node *corev1.Node) { node.Status.NodeInfo.KubeletVersion = "v1.30.9" })
		}, to(next), "cp2 (v1.30.9)"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newWorld(t, clusterYAML(old, "")).controlPlane()
			if c.spoil != nil {
				c.spoil(n)
			}
			cfg := c.config
			if strings.Contains(cfg, "ClusterConfiguration") {
				// A file is checked for its own version as it is read.
				cfg = strings.Replace(cfg, next, old, 1) + to(next)
			}
			assert.ErrorContains(t, n.refused(t, n.apply(cfg)), c.want)
			report := n.preview(t, cfg)
			assert.NotEmpty(t, report.Problems)
			assert.Contains(t, report.String(), c.want)
		})
	}
}

func TestWhatCannotTakeEffectIsRefusedByName(t *testing.T) {
	w := newWorld(t, clusterYAML(old, ""))
	n := w.controlPlane()
	for config, want := range map[string]string{
		upgradeYAML("apply: {dryRun: true}"):        "give the version",
		upgradeYAML("timeouts: {tlsBootstrap: 1m}"): "timeouts.tlsBootstrap",
		upgradeYAML("timeouts: {discovery: 1m}"):    "timeouts.discovery",

		"{apiVersion: kubeadm.k8s.io/v1beta4, kind: ResetConfiguration}": "for another command",
	} {
		_, err := upgrade.Apply(parse(config), n.host())
		assert.ErrorContains(t, err, want)
	}
	_, err := upgrade.Node(parse(kubeletYAML("maxPods: 1")), n.host())
	assert.ErrorContains(t, err, "KubeletConfiguration has no effect")
	_, err = upgrade.Preview(t.Context(), parse(upgradeYAML("diff: {contextLines: 9}")), n.host())
	assert.ErrorContains(t, err, "diff.contextLines")

	assert.ErrorIs(t, n.refused(t, n.apply(to(next, "skipPhases: [nonesuch]"))), cluster.ErrUnknownStep)
	assert.ErrorContains(t, n.refused(t, n.apply(clusterYAML(next, "networking: {dnsDomain: other.local}"))), "networking.dnsDomain")
	worker := w.worker()
	assert.ErrorContains(t, worker.refused(t, worker.apply(to(next))), `run "upgrade node" here`)

	n.put(kubelet.Dir+"/kubeboot.json", `{"format": 1, "flow": "init"}`)
	assert.ErrorIs(t, n.refused(t, n.apply(to(next))), cluster.ErrUnfinished)
	n.put(journal, `{"format": 2}`)
	assert.ErrorContains(t, n.refused(t, n.apply(to(next))), "use a newer one")
}

func TestPreview(t *testing.T) {
	w := newWorld(t, clusterYAML("v1.32.3", "featureGates: {EtcdLearnerMode: true}\napiServer: {extraArgs: [{name: oidc-client-secret, value: hunter2}]}"))
	n := w.controlPlane()
	w.worker()
	before := n.files("/")
	report := n.preview(t, upgradeYAML("plan: {printConfig: true}"))
	assert.Equal(t, before, n.files("/"))
	assert.Equal(t, "v1.33.12", report.To.String())
	assert.Empty(t, report.Problems)
	assert.Contains(t, report.Moves, upgrade.Move{Program: "kubelet", Nodes: []string{"cp1", "cp2"}, From: "v1.32.3", To: "v1.33.12"})
	assert.Contains(t, report.Moves, upgrade.Move{Program: "coredns", From: "v1.11.3", To: "v1.12.0"})
	for _, want := range []string{"+    image: registry.k8s.io/kube-scheduler:v1.33.12", "etcd wants 3.5.32", "EtcdLearnerMode is left out", "kubernetesVersion: v1.33.12"} {
		assert.Contains(t, report.String(), want)
	}

	n.installed = old
	n.edit(manifests+"etcd.yaml", "3.5.16-0", "3.5.33-0")
	report = n.preview(t, "")
	assert.Equal(t, old, report.To.String())
	assert.Contains(t, report.Moves, upgrade.Move{Program: string(staticpod.Etcd), Nodes: []string{"cp1"}, From: "3.5.33-0", To: "3.5.33-0"})
	assert.NotRegexp(t, "etcd wants|hunter2", report.String())

	require.Contains(t, n.preview(t, to("v1.33.0-rc.1", "allowRCUpgrades: true")).String(), "v1.33.0-rc.1")
}

// offline is a runtime that has no new image, and can get none.
type offline struct{ cri.Runtime }

func (offline) HasImage(context.Context, string) (bool, error) { return false, nil }
func (offline) PullImage(context.Context, string) error {
	return errors.New("no route to the registry")
}

func TestImagesComeFirst(t *testing.T) {
	n := newWorld(t, clusterYAML(old, "")).controlPlane()
	n.edit(manifests+"kube-scheduler.yaml", "registry.k8s.io", "mirror.example")
	host := n.host()
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return offline{n.runtime}, nil }
	assert.ErrorContains(t, n.refused(t, must(upgrade.Apply(parse(to(next, "imagePullSerial: true")), host))), "no route to the registry")

	dry, _ := run(t, must(upgrade.Apply(parse(to(next, "dryRun: true")), host)))
	assert.Subset(t, dry.DryRun.Actions, []string{"pull mirror.example/kube-scheduler:" + next, "pull registry.k8s.io/kube-proxy:" + next})
	dry, _ = run(t, must(upgrade.Apply(parse(to(next, "dryRun: true", "imagePullPolicy: Never")), host)))
	assert.NotContains(t, dry.DryRun.Summary(), "pull")
}

func TestEtcdsFlagsFollowTheImageThatItGets(t *testing.T) {
	n := newWorld(t, clusterYAML(old, "")).controlPlane()
	n.edit(manifests+"etcd.yaml", "3.5.21-0", "3.5.21-0@sha256:00")
	report := n.preview(t, to(next)).String()
	assert.Contains(t, report, "etcd gets the tag 3.5.21-0, not 3.6.5-0")
	assert.NotContains(t, report, "InitialCorruptCheck")
}

func TestThePreviewSaysThatANewerReleasesFlagsAreNotKnown(t *testing.T) {
	n := newWorld(t, clusterYAML("v1.37.0", "")).controlPlane()
	assert.Contains(t, n.preview(t, to("v1.38.0")).String(), "the flags of v1.38.0 are not known")
}

func BenchmarkPreview(b *testing.B) {
	host, cfg := newWorld(b, clusterYAML(old, "")).controlPlane().host(), parse(to(next))
	for b.Loop() {
		must(upgrade.Preview(b.Context(), cfg, host))
	}
}
