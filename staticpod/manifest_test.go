package staticpod_test

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func manifest(t *testing.T, c staticpod.Component) string {
	t.Helper()
	data, err := staticpod.Marshal(build(t, options(), c))
	require.NoError(t, err)
	return string(data)
}

func TestEnsureWritesPrivateFilesOnce(t *testing.T) {
	pods, err := staticpod.Build(options())
	require.NoError(t, err)
	manifests := &store.Memory{}
	for _, want := range []int{4, 0} {
		changes, err := staticpod.Ensure(t.Context(), manifests, pods...)
		require.NoError(t, err)
		assert.Len(t, changes, 4)
		assert.Len(t, changes.Changed(), want)
	}
	for i, file := range manifests.Files() {
		assert.Equal(t, store.Private, file.Mode)
		assert.Equal(t, manifest(t, staticpod.Components()[i]), string(file.Data))
		assert.NotContains(t, string(file.Data), "creationTimestamp")
	}
}

func TestEnsureComparesByMeaningAndSaysWhatDiffered(t *testing.T) {
	clean := manifest(t, staticpod.Scheduler)
	edit := func(oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(clean) }
	for content, want := range map[string]string{
		"# ours\r\n" + edit("\n", "\r\n"):                                    "unchanged",
		edit("metadata:\n", "metadata:\n  creationTimestamp: null\n"):        "unchanged",
		edit("cpu: 100m", `cpu: "0.1"`):                                      "unchanged",
		edit("v1.34.3", "v1.34.2", "--leader-elect=true", "--token=hunter2"): "updated: the image, --leader-elect, --token differed",
		edit("cpu: 100m", "cpu: 200m"):                                       "updated: the pod differed",
		edit("hostNetwork", "hostNetwrok"):                                   `updated: it had the unknown field "spec.hostNetwrok"`,
		clean[:20]:                                                           "updated: the file held no readable pod",
		"":                                                                   "updated: the file held no readable pod",
	} {
		dir := folder(t, map[string]string{"kube-scheduler.yaml": content})
		changes, err := staticpod.Ensure(t.Context(), dir, build(t, options(), staticpod.Scheduler))
		require.NoError(t, err)
		assert.Equal(t, "kube-scheduler.yaml "+want, changes.String())

		now, err := dir.Read(t.Context(), "kube-scheduler.yaml")
		require.NoError(t, err)
		if want != "unchanged" {
			content = clean
		}
		assert.Equal(t, content, string(now))
	}
}

func TestABackupInTheManifestsFolderIsNamed(t *testing.T) {
	original := manifest(t, staticpod.ControllerManager)
	dir := folder(t, map[string]string{
		"kube-controller-manager.yaml":     original,
		"kube-controller-manager.yaml.bak": original + "status: {}\n",
		".hidden.yaml":                     original,
		"backup/copy.yaml":                 original,
		"elsewhere.yaml":                   strings.Replace(original, "namespace: kube-system", "namespace: other", 1),
		"notes.txt":                        "\x00{",
		"large.tar":                        strings.Repeat("x", 5<<20),
	})
	want := staticpod.Duplicate{
		Namespace: "kube-system", Name: "kube-controller-manager", Dir: string(dir),
		Files: []string{"kube-controller-manager.yaml", "kube-controller-manager.yaml.bak"},
	}
	found, err := staticpod.Duplicates(t.Context(), dir)
	require.NoError(t, err)
	assert.Equal(t, []staticpod.Duplicate{want}, found)

	pods, err := staticpod.Build(options())
	require.NoError(t, err)
	_, err = staticpod.Ensure(t.Context(), dir, pods...)
	refusal, _ := errors.AsType[staticpod.Duplicate](err)
	assert.Equal(t, want, refusal)
	_, err = staticpod.Read(t.Context(), dir, staticpod.Etcd)
	assert.ErrorIs(t, err, fs.ErrNotExist, "nothing is written")

	_, err = staticpod.Ensure(t.Context(), dir, pods[0])
	assert.NoError(t, err, "another pod's backup is not in etcd's way")
}

func TestEnsureDoesNotCreateADuplicate(t *testing.T) {
	pod := build(t, options(), staticpod.Etcd)
	_, err := staticpod.Ensure(t.Context(), folder(t, map[string]string{"old": manifest(t, staticpod.Etcd)}), pod)
	assert.ErrorContains(t, err, "defined by etcd.yaml and old")

	_, err = staticpod.Ensure(t.Context(), &store.Memory{}, pod, pod)
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
	pod.Name = "../etcd"
	_, err = staticpod.Ensure(t.Context(), &store.Memory{}, pod)
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
}

func TestEnsureStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := staticpod.Ensure(ctx, &store.Memory{}, build(t, options(), staticpod.Etcd))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestReadTellsAbsentFromBroken(t *testing.T) {
	dir := folder(t, map[string]string{
		"etcd.yaml":           "kind: ConfigMap",
		"kube-scheduler.yaml": strings.Replace(manifest(t, staticpod.Scheduler), "spec:\n", "spec:\n  newerField: 1\n", 1),
	})
	_, err := staticpod.Read(t.Context(), dir, staticpod.APIServer)
	assert.ErrorIs(t, err, fs.ErrNotExist)

	_, err = staticpod.Read(t.Context(), dir, staticpod.Etcd)
	assert.ErrorIs(t, err, staticpod.ErrInvalid)
	assert.ErrorContains(t, err, dir.Locate("etcd.yaml"))

	pod, err := staticpod.Read(t.Context(), dir, staticpod.Scheduler)
	require.NoError(t, err)
	assert.Equal(t, build(t, options(), staticpod.Scheduler), pod)
}

// staysOneValue follows a value through a manifest, to our reader and to the kubelet's.
func staysOneValue(t *testing.T, value string) {
	opts := staticpod.Options{Scheduler: staticpod.ComponentOptions{Args: args("x=" + value), Env: []corev1.EnvVar{{Name: "X", Value: value}}}}
	pod, manifests := build(t, opts, staticpod.Scheduler), &store.Memory{}
	_, err := staticpod.Ensure(t.Context(), manifests, pod)
	require.NoError(t, err, "%q", value)

	ours, err := staticpod.Read(t.Context(), manifests, staticpod.Scheduler)
	require.NoError(t, err, "%q", value)
	require.Equal(t, pod, ours, "%q", value)
	require.Equal(t, []string{value}, staticpod.ArgsOf(ours).All("x"))
	kubelets := &corev1.Pod{}
	require.NoError(t, yaml.UnmarshalStrict(manifests.Files()[0].Data, kubelets))
	require.Equal(t, pod, kubelets, "%q", value)
}

func TestAnyValueStaysOneValue(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pieces := []string{
		" ", "\n", "\r\n", "\t", `"`, "'", `\`, ": ", " #", "\n---\n", "--v=9", "- ", "yes", "0644", "1e3", "null", "{", "*a", "<<", "=",
		"é", "😀", "\x1b", "\x7f", "\u0085", "\u2028", "\ufeff", "\uffff", strings.Repeat("long words ", 12),
	}
	for range 300 {
		var value strings.Builder
		for range random.IntN(5) {
			value.WriteString(pieces[random.IntN(len(pieces))])
		}
		staysOneValue(t, value.String())
	}
}

func FuzzArgumentValues(f *testing.F) {
	f.Add("a \"b\"\n- --c")
	f.Fuzz(func(t *testing.T, value string) {
		if (staticpod.Args{{Name: "x", Value: value}}).Validate() == nil {
			staysOneValue(t, value)
		}
	})
}
