package release

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRefusesWhatAnEarlierReleaseTook(t *testing.T) {
	for _, c := range []struct {
		version, program, name, value string
		want                          []string
	}{
		{"1.32.3", "kube-apiserver", "cloud-provider", "external", nil},
		{"1.34.3", "kube-apiserver", "cloud_provider", "external", []string{"--cloud-provider was removed in 1.33"}},
		{"1.34.3", "kube-controller-manager", "cloud-provider", "external", nil},
		{"1.37.2", "kube-controller-manager", "concurrent-service-syncs", "2", []string{"--concurrent-service-syncs was removed in 1.37"}},
		{"1.34.3", "kubelet", "pod-infra-container-image", "pause", nil},
		{"1.35.0", "kubelet", "pod-infra-container-image", "pause", []string{"--pod-infra-container-image was removed in 1.35"}},
		{"1.34.3", "kube-scheduler", "feature-gates", "SidecarContainers=true,Other=false", nil},
		{"1.34.3", "kube-scheduler", "feature-gates", "kube:SidecarContainers=false, KMSv2=true", []string{
			"the feature gate SidecarContainers is locked to true from 1.33", "the feature gate KMSv2 was removed in 1.32",
		}},
	} {
		assert.Equal(t, c.want, MustParse(c.version).RefusesFlag(c.program, c.name, c.value), "%v", c)
	}
}

func TestEtcd(t *testing.T) {
	assert.Equal(t, Etcd{6, 5}, ParseEtcd("3.6.5-0"))
	assert.Equal(t, Etcd{5, 0}, ParseEtcd("v3.5"))
	assert.True(t, ParseEtcd("latest").IsZero())

	for tag, want := range map[string]bool{"3.5.24": true, "3.5.32": false, "3.6.10": true, "3.6.11": false, "3.7.0": false, "": false} {
		_, below := ParseEtcd(tag).Floor()
		assert.Equal(t, want, below, tag)
	}

	flags := map[string]string{"experimental-initial-corrupt-check": "true", "experimental-memory-mlock": "true"}
	assert.Empty(t, Etcd{6, 5}.RefusesFlags(flags))
	assert.Len(t, Etcd{7, 0}.RefusesFlags(flags), 2)
	flags["feature-gates"], flags["memory-mlock"], flags["enable-v2"] = "InitialCorruptCheck=true", "true", "true"
	assert.Len(t, Etcd{6, 5}.RefusesFlags(flags), 3)
	assert.Empty(t, Etcd{5, 21}.RefusesFlags(flags))

	assert.True(t, TagIsNewer("3.5.24-0", "3.5.9-0"))
	assert.False(t, TagIsNewer("latest", "v1.12.0"))
}

func FuzzParseEtcd(f *testing.F) {
	f.Add("3.6.5-0")
	f.Fuzz(func(t *testing.T, tag string) {
		e := ParseEtcd(tag)
		assert.Equal(t, e, ParseEtcd(e.String()))
	})
}
