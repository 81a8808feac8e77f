package discovery_test

import (
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/token"
)

var somewhere = endpoint.MustParse("api.example.com")

func clusterInfo(t testing.TB, server endpoint.Endpoint, bundle ...*x509.Certificate) *corev1.ConfigMap {
	objects, err := discovery.Objects(server, bundle, sample)
	require.NoError(t, err)
	return objects[0].(*corev1.ConfigMap)
}

func signed(content string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: map[string]string{"kubeconfig": content, "jws-kubeconfig-abcdef": discovery.Sign(content, sample)}}
}

func TestSignatureVector(t *testing.T) {
	assert.Equal(t, "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..MxsnbCjBaYzcbNIFa06F-wuF9LX26rhMlrL4zA1511s", discovery.Sign("hello", sample))
}

func TestObjectsRefuseWhatIsNotSet(t *testing.T) {
	bundle := newCA(t).Bundle()
	_, noServer := discovery.Objects(endpoint.Endpoint{}, bundle)
	_, noCA := discovery.Objects(somewhere, nil)
	_, noToken := discovery.Objects(somewhere, bundle, token.Token{})
	for _, err := range []error{noServer, noCA, noToken} {
		assert.ErrorIs(t, err, discovery.ErrInvalid)
	}
}

func TestVerifyTrustsOnlyPinnedCertificates(t *testing.T) {
	pinned, rider := newCA(t), newCA(t)
	cluster, err := discovery.Verify(clusterInfo(t, somewhere, rider.Cert, pinned.Cert), sample, discovery.Options{Pins: pinsOf(pinned)})
	require.NoError(t, err)
	assert.Equal(t, pinsOf(pinned), cluster.Pins())
}

func TestVerifyNoticesAChangedAddress(t *testing.T) {
	ca := newCA(t)
	info := clusterInfo(t, somewhere, ca.Cert)
	info.Data["kubeconfig"] = strings.Replace(info.Data["kubeconfig"], "api.", "www.", 1)
	_, err := discovery.Verify(info, sample, discovery.Options{Pins: pinsOf(ca)})
	assert.ErrorIs(t, err, discovery.ErrWrongSecret)
}

func TestOnlyTheAddressAndCAAreTakenFromClusterInfo(t *testing.T) {
	ca := newCA(t)
	content := strings.Replace(clusterInfo(t, somewhere, ca.Cert).Data["kubeconfig"],
		"    server:", "    proxy-url: http://proxy.example.com\n    insecure-skip-tls-verify: true\n    server:", 1)
	cluster, err := discovery.Verify(signed("\ufeff"+strings.ReplaceAll(content, "\n", "\r\n")), sample, discovery.Options{Pins: pinsOf(ca)})
	require.NoError(t, err)
	config, err := cluster.Kubeconfig.REST()
	require.NoError(t, err)
	assert.Nil(t, config.Proxy)
	assert.False(t, config.Insecure)
}

func TestMalformedClusterInfoIsNamed(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for want, content := range map[string]string{
		"no key":                     "",
		"2 clusters":                 "clusters: [{}, {}]",
		"only https":                 "clusters: [{cluster: {server: 'http://a'}}]",
		"certificate-authority-data": "clusters: [{cluster: {server: 'https://a', certificate-authority: ca.crt}}]",
		"alias":                      bomb,
	} {
		_, err := discovery.Verify(signed(content), sample, discovery.Options{UnsafeSkipPins: true})
		assert.ErrorIs(t, err, discovery.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestClusterInfoRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	certs := []*x509.Certificate{newCA(t).Cert, newCA(t).Cert, newCA(t).Cert}
	for range 100 {
		raw := make([]byte, []int{4, 16}[random.IntN(2)])
		for i := range raw {
			raw[i] = byte(1 + random.IntN(200))
		}
		addr, _ := netip.AddrFromSlice(raw)
		server, bundle := endpoint.FromAddr(addr, uint16(1+random.IntN(65535))), certs[random.IntN(3):]
		cluster, err := discovery.Verify(clusterInfo(t, server, bundle...), sample, discovery.Options{UnsafeSkipPins: true})
		require.NoError(t, err)
		require.Equal(t, server, cluster.Endpoint)
		require.Equal(t, (&discovery.Cluster{CA: bundle}).Pins(), cluster.Pins())
	}
}

func FuzzVerify(f *testing.F) {
	ca := newCA(f)
	f.Add(clusterInfo(f, somewhere, ca.Cert).Data["kubeconfig"])
	f.Add("clusters: [null]")
	f.Fuzz(func(t *testing.T, content string) {
		if cluster, err := discovery.Verify(signed(content), sample, discovery.Options{Pins: pinsOf(ca)}); err == nil {
			require.Equal(t, pinsOf(ca), cluster.Pins())
		}
	})
}
