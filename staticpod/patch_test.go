package staticpod_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func folder(t *testing.T, files map[string]string) store.Dir {
	t.Helper()
	dir := store.Dir(t.TempDir())
	for name, content := range files {
		require.NoError(t, dir.Write(t.Context(), name, []byte(content), store.Public))
	}
	return dir
}

func patchedEtcd(t *testing.T, files map[string]string) (*corev1.Pod, error) {
	t.Helper()
	opts := options()
	var err error
	if opts.Patches, err = staticpod.LoadPatches(t.Context(), folder(t, files)); err != nil {
		return nil, err
	}
	pods, err := staticpod.Build(opts, staticpod.Etcd)
	if err != nil {
		return nil, err
	}
	return pods[0], nil
}

func TestPatchesApplyInTheOrderOfTheirNames(t *testing.T) {
	pod, err := patchedEtcd(t, map[string]string{
		"etcd0.yaml":                "metadata: {labels: {a: first, b: first}}\n---\nspec: {containers: [{name: etcd, image: other:1}]}",
		"etcd1+merge.json":          `{"metadata": {"labels": {"a": "second", "b": null}}}`,
		"etcd2+json.yaml":           "- {op: test, path: /metadata/labels/a, value: second}\n- {op: add, path: /spec/containers/0/command/-, value: --debug}",
		"z/etcd+strategic.v2.yaml":  "metadata: {labels: {a: last}}\nspec: {containers: [{name: etcd, volumeMounts: [{mountPath: /var/lib/etcd, $patch: delete}]}]}",
		"etcd3.yaml":                "# nothing yet",
		"kube-scheduler.yaml":       "metadata: {labels: {c: other}}",
		"kubeletconfiguration.yaml": "maxPods: 50",
		"README.md":                 "Not a patch.",
		"etcd0.yaml.bak":            "{",
		".etcd.yaml":                "{",
		"..data/etcd.yaml":          "{",
	})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"a": "last", "component": "etcd", "tier": "control-plane"}, pod.Labels)
	container := pod.Spec.Containers[0]
	assert.Equal(t, "other:1", container.Image)
	assert.Equal(t, "--debug", container.Command[len(container.Command)-1])
	assert.Len(t, container.VolumeMounts, 1)
}

func TestAPatchMeansTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "spec:\n  hostPID: true\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, content := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), utf16, "---\n# why\n---\n" + clean + "---\n", "{\n\t\"spec\": {\"hostPID\": true}\n}", "spec: {hostPID: yes}",
	} {
		pod, err := patchedEtcd(t, map[string]string{"etcd.yaml": content})
		require.NoError(t, err, content)
		assert.True(t, pod.Spec.HostPID, content)
	}
}

func TestABadPatchIsNamedWithItsCause(t *testing.T) {
	var copies strings.Builder
	for i := range 40 {
		fmt.Fprintf(&copies, "- {op: copy, from: /spec, path: /spec/copy%d}\n", i)
	}
	for _, c := range []struct{ file, content, want string }{
		{"etdc.yaml", "{}", "etdc.yaml: its name must start with one of"},
		{"etcd.yml", "{}", "rename it to .yaml"},
		{"etcd+.yaml", "{}", "must be followed by"},
		{"etcd+smart.yaml", "{}", `type "smart"`},
		{"etcd.yaml", "spec:\n  hostPID: true\n  hostPID: false", `etcd.yaml: line 3, in spec: key "hostPID" is given twice`},
		{"etcd.yaml", "{}\n---\nspec: {containers: [{name: etcd, resource: {}}]}", `document at line 3: unknown field "spec.containers[0].resource"`},
		{"etcd+merge.yaml", "spec: {Priority: null}", `unknown field "spec.Priority"`},
		{"etcd+merge.yaml", "spec: {$patch: replace}", `unknown field "spec.$patch"`},
		{"etcd.yaml", "spec: {priority: hunter2}", "spec.priority"},
		{"etcd.yaml", "spec: {containers: [{name: etcd, env: [{name: A, value: a}]}]}\n---\nspec: {containers: [{name: etcd, env: [{value: hunter2}]}]}", `lacks "name"`},
		{"etcd.yaml", "spec: {containers: [{name: [hunter2]}, {name: [b]}]}", "etcd.yaml"},
		{"etcd.yaml", "spec: {containers: [{name: ectd, stdin: true}]}", `container "ectd": it has no image`},
		{"etcd.yaml", "spec: {containers: [{name: etcd, volumeMounts: [{name: logs, mountPath: /logs}]}]}", `volume "logs", which the pod lacks`},
		{"etcd.yaml", "metadata: {name: other}", "may not change"},
		{"etcd+merge.yaml", "spec: {containers: []}", "no container called etcd"},
		{"etcd.yaml", "- {op: remove, path: /spec}", "etcd+json.yaml"},
		{"etcd.yaml", "hunter2", "a mapping of fields"},
		{"etcd+json.yaml", "spec: {}", "a list of operations"},
		{"etcd+json.yaml", "- {op: add, path: /spec/hostPID, vaule: hunter2}", `operation 1: unknown field "vaule"`},
		{"etcd+json.yaml", "- {op: add, path: /spec/hostPID}", "add needs a value"},
		{"etcd+json.yaml", "- {op: move, path: /spec/hostPID}", `needs a "from"`},
		{"etcd+json.yaml", "- {op: delete, path: /spec}", `op "delete"`},
		{"etcd+json.yaml", "- {op: remove, path: spec/priority}", "starts with a slash"},
		{"etcd+json.yaml", "- {op: remove, path: /spec/priority}\n- {op: remove, path: /spec/priority}", "operation 2"},
		{"etcd+json.yaml", "- {op: add, path: /spec/hostPid, value: true}", `unknown field "spec.hostPid"`},
		{"etcd+json.yaml", copies.String(), "4 MiB"},
		{"etcd.yaml", strings.Repeat("{}\n---\n", 1001), "more than 1000"},
	} {
		_, err := patchedEtcd(t, map[string]string{c.file: c.content})
		require.ErrorIs(t, err, staticpod.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAPatchForAnUnknownTargetIsRefused(t *testing.T) {
	_, err := staticpod.Build(staticpod.Options{Patches: []staticpod.Patch{{Target: "apiserver"}}}, staticpod.Scheduler)
	assert.ErrorContains(t, err, "apiserver+strategic: its target must be one of")
}

func TestAnAbsentFolderOfPatchesIsAnErrorAndAnEmptyOneIsNot(t *testing.T) {
	dir := t.TempDir()
	patches, err := staticpod.LoadPatches(t.Context(), store.Dir(dir))
	require.NoError(t, err)
	assert.Empty(t, patches)

	_, err = staticpod.LoadPatches(t.Context(), store.Sub(store.Dir(dir), "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, filepath.Join(dir, "absent"))
}

func TestFieldsThatTheDocumentCameWithAreKept(t *testing.T) {
	type config struct {
		MaxPods int `json:"maxPods"`
	}
	patches := []staticpod.Patch{{Target: staticpod.KubeletConfiguration, Data: []byte("{maxPods: 50, newer: 2}")}}
	patched, err := staticpod.ApplyPatches(patches, staticpod.KubeletConfiguration, []byte(`{"newer":1,"newest":9007199254740993}`), config{})
	require.NoError(t, err)
	assert.Equal(t, `{"maxPods":50,"newer":2,"newest":9007199254740993}`, string(patched))

	_, err = staticpod.ApplyPatches(patches, staticpod.KubeletConfiguration, []byte(`{}`), nil)
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
}

func FuzzApplyPatches(f *testing.F) {
	f.Add(uint8(0), []byte("spec: {containers: [{name: etcd, $patch: delete}], $retainKeys: [containers]}"))
	f.Add(uint8(1), []byte(`{"metadata": {"labels": null}}`))
	f.Add(uint8(2), []byte("- {op: move, from: /spec/containers/0, path: /spec/containers/-}\n- {op: replace, path: '', value: null}"))
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		patch := staticpod.Patch{Target: staticpod.Etcd, Data: data}
		patch.Type = []staticpod.PatchType{staticpod.StrategicPatch, staticpod.MergePatch, staticpod.JSONPatch}[kind%3]
		patched, err := staticpod.ApplyPatches([]staticpod.Patch{patch}, staticpod.Etcd, []byte(`{"spec":{"containers":[{"name":"etcd"}]}}`), corev1.Pod{})
		if err != nil {
			require.ErrorIs(t, err, staticpod.ErrInvalid)
			return
		}
		require.True(t, json.Valid(patched))
	})
}
