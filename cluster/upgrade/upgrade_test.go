package upgrade_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/upgrade"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	old, next    = "v1.33.4", "v1.34.3"
	schedulerQPS = `scheduler: {extraArgs: [{name: kube-api-qps, value: "60"}]}`
	brokenFlag   = "{extraArgs: [{name: no-such-flag, value: x}]}"
)

var all = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

func names(changes store.Changes) (list []string) {
	for _, change := range changes.Changed() {
		// A dry run lists the snapshot among its actions.
		if !strings.HasPrefix(change.Name, upgrade.BackupDir) {
			list = append(list, change.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

func TestAClusterMovesNodeByNodeAndKeepsWhatIsTheUsers(t *testing.T) {
	const target = "v1.34.8"
	w := newWorld(t, clusterYAML(old, "apiServer: {extraArgs: [{name: event-ttl, value: 2h}]}"))
	first := w.controlPlane("kube-scheduler+json.yaml", "[{op: add, path: /spec/containers/0/command/-, value: --v=4}]", "kubeletconfiguration.yaml", "maxPods: 77")
	second, worker := w.controlPlane(), w.worker()
	must(staticpod.SetFlags(w.ctx, store.Sub(first, manifests), staticpod.APIServer,
		staticpod.Arg{Name: "service-account-issuer", Value: "https://z.example"}, staticpod.Arg{Name: "service-account-issuer", Value: "https://a.example"}))
	worker.edit(kubelet.FlagsPath, `"--`, `"--node-ip=192.0.2.3 --`)
	w.editStored(kubeadmconfig.ConfigMapName, kubeadmconfig.ConfigMapKey, "clusterName:", "fromTheFuture: 1\nclusterName:")
	w.editStored(addon.CoreDNSName, addon.CorefileKey, "ttl 30", "ttl 31")
	must(balancer.PointKubeProxy(w.ctx, w.client, 0))
	_, _, err := upsert.Edit(w.ctx, w.client.AppsV1().Deployments(system), addon.CoreDNSName, func(d *appsv1.Deployment) error {
		d.Spec.Replicas, d.Spec.Template.Spec.Containers[0].Env = new(int32(5)), []corev1.EnvVar{{Name: "MINE", Value: "1"}}
		return nil
	})
	require.NoError(t, err)
	proxyServer, before := w.stored(addon.KubeProxyName, addon.KubeProxyKubeconfigKey), first.files("/")

	dry, _ := run(t, first.apply(to(target, "dryRun: true")))
	assert.Equal(t, before, first.files("/"))
	assert.Contains(t, w.storedConfig(), old)
	assert.NotContains(t, dry.DryRun.String(), journal)
	first.runtime.Events()

	result, said := run(t, first.apply(to(target)))
	assert.Equal(t, names(result.Changes), names(dry.Changes), "the dry run came to the same")
	assert.Equal(t, all, first.started())
	assert.Equal(t, "3.6.5-0", first.tag(staticpod.Etcd))
	assert.Empty(t, first.flag(staticpod.Etcd, "experimental-initial-corrupt-check"))
	assert.Equal(t, []string{"2h"}, first.flag(staticpod.APIServer, "event-ttl"))
	assert.Equal(t, []string{"https://z.example", "https://a.example"}, first.flag(staticpod.APIServer, "service-account-issuer"))
	assert.Equal(t, []string{"4"}, first.flag(staticpod.Scheduler, "v"))
	assert.Contains(t, first.text(kubelet.ConfigPath), "maxPods: 77")
	assert.Contains(t, said, "kube-scheduler keeps what patches or edits on this node have set: --v\n")
	assert.Contains(t, said, "left as it is until v1.34.8 runs on cp2")
	assert.Regexp(t, `(?s)fromTheFuture: 1.*kubernetesVersion: v1.34.8`, w.storedConfig())
	assert.Contains(t, w.proxyImage(), old)
	backup := upgrade.BackupDir + "/v1.33.4-etcd-3.5.21/"
	assert.Equal(t, "snapshot 1", first.text(backup+"etcd.db"))
	assert.Equal(t, before[manifests+"etcd.yaml"], first.text(backup+"etcd.yaml"))
	for _, file := range []string{"pki/apiserver.crt", "pki/etcd/peer.crt", "admin.conf", "scheduler.conf"} {
		assert.NotEqual(t, before["/etc/kubernetes/"+file], first.text("/etc/kubernetes/"+file), file)
	}
	must(w.client.RbacV1().ClusterRoleBindings().Get(w.ctx, kubelet.APIServerBinding, metav1.GetOptions{}))
	assert.ErrorIs(t, first.refused(t, first.apply(to("v1.35.0"))), upgrade.ErrVersion, "the second is two minors behind that")

	certificate := second.text("/etc/kubernetes/pki/apiserver.crt")
	run(t, second.follow(upgradeYAML("node: {certificateRenewal: false, etcdUpgrade: false}")))
	assert.Equal(t, all[1:], second.started())
	assert.Equal(t, certificate, second.text("/etc/kubernetes/pki/apiserver.crt"))
	assert.Contains(t, w.proxyImage(), target)
	assert.Equal(t, proxyServer, w.stored(addon.KubeProxyName, addon.KubeProxyKubeconfigKey))
	assert.Contains(t, w.stored(addon.CoreDNSName, addon.CorefileKey), "ttl 31")
	dns := must(w.client.AppsV1().Deployments(system).Get(w.ctx, addon.CoreDNSName, metav1.GetOptions{})).Spec
	assert.EqualValues(t, 5, *dns.Replicas)
	assert.Len(t, dns.Template.Spec.Containers[0].Env, 1)
	assert.Contains(t, dns.Template.Spec.Containers[0].Image, "v1.12.1")

	run(t, worker.follow(""))
	assert.Equal(t, `KUBELET_KUBEADM_ARGS="--hostname-override=cp3 --node-ip=192.0.2.3 --pod-infra-container-image=registry.k8s.io/pause:3.10.1"`+"\n", worker.text(kubelet.FlagsPath))
	assert.Contains(t, worker.text(kubelet.InstanceConfigPath), kubelet.DefaultCRISocket)
	for _, n := range w.nodes {
		assert.NotContains(t, must(w.client.CoreV1().Nodes().Get(w.ctx, n.name, metav1.GetOptions{})).Annotations, kubelet.CRISocketAnnotation)
		assert.Zero(t, n.restarts, "a version is no reason to restart the kubelet")
	}
	for _, again := range []cluster.Plan{first.apply(to(target)), first.follow(""), worker.follow("")} {
		result, _ := run(t, again)
		assert.Empty(t, result.Changes.Changed())
	}

	w.editStored(kubeadmconfig.ConfigMapName, kubeadmconfig.ConfigMapKey, target, "v1.35.0")
	worker.put("/proc/cgroups", "cpu 1\ncpuacct 1\ncpuset 1\ndevices 1\nfreezer 1\nmemory 1\npids 1\n")
	require.ErrorContains(t, worker.refused(t, worker.follow("")), "cgroup v1")
	worker.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--fail-cgroupv1=false")
	run(t, worker.follow(""))
	assert.Equal(t, `KUBELET_KUBEADM_ARGS="--hostname-override=cp3 --node-ip=192.0.2.3"`+"\n", worker.text(kubelet.FlagsPath))
}

func TestAChangedConfigurationRestartsOnlyWhatChanged(t *testing.T) {
	w := newWorld(t, clusterYAML(next, `scheduler: {extraArgs: [{name: kube-api-qps, value: "60"}, {name: v, value: "2"}]}`)+kubeletYAML("maxPods: 50, podsPerCore: 9"))
	first, second, worker := w.controlPlane(), w.controlPlane(), w.worker("kubeletconfiguration.yaml", "failSwapOn: false")
	must(balancer.PointKubeProxy(w.ctx, w.client, 0))
	proxyServer := w.stored(addon.KubeProxyName, addon.KubeProxyKubeconfigKey)

	changed := clusterYAML("", "scheduler: {extraArgs: [{name: kube-api-qps, value: \"70\"}]}\napiServer: {certSANs: [api.example]}") + kubeletYAML("maxPods: 60") +
		"---\n{apiVersion: kubeproxy.config.k8s.io/v1alpha1, kind: KubeProxyConfiguration, mode: nftables}"
	run(t, first.apply(changed))
	run(t, second.follow(""))
	worker.installed = "v1.34.4"
	result, _ := run(t, worker.follow(""))
	for _, n := range []*node{first, second} {
		assert.Equal(t, []string{"kube-scheduler"}, n.started())
		assert.Equal(t, []string{"70"}, n.flag(staticpod.Scheduler, "kube-api-qps"))
		assert.Empty(t, n.flag(staticpod.Scheduler, "v"), "what the configuration dropped is no edit of the node's")
		assert.Equal(t, 1, n.restarts)
		assert.Contains(t, n.certificate("apiserver").DNSNames, "api.example")
	}
	for _, n := range w.nodes {
		assert.Contains(t, n.text(kubelet.ConfigPath), "maxPods: 60")
		assert.NotContains(t, n.text(kubelet.ConfigPath), "podsPerCore")
	}
	assert.Contains(t, worker.text(kubelet.ConfigPath), "failSwapOn: false")
	assert.Zero(t, worker.restarts, "that would start another kubelet on a node that is not drained")
	assert.Len(t, result.Warnings, 1)
	assert.Contains(t, w.stored(addon.KubeProxyName, addon.KubeProxyConfigKey), "mode: nftables")
	assert.Equal(t, proxyServer, w.stored(addon.KubeProxyName, addon.KubeProxyKubeconfigKey))

	result, _ = run(t, first.apply(changed))
	assert.Empty(t, result.Changes.Changed())
}

func TestPatchesAreRememberedUntilOthersAreGiven(t *testing.T) {
	n := newWorld(t, clusterYAML(next, "")).controlPlane()
	n.put("/patches/kube-scheduler+json.yaml", "[{op: add, path: /spec/containers/0/command/-, value: --v=4}]")
	run(t, n.follow(upgradeYAML("node: {patches: {directory: patches}}")))
	run(t, n.follow(upgradeYAML("node: {patches: {directory: patches}}")))
	run(t, n.follow(""))
	assert.Equal(t, []string{"kube-scheduler"}, n.started())
	assert.Equal(t, []string{"4"}, n.flag(staticpod.Scheduler, "v"))

	n.put("/none/README", "")
	report := n.preview(t, to(next, "patches: {directory: none}"))
	assert.Contains(t, report.String(), "-    - --v=4")
}

func TestAValueThatOnlyOneSideCanHaveChangedIsNotGuessedAt(t *testing.T) {
	w := newWorld(t, clusterYAML(next, schedulerQPS))
	n := w.controlPlane()
	w.editStored(kubeadmconfig.ConfigMapName, kubeadmconfig.ConfigMapKey, `value: "60"`, "value: \"70\"\n  - {name: v, value: \"3\"}")
	assert.ErrorContains(t, n.refused(t, n.follow("")), "kube-scheduler: --kube-api-qps\n")

	result, _ := run(t, n.follow(upgradeYAML("node: {ignorePreflightErrors: [LocalEdits]}")))
	assert.Contains(t, strings.Join(result.Warnings, "\n"), "goes by the configuration, for: --kube-api-qps")
	assert.Equal(t, []string{"3"}, n.flag(staticpod.Scheduler, "v"))

	// From now on the node knows what its manifests were made from.
	n.edit(manifests+"kube-scheduler.yaml", "--v=3", "--v=9")
	w.editStored(kubeadmconfig.ConfigMapName, kubeadmconfig.ConfigMapKey, `"70"`, `"80"`)
	run(t, n.follow(""))
	assert.Equal(t, []string{"80"}, n.flag(staticpod.Scheduler, "kube-api-qps"))
	assert.Equal(t, []string{"9"}, n.flag(staticpod.Scheduler, "v"))
}

func TestAFlagThatWasTakenOutOfTheStoredConfiguration(t *testing.T) {
	const external = "apiServer: {extraArgs: [{name: cloud-provider, value: external}]}"
	w := newWorld(t, clusterYAML("v1.32.3", external))
	n := w.controlPlane()
	goes := func(config string) {
		t.Helper()
		dry, _ := run(t, n.apply(config).DryRun())
		assert.Contains(t, dry.DryRun.String(), "-    - --cloud-provider=external")
	}
	must(kubeadmconfig.Upload(w.ctx, w.client, parse(clusterYAML("v1.32.3", "")).Cluster))
	assert.ErrorContains(t, n.refused(t, n.apply(to(old))), "only this node has it, and --cloud-provider was removed")
	goes(to(old, "ignorePreflightErrors: [LocalEdits]"))

	for _, config := range []string{external, ""} {
		must(upgrade.UploadConfig(w.ctx, w.client, parse(clusterYAML("v1.32.3", config)).Cluster))
	}
	goes(to(old))
}

func TestAKubeletThatDoesNotComeUpIsPutBack(t *testing.T) {
	w := newWorld(t, clusterYAML(old, ""))
	n := w.controlPlane()
	working := n.text(kubelet.ConfigPath)
	host := n.host()
	host.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":10248") && n.text(kubelet.ConfigPath) != working {
			return nil, syscall.ECONNREFUSED
		}
		return n.dial(ctx, network, address)
	}
	_, err := must(upgrade.Apply(parse(kubeletYAML("maxPods: 1")+upgradeYAML("apply: {kubernetesVersion: v1.34.3, skipPhases: [control-plane]}, timeouts: {kubeletHealthCheck: 3s}")), host)).Run(t.Context())
	failed, is := errors.AsType[*upgrade.ComponentError](err)
	require.True(t, is, err)
	assert.NoError(t, failed.NotRestored)
	assert.Equal(t, working, n.text(kubelet.ConfigPath))
	assert.Contains(t, n.text(kubelet.FlagsPath), "--container-runtime-endpoint", "the old configuration has no socket")
	assert.NotContains(t, w.stored(kubelet.ConfigMapName, kubelet.ConfigMapKey), "maxPods")
}

func TestAComponentThatDoesNotComeUpIsPutBack(t *testing.T) {
	w := newWorld(t, clusterYAML(old, ""))
	n := w.controlPlane()
	working := n.files(manifests)
	for _, c := range []struct{ component, config, etcd string }{
		{"etcd", "etcd: {local: " + brokenFlag + "}", "3.5.21-0"},
		{"kube-apiserver", "apiServer: " + brokenFlag, "3.6.5-0"},
	} {
		_, err := n.apply(clusterYAML(next, c.config)).Run(t.Context())
		failed, is := errors.AsType[*upgrade.ComponentError](err)
		require.True(t, is, err)
		assert.Equal(t, c.component, failed.Component)
		assert.NoError(t, failed.NotRestored)
		assert.ErrorAs(t, err, new(diagnose.Finding))
		assert.ErrorContains(t, err, "no-such-flag")
		assert.Equal(t, c.etcd, n.tag(staticpod.Etcd))
		for _, component := range all[1:] {
			assert.Equal(t, working[manifests+component+".yaml"], n.text(manifests+component+".yaml"))
		}
		assert.NotRegexp(t, next+"|no-such-flag", w.storedConfig())
	}
	assert.Len(t, must(n.List(w.ctx, upgrade.BackupDir)), 1, "tries from one state share a folder")
}

func TestAnEtcdWhoseClusterVersionMovedIsNotPutBack(t *testing.T) {
	n := newWorld(t, clusterYAML(old, "")).controlPlane()
	n.runtime.Start = func(pod *corev1.Pod) error {
		if pod.Name == "etcd" {
			return errors.New("flag provided but not defined: -late")
		}
		return nil
	}
	_, err := n.apply(to(next)).Run(t.Context())
	failed, is := errors.AsType[*upgrade.ComponentError](err)
	require.True(t, is, err)
	assert.ErrorContains(t, failed.NotRestored, "cannot open their data")
	assert.Equal(t, "3.6.5-0", n.tag(staticpod.Etcd))
}

// dying is a node's files, which take no write once the run is dead.
type dying struct {
	*node
	life context.Context
}

func (d dying) Write(_ context.Context, name string, data []byte, mode fs.FileMode) error {
	return d.node.Write(d.life, name, data, mode)
}

func TestAKilledUpgradeIsFinishedByTheNextRun(t *testing.T) {
	w := newWorld(t, clusterYAML(old, ""))
	n := w.controlPlane()
	working := n.text(manifests + "kube-apiserver.yaml")
	killAt := func(config, line string) {
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		host := n.host()
		host.Files = dying{n, ctx}
		_, err := must(upgrade.Apply(parse(config), host)).OnEvent(func(event cluster.Event) {
			if strings.Contains(event.String(), line) {
				kill()
			}
		}).Run(ctx)
		require.Error(t, ctx.Err(), "no %q came before: %v", line, err)
	}
	broken := clusterYAML(next, "apiServer: "+brokenFlag)
	killAt(broken, "restarting etcd")
	killAt(broken, "etcd restarted")
	killAt(broken, "putting back")
	assert.Equal(t, 1, n.snapshots)
	assert.NotEmpty(t, n.flag(staticpod.APIServer, "no-such-flag"))
	killAt(to(next), "was put back")
	assert.Equal(t, working, n.text(manifests+"kube-apiserver.yaml"))
	killAt(to(next), "kube-controller-manager restarted")
	killAt(to(next), "[upload-config/kubeadm] started")
	assert.ErrorContains(t, n.refused(t, n.follow("")), `finish "upgrade apply v1.34.3"`)
	assert.Equal(t, next, n.preview(t, "").To.String())

	_, said := run(t, n.apply(to(next)))
	assert.NotContains(t, said, "keeps")
	for _, component := range staticpod.Components()[1:] {
		assert.Equal(t, next, n.tag(component))
		assert.NotContains(t, n.text(manifests+component.FileName()), "kubeboot.io")
	}
	assert.Equal(t, "snapshot 1", n.text(upgrade.BackupDir+"/v1.33.4-etcd-3.5.21/etcd.db"))
	assert.Contains(t, w.storedConfig(), next)
}

func TestWhatIsSkippedOrAbsentStaysSo(t *testing.T) {
	w := newWorld(t, clusterYAML(old, "dns: {disabled: true}"))
	n := w.controlPlane()
	check(w.client.AppsV1().DaemonSets(system).Delete(w.ctx, addon.KubeProxyName, metav1.DeleteOptions{}))
	result, _ := run(t, n.apply(to(next, "skipPhases: [control-plane, kubelet-config]")))
	assert.Empty(t, result.Changes.Changed())
	assert.Contains(t, w.storedConfig(), old, "it would not be true")

	dry, _ := run(t, n.apply(clusterYAML(next, "")).DryRun())
	assert.NotRegexp(t, "Deployment|DaemonSet|-  disabled", dry.DryRun.String())
	_, err := w.client.AppsV1().DaemonSets(system).Get(w.ctx, addon.KubeProxyName, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err))
}

func TestAnExternalEtcdAndAnExternalCA(t *testing.T) {
	w := newWorld(t, clusterYAML("v1.34.2", "etcd: {external: {endpoints: ['"+server().Etcd.URL()+"'], caFile: /e/ca, certFile: /e/crt, keyFile: /e/key}}"))
	n := w.controlPlane()
	check(n.Remove(w.ctx, "/etc/kubernetes/pki/ca.key"))
	must(staticpod.SetFlags(w.ctx, store.Sub(n, manifests), staticpod.ControllerManager, staticpod.Arg{Name: "cluster-signing-key-file"}))
	certificate := n.text("/etc/kubernetes/pki/apiserver.crt")
	for file, source := range map[string]string{"/e/ca": "etcd/ca.crt", "/e/crt": "apiserver-etcd-client.crt", "/e/key": "apiserver-etcd-client.key"} {
		n.put(file, string(must(server().PKI.Read(w.ctx, source))))
	}
	host := n.host()
	host.ConnectEtcd = cluster.LocalHost().ConnectEtcd
	result, _ := run(t, must(upgrade.Apply(parse(to(next)), host)))
	assert.Empty(t, result.Warnings)
	assert.Equal(t, all[1:], n.started())
	assert.Equal(t, []string{""}, n.flag(staticpod.ControllerManager, "cluster-signing-key-file"))
	assert.Equal(t, certificate, n.text("/etc/kubernetes/pki/apiserver.crt"))
	assert.Contains(t, strings.Join(must(n.List(w.ctx, upgrade.BackupDir+"/v1.34.2")), " "), "etcd.db")
}

func TestAPatchReleaseRenewsTheCertificatesOfAnEtcdThatStays(t *testing.T) {
	n := newWorld(t, clusterYAML("v1.34.2", "")).controlPlane()
	dry, _ := run(t, n.apply(to(next)).DryRun())
	assert.Contains(t, names(dry.Changes), "/etc/kubernetes/pki/etcd/peer.crt")
	assert.NotContains(t, dry.DryRun.Summary(), "restart etcd")
}

func TestAnUpgradeThatWasGivenUpLendsTheNextNoSnapshot(t *testing.T) {
	n := newWorld(t, clusterYAML("v1.34.2", "")).controlPlane()
	now := time.Now().Format(time.RFC3339)
	for open, fresh := range map[string]bool{
		`"v1.34.3", "began": "` + now + `"`:          false,
		`"v1.34.2", "began": "` + now + `"`:          true,
		`"v1.34.3", "began": "2020-01-01T00:00:00Z"`: true,
	} {
		n.put(journal, `{"format": 1, "backups": ["a"], "open": {"target": `+open+`}}`)
		dry, _ := run(t, n.apply(to(next)).DryRun())
		assert.Equal(t, fresh, strings.Contains(dry.DryRun.Summary(), "etcd.db"), open)
	}
}

func TestOnlyTheLastBackupsAreKept(t *testing.T) {
	w := newWorld(t, clusterYAML(next, ""))
	n := w.controlPlane()
	n.put(journal, `{"format": 1, "backups": ["a", "b", "c"]}`)
	for _, name := range []string{"a", "b", "c", "from-before-a-reset"} {
		n.put(upgrade.BackupDir+"/"+name+"/etcd.db", "")
	}
	run(t, n.apply(clusterYAML(next, schedulerQPS)))
	assert.Equal(t, []string{"b/", "c/", "v1.34.3-etcd-3.6.5/"}, must(n.List(w.ctx, upgrade.BackupDir)))
}
