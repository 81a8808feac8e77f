package kubelet_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

const (
	unitFile   = "/usr/lib/systemd/system/kubelet.service"
	dropInDir  = "/etc/systemd/system/kubelet.service.d/"
	ourDropIn  = dropInDir + "05-kubeboot.conf"
	bareUnit   = "[Service]\nExecStart=/usr/bin/kubelet\n"
	identity   = " --bootstrap-kubeconfig=" + kubelet.BootstrapKubeconfigPath + " --kubeconfig=" + kubelet.KubeconfigPath
	nodeFlags  = identity + " --config=" + kubelet.ConfigPath
	asKubeadms = "[Service]\nEnvironment=\"FILES=" + nodeFlags + "\"\nEnvironmentFile=-" + kubelet.FlagsPath + "\nEnvironmentFile=-/etc/default/kubelet\n" +
		"ExecStart=\nExecStart=/usr/bin/kubelet $FILES $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n"
)

func machine(t *testing.T, files map[string]string) *store.Memory {
	t.Helper()
	root := &store.Memory{}
	for name, text := range files {
		require.NoError(t, root.Write(t.Context(), name, []byte(text), store.Public))
	}
	return root
}

func TestAUnitThatLacksTheFlagsKeepsItsCommandAndGetsThem(t *testing.T) {
	for _, command := range []string{"/usr/bin/kubelet", "/opt/bin/kubelet --v=2 $MINE", "/usr/bin/kubelet --config " + kubelet.ConfigPath, "/usr/bin/kubelet" + nodeFlags} {
		root := machine(t, map[string]string{unitFile: "[Service]\nExecStart=" + command})
		changes, err := kubelet.Ensure(t.Context(), root, newConfig(t, ""), kubelet.NodeOptions{Version: v134, Name: "a"})
		require.NoError(t, err)
		assert.Equal(t, store.Change{Name: ourDropIn, Action: store.Created}, changes[0])
		dropIn, err := root.Read(t.Context(), ourDropIn)
		require.NoError(t, err)
		assert.Contains(t, string(dropIn), "\nExecStart=\nExecStart="+command+nodeFlags+" $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n")

		changes, err = kubelet.EnsureUnit(t.Context(), root, "")
		require.NoError(t, err)
		assert.Empty(t, changes.Changed())
	}
}

func TestAUnitThatMayWorkIsLeftAlone(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"with kubeadm's drop-in":          {unitFile: bareUnit, unitFile + ".d/10-kubeadm.conf": asKubeadms},
		"with a configuration of its own": {unitFile: "[Service]\nEnvironmentFile=/env\nExecStart=/bin/kubelet $A", "/env": "A='--config=/own.yaml" + identity + "'"},
		"that starts a wrapper":           {unitFile: "[Service]\nExecStart=/opt/start-kubelet.sh"},
	} {
		changes, err := kubelet.EnsureUnit(t.Context(), machine(t, files), "/usr/bin/kubelet")
		require.NoError(t, err, name)
		assert.Empty(t, changes, name)
	}
}

func TestAUnitThatADropInCannotPutRightIsRefusedUntouched(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"override.conf sets ExecStart": {unitFile: bareUnit, unitFile + ".d/10-kubeadm.conf": asKubeadms, dropInDir + "override.conf": "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --v=4"},
		"--kubeconfig=/other":          {unitFile: "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/other"},
		"--config=/other":              {unitFile: "[Service]\nExecStart=/usr/bin/kubelet --config /other"},
	} {
		root := machine(t, files)
		_, err := kubelet.Ensure(t.Context(), root, newConfig(t, ""), kubelet.NodeOptions{Version: v134, Name: "a"})
		assert.ErrorIs(t, err, kubelet.ErrUnitConflict)
		assert.ErrorContains(t, err, want)
		assert.Len(t, root.Files(), len(files))
	}
}

func TestAWorkingNodeNeedsNoBootstrapFlag(t *testing.T) {
	root := machine(t, map[string]string{
		unitFile: bareUnit, kubelet.ConfigPath: header,
		dropInDir + "10-kubeadm.conf": "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --kubeconfig=" + kubelet.KubeconfigPath + " --config=" + kubelet.ConfigPath,
	})
	changes, err := kubelet.EnsureUnit(t.Context(), root, "")
	require.NoError(t, err)
	assert.Empty(t, changes)
	_, err = kubelet.Ensure(t.Context(), root, newConfig(t, ""), kubelet.NodeOptions{Version: v134, Name: "a"})
	assert.ErrorIs(t, err, kubelet.ErrUnitConflict, "one that is being set up does")
}

func TestALaterDropInMayUseTheVariablesThatOursReads(t *testing.T) {
	root := machine(t, map[string]string{unitFile: bareUnit})
	_, err := kubelet.EnsureUnit(t.Context(), root, "")
	require.NoError(t, err)
	override := "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --v=4" + nodeFlags + " $KUBELET_KUBEADM_ARGS"
	require.NoError(t, root.Write(t.Context(), dropInDir+"override.conf", []byte(override), store.Public))
	changes, err := kubelet.EnsureUnit(t.Context(), root, "")
	require.NoError(t, err)
	assert.Empty(t, changes)
}

func TestADropInMadeWithoutSeeingTheUnitGivesWayToIt(t *testing.T) {
	rendered, err := kubelet.DropIn("")
	require.NoError(t, err)
	for unit, want := range map[string]store.Action{
		"ExecStart=/opt/bin/kubelet":   store.Updated,
		"ExecStart=/opt/start-kubelet": store.Deleted,
		"EnvironmentFile=" + kubelet.FlagsPath + "\nExecStart=/opt/bin/kubelet" + nodeFlags + " $KUBELET_KUBEADM_ARGS": store.Deleted,
	} {
		root := machine(t, map[string]string{unitFile: "[Service]\n" + unit, ourDropIn: string(rendered.Data), kubelet.ConfigPath: header})
		changes, err := kubelet.Ensure(t.Context(), root, newConfig(t, ""), kubelet.NodeOptions{Version: v134, Name: "a"})
		require.NoError(t, err, unit)
		assert.Equal(t, ourDropIn, changes[0].Name, unit)
		assert.Equal(t, want, changes[0].Action, unit)
	}
}

func TestAMaskedUnitIsNamed(t *testing.T) {
	root := store.Dir(t.TempDir())
	mask := root.Locate("/etc/systemd/system/kubelet.service")
	require.NoError(t, os.MkdirAll(filepath.Dir(mask), 0o755))
	require.NoError(t, os.Symlink(os.DevNull, mask))
	_, err := kubelet.EnsureUnit(t.Context(), root, "/usr/bin/kubelet")
	assert.ErrorContains(t, err, "systemctl unmask kubelet")
	_, err = kubelet.EnsureUnit(t.Context(), root, "")
	assert.ErrorIs(t, err, kubelet.ErrNoService, "something else may run the kubelet")
}

func TestAKubeletWithNoUnitGetsOne(t *testing.T) {
	var root store.Memory
	changes, err := kubelet.EnsureUnit(t.Context(), &root, "/opt/bin/kubelet")
	require.NoError(t, err)
	require.Len(t, changes.Changed(), 2)
	assert.Equal(t, ourDropIn, changes[0].Name, "the unit is never there without it")
	changes, err = kubelet.EnsureUnit(t.Context(), &root, "")
	require.NoError(t, err)
	assert.Empty(t, changes.Changed())
}

func TestSettingsCountWhatTheMachinesOwnerGivesTheKubelet(t *testing.T) {
	for name, c := range map[string]struct {
		files      map[string]string
		failSwapOn bool
	}{
		"nothing":          {map[string]string{}, true},
		"Debian's file":    {map[string]string{"/etc/default/kubelet": "KUBELET_EXTRA_ARGS=--fail-swap-on=false"}, false},
		"Red Hat's file":   {map[string]string{"/etc/sysconfig/kubelet": `KUBELET_EXTRA_ARGS="--v=2 --fail-swap-on=false"`}, false},
		"a drop-in":        {map[string]string{dropInDir + "20-swap.conf": "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS=--fail-swap-on=false\""}, false},
		"the unit's flags": {map[string]string{unitFile: "[Service]\nExecStart=/usr/bin/kubelet --fail-swap-on=false --hostname-override=%H"}, false},
		"a drop-in that the package's empty file outranks": {map[string]string{
			dropInDir + "20-swap.conf": "[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--fail-swap-on=false", "/etc/default/kubelet": "KUBELET_EXTRA_ARGS=\n",
		}, true},
		"a configuration of the owner's": {map[string]string{
			unitFile: "[Service]\nExecStart=/usr/bin/kubelet --hostname-override=a --config=/own.yaml" + identity, "/own.yaml": header + "failSwapOn: false",
		}, false},
		"a file under --config-dir": {map[string]string{
			"/etc/default/kubelet": "KUBELET_EXTRA_ARGS=--config-dir=/conf.d", "/conf.d/1.conf": header + "failSwapOn: true",
			"/conf.d/2/swap.conf": header + "failSwapOn: false\nofALaterRelease: 1", "/conf.d/3.conf.bak": header + "failSwapOn: true",
		}, false},
	} {
		if c.files[unitFile] == "" {
			c.files[unitFile] = bareUnit
		}
		root := machine(t, c.files)
		_, err := kubelet.Ensure(t.Context(), root, newConfig(t, ""), kubelet.NodeOptions{Version: v134, Name: "a"})
		require.NoError(t, err, name)
		settings, err := kubelet.ReadSettings(t.Context(), root)
		require.NoError(t, err, name)
		assert.Equal(t, c.failSwapOn, settings.FailSwapOn, name)
		assert.Equal(t, "a", settings.NodeName, name)
		_, extra, err := kubelet.ReadFlags(t.Context(), root)
		require.NoError(t, err, name)
		assert.Empty(t, extra.All("kubeconfig"), name)
	}
}
