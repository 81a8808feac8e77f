package release_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/release"
)

func TestSpellingsOfAVersionAreEqual(t *testing.T) {
	for _, spelling := range []string{"1.34.3", "v1.34.3", " V1.34.3\r\n"} {
		assert.Equal(t, release.MustParse("v1.34.3"), release.MustParse(spelling))
	}
}

func TestParseRefuses(t *testing.T) {
	for _, input := range []string{
		"", "1.34", "stable", "v2.1.0", "v1.0.0", "v1.034.3", "v1.34.3 beta", "v1.34.3-", "v1.99999999999.0", "v1.34.3-" + strings.Repeat("a", 200),
	} {
		_, err := release.Parse(input)
		assert.ErrorIs(t, err, release.ErrInvalid, "%q", input)
	}
	assert.Panics(t, func() { release.MustParse("1.34") })
}

func TestVersionsSurviveARoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	suffixes := []string{"", "-alpha.1", "-rc.0+abc", "+vendor-1"}
	for range 500 {
		minor, patch := 1+random.IntN(60), random.IntN(30)
		text := fmt.Sprintf("v1.%d.%d%s", minor, patch, suffixes[random.IntN(len(suffixes))])
		v := release.MustParse(text)
		require.Equal(t, []any{text, minor, patch}, []any{v.String(), v.Minor(), v.Patch()})

		encoded, err := json.Marshal(v)
		require.NoError(t, err)
		var decoded release.Version
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		require.Equal(t, v, decoded)
	}
}

func TestAnUnsetVersionStaysUnsetAndActsAsTheNewest(t *testing.T) {
	v := release.Oldest()
	require.NoError(t, json.Unmarshal([]byte(`""`), &v))
	assert.True(t, v.IsZero())
	assert.Empty(t, v.String())
	assert.NoError(t, v.Validate())
	assert.Zero(t, v.Compare(release.Newest()))
	assert.Equal(t, release.Images{Version: release.Newest()}.All(), release.Images{}.All())
}

func TestCompare(t *testing.T) {
	ascending := []string{"1.9.0", "1.34.2", "1.34.10", "1.35.0-alpha.2", "1.35.0-alpha.10", "1.35.0-rc.0", "1.35.0"}
	for i := 1; i < len(ascending); i++ {
		older, newer := release.MustParse(ascending[i-1]), release.MustParse(ascending[i])
		assert.Equal(t, -1, older.Compare(newer), older)
		assert.Equal(t, +1, newer.Compare(older), newer)
	}
	assert.Zero(t, release.MustParse("1.34.3+vendor").Compare(release.MustParse("1.34.3")))
}

func TestAnOlderMinorIsRefusedAndANewerOneWarnedAbout(t *testing.T) {
	assert.ErrorIs(t, release.MustParse("1.30.14").Validate(), release.ErrUnsupported)
	assert.NoError(t, release.MustParse("1.31.0-rc.1").Validate())
	assert.Empty(t, release.MustParse("1.37.9").Warning())

	future := release.MustParse("1.40.1")
	assert.NoError(t, future.Validate())
	assert.Contains(t, future.Warning(), "v1.40.1")
	assert.Equal(t, release.Newest().EtcdTag(), future.EtcdTag())
	assert.Equal(t, "registry.k8s.io/kube-proxy:v1.40.1", release.Images{Version: future}.KubeProxy())
}

func TestRulesChangeAtTheirRelease(t *testing.T) {
	for name, rule := range map[string]struct {
		holds   func(release.Version) bool
		no, yes string
	}{
		"binding":     {release.Version.KubeletClientHasOwnBinding, "1.32.20 1.33.11 1.34.7 1.35.4 1.36.0", "1.33.12 1.34.8 1.35.5 1.36.1 1.37.0 1.38.0"},
		"local mode":  {release.Version.KubeletLocalMode, "1.32.9", "1.33.0-alpha.3 1.37.0"},
		"CRI socket":  {release.Version.NodeLocalCRISocket, "1.33.9", "1.34.0"},
		"pause flag":  {release.Version.KubeletTakesPauseImage, "1.35.0", "1.34.9"},
		"cgroup v1":   {release.Version.KubeletRefusesCgroupV1, "1.34.9", "1.35.0"},
		"proxy mode":  {release.Version.KubeProxyModeExplicit, "1.36.9", "1.37.0"},
		"livez":       {release.Version.SchedulerHasLivez, "1.31.9", "1.32.0"},
		"probe port":  {release.Version.NamedProbePort, "1.33.9", "1.34.0"},
		"flex volume": {release.Version.MountsFlexVolumes, "1.36.0", "1.35.9"},
		"DNS cache":   {release.Version.CoreDNSCachesClusterNames, "1.32.0", "1.31.9"},
		"back-off":    {release.Version.KubeletHasCrashLoopBackOff, "1.31.9", "1.32.0"},
		"multi-CIDR":  {release.Version.MultiCIDRServiceAllocator, "1.32.9", "1.33.0"},
		"dual write":  {release.Version.DisableAllocatorDualWrite, "1.33.9", "1.34.0"},
		"P-384":       {release.Version.KubeadmTakesECDSAP384, "1.33.9", "1.34.0"},
		"etcd HTTP":   {release.Version.KubeadmTakesEtcdHTTPEndpoints, "1.34.9", "1.35.0"},
	} {
		for v := range strings.FieldsSeq(rule.no) {
			assert.False(t, rule.holds(release.MustParse(v)), "%s at %s", name, v)
		}
		for v := range strings.FieldsSeq(rule.yes) {
			assert.True(t, rule.holds(release.MustParse(v)), "%s at %s", name, v)
		}
	}
}

func TestAFeatureGateGoesThroughItsStages(t *testing.T) {
	for version, want := range map[string]release.Gate{
		"1.31.9": release.GateNotYet, "1.32.0": release.GateOpen, "1.35.9": release.GateOpen,
		"1.36.0": release.GateLocked, "1.37.0": release.GateRemoved, "1.40.0": release.GateRemoved,
	} {
		assert.Equal(t, want, release.MustParse(version).KubeadmGates()["NodeLocalCRISocket"], version)
	}
	assert.Equal(t, release.GateOpen, release.Newest().KubeadmGates()["RootlessControlPlane"])
}

func TestFirstFindsTheMinorThatBroughtARule(t *testing.T) {
	assert.Equal(t, release.MustParse("1.33.0"), release.First(release.Version.KubeletLocalMode))
	assert.Zero(t, release.First(func(release.Version) bool { return false }))
}

func TestEtcdFlagsFollowTheTagIfItIsAVersion(t *testing.T) {
	old, recent := release.MustParse("1.33.4"), release.MustParse("1.34.3")
	assert.True(t, recent.EtcdTakesExperimentalFlags("v3.5.21"))
	assert.False(t, old.EtcdTakesExperimentalFlags("3.6.5-0"))
	assert.False(t, old.EtcdTakesExperimentalFlags("3.10"))
	assert.True(t, old.EtcdTakesExperimentalFlags("latest"))
	assert.False(t, recent.EtcdTakesExperimentalFlags(""))
}

func TestTagsMoveWithinAMinor(t *testing.T) {
	assert.Equal(t, "v1.11.1", release.MustParse("1.31.0").CoreDNSTag())
	assert.Equal(t, "v1.11.3", release.MustParse("1.31.4").CoreDNSTag())
	assert.Equal(t, "3.6.4-0", release.MustParse("1.34.1").EtcdTag())
	assert.Equal(t, "3.6.5-0", release.MustParse("1.34.3").EtcdTag())
	assert.Equal(t, "3.5.21-0", release.MustParse("1.33.0").EtcdTag())
}

func TestImageOverrides(t *testing.T) {
	images := release.Images{Version: release.MustParse("1.34.3+vendor.1"), Repository: "mirror.example.com/k8s/", EtcdTag: "3.6.9-0"}
	assert.Equal(t, "mirror.example.com/k8s/kube-scheduler:v1.34.3_vendor.1", images.Kubernetes("kube-scheduler"))
	assert.Equal(t, "mirror.example.com/k8s/coredns:v1.12.1", images.CoreDNS())
	assert.Equal(t, "mirror.example.com/k8s/etcd:3.6.9-0", images.Etcd())

	images.CoreDNSRepository, images.CoreDNSTag, images.EtcdRepository = release.DefaultRepository, "v1.13.0", "etcd.example.com"
	assert.Equal(t, "registry.k8s.io/coredns/coredns:v1.13.0", images.CoreDNS())
	assert.Equal(t, "etcd.example.com/etcd:3.6.9-0", images.Etcd())
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"v1.34.3", "1.35.0-rc.1+abc", " V1.31.0\n", "stable"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if v, err := release.Parse(input); err == nil {
			require.False(t, v.IsZero())
			require.Equal(t, v, release.MustParse(v.String()))
			require.Zero(t, v.Compare(v))
		}
	})
}

func BenchmarkImages(b *testing.B) {
	for b.Loop() {
		release.Images{Version: release.MustParse("v1.34.3")}.All()
	}
}
