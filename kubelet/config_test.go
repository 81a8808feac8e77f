package kubelet_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
)

const (
	header         = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	hashAnnotation = "kubeadm.kubernetes.io/component-config.hash"
)

var v133, v134 = release.MustParse("v1.33.4"), release.MustParse("v1.34.3")

// newConfig returns the configuration of a 1.34 cluster, with the user's fields if there are any.
func newConfig(t testing.TB, fields string) *kubelet.Config {
	t.Helper()
	opts := kubelet.ConfigOptions{Version: v134}
	if fields != "" {
		opts.Document = []byte(header + fields)
	}
	config, err := kubelet.NewConfig(opts)
	require.NoError(t, err)
	return config
}

func TestDefaultsEqualKubeadmsOnEachRelease(t *testing.T) {
	for _, version := range releasetest.Chosen() {
		programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: version, Names: []string{"kubeadm"}})
		require.NoError(t, err)
		command := exec.CommandContext(t.Context(), programs.Path("kubeadm"), "config", "print", "init-defaults", "--component-configs=KubeletConfiguration")
		command.Env = []string{} // so that it cannot ask this machine's systemd about resolvers
		printed, err := command.Output()
		require.NoError(t, err)
		documents := strings.Split(string(printed), "---\n")
		config, err := kubelet.NewConfig(kubelet.ConfigOptions{Version: programs.Version})
		require.NoError(t, err)
		assert.Equal(t, documents[len(documents)-1], string(config.Marshal()), version.String())
		assert.NoError(t, kubelet.CheckConfig(config.Marshal(), programs.Version))
	}
}

func TestAWronglyTypedValueIsNamedAsTheFileSpellsIt(t *testing.T) {
	assert.EqualError(t, kubelet.CheckConfig([]byte(header+"maxPods: many"), v134), "KubeletConfiguration: maxPods: must be a whole number, not text")
}

func TestOnlyAGeneratedConfigCarriesAHash(t *testing.T) {
	// This is the annotation in a default cluster of kubeadm 1.34.3.
	assert.Equal(t, "sha256:26488e9fc7c5cb5fdda9996cda2e6651a9af5febce07ea02de11bd3ef3f49e9c",
		newConfig(t, "").Objects()[0].(*corev1.ConfigMap).Annotations[hashAnnotation])
	assert.Empty(t, newConfig(t, "maxPods: 50").Objects()[0].GetAnnotations())
}

func TestDefaultsLieUnderTheUsersDocument(t *testing.T) {
	config, err := kubelet.NewConfig(kubelet.ConfigOptions{
		Network:         endpoint.Network{Services: endpoint.MustParseSubnets("2001:db8:1::/64"), DNSDomain: "corp.example"},
		CertificatesDir: "/srv/pki/",
		ManifestsDir:    "/srv/pods",
		Document: []byte(header + `
authentication: {webhook: {cacheTTL: 1m}}
clusterDomain: ""
healthzPort: 0
rotateCertificates: false
maxOpenFiles: 9007199254740993
laterField: {nested: [a]}`),
	})
	require.NoError(t, err)
	for _, lines := range []string{
		"    cacheTTL: 1m\n    enabled: true", "    clientCAFile: /srv/pki/ca.crt", "clusterDNS:\n- 2001:db8:1::a", "clusterDomain: corp.example",
		"healthzPort: 0", "rotateCertificates: false", "maxOpenFiles: 9007199254740993", "laterField:\n  nested:\n  - a", "staticPodPath: /srv/pods",
	} {
		assert.Contains(t, string(config.Marshal()), "\n"+lines+"\n")
	}
}

func TestADocumentReadsTheSameHoweverItWasSaved(t *testing.T) {
	plain := header + "maxPods: 50\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for _, saved := range []string{
		strings.ReplaceAll(plain, "\n", "\r\n"), "\ufeff" + plain, utf16, "---\n# none\n---\n" + plain + "---\n",
		`{"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "maxPods": 50}`,
	} {
		config, err := kubelet.ParseConfig([]byte(saved))
		require.NoError(t, err)
		assert.Equal(t, plain, string(config.Marshal()))
	}
}

func TestABadDocumentIsRefusedByName(t *testing.T) {
	for document, want := range map[string]string{
		header + "maxPods: many":          "maxPods",
		header + "maxPods: 1\nmaxPods: 2": "maxPods",
		header + "cgroupDriver: Systemd":  "cgroupDriver",
		header + "---\n" + header:         "document",
		"maxPods: 1":                      "kubelet.config.k8s.io/v1beta1",
		"- a":                             "mapping",
	} {
		_, err := kubelet.NewConfig(kubelet.ConfigOptions{Document: []byte(document)})
		assert.ErrorContains(t, err, want, document)
	}
}

func TestMisspeltKeysAreToldFromNewerOnes(t *testing.T) {
	misspelt := []byte(header + "maxpods: 1\nauthentication: {anonymus: {}}")
	err := kubelet.CheckConfig(misspelt, v134)
	assert.ErrorContains(t, err, `"maxpods"`)
	assert.ErrorContains(t, err, `"authentication.anonymus"`)
	assert.NoError(t, kubelet.CheckConfig(misspelt, release.MustParse("v1.99.0")))
	assert.NoError(t, kubelet.CheckConfig([]byte(header+"tlsCurvePreferences: [29]\nmemoryReservationPolicy: None\ndefaultPodSysctls: {a: b}"), release.Newest()))
}

func FuzzParseConfig(f *testing.F) {
	f.Add(newConfig(f, "laterField: [1.5, null, 'yes']").Marshal())
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := kubelet.ParseConfig(data)
		if err != nil {
			return
		}
		_, _ = kubelet.Files(config, kubelet.NodeOptions{})
		_, err = kubelet.ParseConfig(config.Marshal())
		require.NoError(t, err)
	})
}
