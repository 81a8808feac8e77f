package kubelet_test

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func files(t *testing.T, config *kubelet.Config, opts kubelet.NodeOptions) map[string]string {
	t.Helper()
	list, err := kubelet.Files(config, opts)
	require.NoError(t, err)
	byName := map[string]string{}
	for _, file := range list {
		assert.Equal(t, store.Public, file.Mode)
		byName[file.Name] = string(file.Data)
	}
	return byName
}

func effective(t *testing.T, config *kubelet.Config, opts kubelet.NodeOptions) kubelet.Settings {
	t.Helper()
	settings, err := kubelet.Effective(config, opts)
	require.NoError(t, err)
	return settings
}

func patches(data string) []staticpod.Patch {
	return []staticpod.Patch{{Target: staticpod.KubeletConfiguration, Data: []byte(data)}}
}

func args(pairs ...string) (list []staticpod.Arg) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, staticpod.Arg{Name: pairs[i], Value: pairs[i+1]})
	}
	return list
}

func TestFlags(t *testing.T) {
	const pause = "--pod-infra-container-image=registry.k8s.io/pause:3.10"
	taints := []corev1.Taint{{Key: "gpu", Value: "a100", Effect: "NoSchedule"}, {Key: "example.com/spot", Effect: "NoExecute"}}
	for name, row := range map[string]struct {
		opts kubelet.NodeOptions
		want string
	}{
		"the socket is a flag through 1.33":     {kubelet.NodeOptions{Version: v133}, "--container-runtime-endpoint=" + kubelet.DefaultCRISocket + " " + pause},
		"the gate moves the socket early":       {kubelet.NodeOptions{Version: v133, FeatureGates: map[string]bool{"NodeLocalCRISocket": true}}, pause},
		"a name in another case is no override": {kubelet.NodeOptions{Version: v134, Name: "node-1", Hostname: "NODE-1\n"}, pause + ".1"},
		"another name is one":                   {kubelet.NodeOptions{Version: v134, Name: "Node-2", Hostname: "host", PauseImage: "p:1"}, "--hostname-override=node-2 --pod-infra-container-image=p:1"},
		"the list is not left empty":            {kubelet.NodeOptions{Version: release.MustParse("v1.35.0"), Hostname: "host"}, "--hostname-override=host"},
		"a worker registers its taints":         {kubelet.NodeOptions{Taints: taints}, "--register-with-taints=gpu=a100:NoSchedule,example.com/spot:NoExecute"},
		"a control plane does not":              {kubelet.NodeOptions{Version: v134, ControlPlane: true, Taints: taints}, pause + ".1"},
		"arguments replace ours and repeat in order": {
			kubelet.NodeOptions{Version: v134, Args: args("v", "4", "pod-infra-container-image", "p:2", "v", "2", "cloud-provider", "external")},
			"--cloud-provider=external --pod-infra-container-image=p:2 --v=4 --v=2",
		},
	} {
		assert.Equal(t, `KUBELET_KUBEADM_ARGS="`+row.want+"\"\n", files(t, newConfig(t, ""), row.opts)[kubelet.FlagsPath], name)
	}
}

func TestFrom134TheSocketIsInTheFiles(t *testing.T) {
	config := newConfig(t, "")
	got := files(t, config, kubelet.NodeOptions{Version: v134, CRISocket: "/run/crio/crio.sock"})
	assert.Equal(t, "containerRuntimeEndpoint: \"unix:///run/crio/crio.sock\"\n", got[kubelet.InstanceConfigPath])
	assert.Contains(t, got[kubelet.ConfigPath], "\ncontainerRuntimeEndpoint: unix:///run/crio/crio.sock\n")

	got = files(t, config, kubelet.NodeOptions{Version: v133})
	assert.NotContains(t, got, kubelet.InstanceConfigPath)
	assert.Equal(t, string(config.Marshal()), got[kubelet.ConfigPath])

	assert.Equal(t, "unix:///own.sock", effective(t, newConfig(t, "containerRuntimeEndpoint: unix:///own.sock"), kubelet.NodeOptions{}).CRISocket)
}

func TestBadNodeOptionsWriteNothing(t *testing.T) {
	for want, opts := range map[string]kubelet.NodeOptions{
		"cannot name a node":   {Name: "my node"},
		"give one of them":     {Name: "a", Args: args("hostname-override", "b")},
		"the effect must be":   {Taints: []corev1.Taint{{Key: "a", Effect: "Never"}}},
		`taint "a=b,c`:         {Taints: []corev1.Taint{{Key: "a", Value: "b,c", Effect: "NoSchedule"}}},
		"given twice":          {Taints: []corev1.Taint{{Key: "a", Effect: "NoSchedule"}, {Key: "a", Value: "b", Effect: "NoSchedule"}}},
		"does not start with":  {Args: args("pod-infra-container-image", "p:1")},
		"no dashes":            {Args: args("--v", "2")},
		`"node-labels" holds`:  {Args: args("node-labels", "a=b c=d")},
		"healthzPort":          {Patches: patches("healthzPort: 70000")},
		"healthzBindAddress":   {Patches: patches("healthzBindAddress: localhost")},
		"healthzport":          {Patches: patches("healthzport: 1")},
		"must be true or":      {Args: args("fail-swap-on", "no")},
		"must be systemd or":   {CgroupDriver: "none"},
		"KubeletConfiguration": {Patches: patches("kind: Pod")},
		"v1.30.0":              {Version: release.MustParse("v1.30.0")},
	} {
		var root store.Memory
		_, err := kubelet.Ensure(t.Context(), &root, newConfig(t, ""), opts)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, root.Files())
	}
}

func TestPatchesTouchOnlyTheNodeAndKeepNewerFields(t *testing.T) {
	config := newConfig(t, "laterField: {a: 1}")
	before := config.Marshal()
	got := files(t, config, kubelet.NodeOptions{SystemdResolved: true, Patches: patches("maxPods: 7\ntlsCurvePreferences: [29]")})[kubelet.ConfigPath]
	for _, lines := range []string{"maxPods: 7", "laterField:\n  a: 1", "tlsCurvePreferences:\n- 29", "resolvConf: /run/systemd/resolve/resolv.conf"} {
		assert.Contains(t, got, "\n"+lines+"\n")
	}
	assert.Equal(t, string(before), files(t, config, kubelet.NodeOptions{Version: v133})[kubelet.ConfigPath])
	assert.Contains(t, files(t, newConfig(t, `resolvConf: ""`), kubelet.NodeOptions{SystemdResolved: true})[kubelet.ConfigPath], `resolvConf: ""`)
}

func TestTheHealthEndpointIsThatOfThePatchedConfig(t *testing.T) {
	for want, opts := range map[string]kubelet.NodeOptions{
		"127.0.0.1:10248": {},
		"127.0.0.1:4321":  {Patches: patches("healthzPort: 4321")},
		"[::1]:5":         {Patches: patches("healthzPort: 4321\nhealthzBindAddress: '::'"), Args: args("healthz-port", "5")},
	} {
		assert.Equal(t, endpoint.MustParse(want), effective(t, newConfig(t, ""), opts).Health)
	}
	assert.Zero(t, effective(t, newConfig(t, "healthzPort: 0"), kubelet.NodeOptions{}).Health)
}

func TestTheRuntimesCgroupDriverAppliesUnlessOneWasChosen(t *testing.T) {
	for _, row := range []struct {
		fields   string
		opts     kubelet.NodeOptions
		driver   string
		explicit bool
	}{
		{"", kubelet.NodeOptions{}, "systemd", false},
		{"maxPods: 1", kubelet.NodeOptions{CgroupDriver: "cgroupfs"}, "cgroupfs", false},
		{"cgroupDriver: systemd", kubelet.NodeOptions{CgroupDriver: "cgroupfs"}, "systemd", true},
		{"", kubelet.NodeOptions{CgroupDriver: "cgroupfs", Patches: patches("cgroupDriver: systemd")}, "systemd", true},
		{"", kubelet.NodeOptions{Patches: patches("cgroupDriver: systemd")}, "systemd", true},
		{"", kubelet.NodeOptions{Args: args("cgroup-driver", "cgroupfs")}, "cgroupfs", true},
	} {
		settings := effective(t, newConfig(t, row.fields), row.opts)
		assert.Equal(t, row.driver, settings.CgroupDriver, row)
		assert.Equal(t, row.explicit, settings.CgroupDriverExplicit, row)
	}
}

func TestEnsureIsRepeatableAndReadsBack(t *testing.T) {
	root, config := store.Dir(t.TempDir()), newConfig(t, "cgroupDriver: cgroupfs\nfailSwapOn: false")
	_, err := kubelet.ReadSettings(t.Context(), root)
	assert.ErrorIs(t, err, fs.ErrNotExist)

	opts := kubelet.NodeOptions{Name: "node-1", Args: args("cert-dir", "/srv/kubelet-pki")}
	for _, want := range []int{3, 0} {
		changes, err := kubelet.Ensure(t.Context(), root, config, opts)
		require.NoError(t, err)
		assert.Len(t, changes.Changed(), want)
	}
	want := kubelet.Settings{
		Health: endpoint.MustParse("127.0.0.1:10248"), Port: 10250, NodeName: "node-1", CRISocket: kubelet.DefaultCRISocket,
		CgroupDriver: "cgroupfs", CgroupDriverExplicit: true, StaticPodPath: "/etc/kubernetes/manifests",
		CertDir: "/srv/kubelet-pki", RootDir: kubelet.Dir, RotateCertificates: true, ClientCAFile: "/etc/kubernetes/pki/ca.crt",
	}
	assert.Equal(t, want, effective(t, config, opts))

	extra := "\ufeff# KUBELET_EXTRA_ARGS=--port=1\r\nKUBELET_EXTRA_ARGS='--root-dir /data \\\r\n  --fail-swap-on\r\n --cert-dir=/other'\r\n"
	require.NoError(t, root.Write(t.Context(), "/etc/default/kubelet", []byte(extra), store.Public))
	want.RootDir, want.FailSwapOn, want.CertDir = "/data", true, "/other"
	got, err := kubelet.ReadSettings(t.Context(), root)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	require.NoError(t, root.Write(t.Context(), kubelet.FlagsPath, []byte(`KUBELET_KUBEADM_ARGS="--v=2`), store.Public))
	_, err = kubelet.ReadSettings(t.Context(), root)
	assert.ErrorContains(t, err, "kubeadm-flags.env: the value of KUBELET_KUBEADM_ARGS lacks its closing")
}

func BenchmarkFiles(b *testing.B) {
	config, opts := newConfig(b, ""), kubelet.NodeOptions{Name: "node-1", Patches: patches("maxPods: 200")}
	for b.Loop() {
		_, err := kubelet.Files(config, opts)
		require.NoError(b, err)
	}
}
