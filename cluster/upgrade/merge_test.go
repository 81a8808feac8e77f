package upgrade

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// Merging an upgrade into a pod with extras must give what building with those extras gives.
func TestAMergeEqualsABuild(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var extras staticpod.ComponentOptions
		for i := range random.IntN(4) {
			extras.Args = append(extras.Args, staticpod.Arg{Name: fmt.Sprint("flag", random.IntN(3)), Value: fmt.Sprint("a=b c", i)})
			extras.Env = append(extras.Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: "x"})
			extras.Volumes = append(extras.Volumes, staticpod.Volume{Name: fmt.Sprint("v", i), HostPath: fmt.Sprint("/v", i)})
		}
		component, minor := staticpod.Components()[random.IntN(4)], 31+random.IntN(6)
		build := func(minor int, extras staticpod.ComponentOptions, repository string) *tree {
			pods, err := staticpod.Build(staticpod.Options{
				Version: release.MustParse(fmt.Sprintf("1.%d.0", minor)), NodeName: "n", Address: netip.MustParseAddr("192.0.2.1"), ImageRepository: repository,
				APIServer: extras, ControllerManager: extras, Scheduler: extras, Etcd: staticpod.EtcdOptions{ComponentOptions: extras},
			}, component)
			require.NoError(t, err)
			return treeOfObject(pods[0])
		}
		var e edits
		var none staticpod.ComponentOptions
		merged := merge(build(minor, none, ""), build(minor, extras, "mirror.example:5000/k"), build(minor+1, none, ""), nil, e.takeNext)
		pod, err := objectOf[corev1.Pod](merged)
		require.NoError(t, err)
		assert.Empty(t, e.replaced)
		assert.Empty(t, differences(build(minor+1, extras, "mirror.example:5000/k"), treeOfObject(pod), nil))
	}
}

func FuzzTree(f *testing.F) {
	f.Add("spec: {containers: [{name: etcd, image: 'a:1@b', command: [etcd, --x, y]}], env: [{name: a}, {name: a}], volumes: []}")
	f.Add("flags: 1\nimage tag: 2\ncontainers: [{name: etcd, command: [etcd]}]")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := treeOfYAML([]byte(text)); err == nil {
			assert.True(t, equal(parsed, merge(nil, parsed, nil, nil, keepLive)))
			parsed.json()
		}
	})
}
