package staticpod_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func TestSetFlagsReplacesEverySpellingAndKeepsTheRest(t *testing.T) {
	const manifest = `{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver}, spec: {containers: [
  {name: sidecar, command: [proxy, --issuer=mine]},
  {name: kube-apiserver, command: [kube-apiserver, --issuer, a, --v, "2"], args: [--issuer=b, --profiling]}]}}`
	var manifests store.Memory
	require.NoError(t, manifests.Write(t.Context(), "kube-apiserver.yaml", []byte(manifest), store.Private))
	flags := []staticpod.Arg{{Name: "issuer", Value: "z"}, {Name: "issuer", Value: "a"}}
	for _, want := range []store.Action{store.Updated, store.Unchanged} {
		changes, err := staticpod.SetFlags(t.Context(), &manifests, staticpod.APIServer, flags...)
		require.NoError(t, err)
		assert.Equal(t, want, changes[0].Action)
	}
	pod, err := staticpod.Read(t.Context(), &manifests, staticpod.APIServer)
	require.NoError(t, err)
	assert.Equal(t, []string{"--v=2", "--profiling=true", "--issuer=z", "--issuer=a"}, staticpod.ArgsOf(pod).Strings())
	assert.Equal(t, []string{"proxy", "--issuer=mine"}, pod.Spec.Containers[0].Command)
}

func TestSetFlagsLosesNoFieldThatItDoesNotKnow(t *testing.T) {
	const manifest = `{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver}, spec: {novelty: 1, containers: [{name: a, command: [a]}]}}`
	var manifests store.Memory
	require.NoError(t, manifests.Write(t.Context(), "kube-apiserver.yaml", []byte(manifest), store.Private))
	_, err := staticpod.SetFlags(t.Context(), &manifests, staticpod.APIServer, staticpod.Arg{Name: "v", Value: "2"})
	require.ErrorContains(t, err, "novelty")
}
