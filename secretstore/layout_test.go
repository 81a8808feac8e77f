package secretstore_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/secretstore"
)

func TestClusterAPIFindsItsFilesWhereItLooks(t *testing.T) {
	layout := secretstore.ClusterAPI("blue")
	for file, want := range map[string]string{
		"ca.crt": "blue-ca/tls.crt", "ca.key": "blue-ca/tls.key",
		"etcd/ca.crt": "blue-etcd/tls.crt", "/etcd/ca.key": "blue-etcd/tls.key",
		"front-proxy-ca.crt": "blue-proxy/tls.crt", "front-proxy-ca.key": "blue-proxy/tls.key",
		"sa.pub": "blue-sa/tls.crt", "sa.key": "blue-sa/tls.key",
		"apiserver-etcd-client.key": "blue-apiserver-etcd-client/tls.key",
		"admin.conf":                "blue-kubeconfig/value",
		"etcd/peer.crt":             "blue-certs/etcd_peer.crt", "scheduler.conf": "blue-certs/scheduler.conf",
	} {
		place := must(layout.Place(file))
		assert.Equal(t, want, place.Secret+"/"+place.Key)
	}
}

func TestNoTwoFilesShareAKey(t *testing.T) {
	layout := secretstore.Layout{Rest: "all", Files: map[string]secretstore.Place{"x": {Secret: "all", Key: "a"}, "a_a": {Secret: "all", Key: "a_-"}}}
	random, taken := rand.New(rand.NewPCG(7, 7)), map[secretstore.Place]string{}
	for range 5000 {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "x", "_", "-", "a_a", "a-a", "a.", ".a", "..a", "é", "a a"}[random.IntN(11)]
		}
		name := strings.Join(parts, "/")
		place, err := layout.Place(name)
		if err != nil {
			require.ErrorIs(t, err, secretstore.ErrNoPlace)
			continue
		}
		require.Empty(t, validation.IsConfigMapKey(place.Key))
		if other, ok := taken[place]; ok {
			require.Equal(t, other, name)
		}
		taken[place] = name
	}
	assert.Greater(t, len(taken), 100)
	for _, name := range []string{"", ".", "../x", "etcd_ca.crt", strings.Repeat("a", 254)} {
		_, err := layout.Place(name)
		assert.ErrorIs(t, err, secretstore.ErrNoPlace, name)
	}
}

func TestAFaultyLayoutIsRefusedBeforeAnyCall(t *testing.T) {
	type files = map[string]secretstore.Place
	place := secretstore.Place{Secret: "s", Key: "k"}
	for want, layout := range map[string]secretstore.Layout{
		"names no Secret":       {},
		`Secret name "Blue-ca"`: secretstore.ClusterAPI("Blue"),
		"label":                 secretstore.ClusterAPI(strings.Repeat("a", 64)),
		"a has the key k":       {Files: files{"a": place, "b": place}},
		`file "/a"`:             {Files: files{"/a": place}},
		`key "a/b"`:             {Files: files{"a": {Secret: "s", Key: "a/b"}}},
		"no file is kept there": {Rest: "s", Types: map[string]corev1.SecretType{"t": corev1.SecretTypeTLS}},
	} {
		_, err := secretstore.New(dryrun.NewCluster(), "default", layout, secretstore.Options{})
		assert.ErrorIs(t, err, secretstore.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := secretstore.New(dryrun.NewCluster(), "default", secretstore.OneSecret("s"), secretstore.Options{Owners: []metav1.OwnerReference{{Name: "blue"}}})
	assert.ErrorContains(t, err, "UID")
}
