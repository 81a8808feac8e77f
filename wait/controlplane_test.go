package wait_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const apiServerAddress = "192.0.2.10:6443"

func newCA(t testing.TB) *pki.CA {
	ca, err := pki.NewCA(pki.CAOptions{Name: "kubernetes", KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	return ca
}

func issue(t testing.TB, ca *pki.CA, usage pki.Usage, names ...string) *tls.Certificate {
	pair, err := ca.Issue(pki.Request{CommonName: "test", Usage: usage, Names: names, KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}
}

func serving(t testing.TB, ca *pki.CA, names ...string) *tls.Config {
	// A pipe has no buffer for session tickets that nobody reads.
	return &tls.Config{Certificates: []tls.Certificate{*issue(t, ca, pki.ServerAuth, names...)},
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
}

func TestTheLocalAPIServerIsProbedAndNamedThoughTheLoadBalancerIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, ca := newNode(t), newCA(t)
		opts := wait.Options{Dial: n.dial, CA: ca.Bundle()}
		n.serve(apiServerAddress, serving(t, ca, "192.0.2.10", "api.example.com"), reply(200, "ok"))
		require.NoError(t, wait.ControlPlane(t.Context(), render(t, staticpod.APIServer), opts))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := wait.APIServer(ctx, endpoint.MustParse("api.example.com:443"), opts)
		require.EqualError(t, err, "timed out after 1s waiting for the API server: https://api.example.com:443/readyz: tunnel: connect failed")
	})
}

func TestTheWaitReportsWhatIsStillPendingAndWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, config := newNode(t), serving(t, newCA(t), "localhost")
		n.serve(apiServerAddress, config, reply(500, "[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed\nreadyz check failed\n"))
		n.serve("127.0.0.1:10259", config, silence)
		n.serve("127.0.0.1:10257", config, reply(200, "ok"))
		time.AfterFunc(time.Second, func() { n.serve(etcdAddress, nil, reply(200, "ok")) })

		var told []wait.Status
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err := wait.ControlPlane(ctx, render(t), wait.Options{Dial: n.dial, OnWait: func(reason error) {
			status, ok := errors.AsType[wait.Status](reason)
			assert.True(t, ok)
			told = append(told, status)
		}})
		var timeout *wait.TimeoutError
		require.ErrorAs(t, err, &timeout)
		assert.Equal(t, []string{"kube-apiserver", "kube-scheduler"}, timeout.Pending)
		assert.ErrorContains(t, err, "https://192.0.2.10:6443/readyz answered 500: [-]etcd failed: reason withheld, [-]informer-sync failed;")

		assert.LessOrEqual(t, len(told), 5, "only changes are told")
		i := slices.IndexFunc(told, func(s wait.Status) bool { return !slices.Contains(s.Pending, "etcd") })
		require.Positive(t, i)
		assert.Less(t, told[i].Waited, 1100*time.Millisecond, "the silent scheduler holds up nothing")
	})
}

func TestProbesAreFollowedAsPatched(t *testing.T) {
	n, ca := newNode(t), newCA(t)
	n.serve("[::1]:7443", serving(t, ca, "kubernetes"), func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RequestURI() != "/readyz?exclude=etcd" || r.Header.Get("X-Probe") != "yes" {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	look := func(handler corev1.ProbeHandler) error {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "sidecar"}, {
			Name: "kube-apiserver", Ports: []corev1.ContainerPort{{Name: "probe-port", ContainerPort: 7443}},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{}}},
			LivenessProbe:  &corev1.Probe{ProbeHandler: handler},
		}}}}
		pod.Name = "kube-apiserver"
		return wait.Component(t.Context(), pod, wait.Options{Dial: n.dial, CA: ca.Bundle()})
	}
	require.NoError(t, look(corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Host: "::",
		Port: intstr.FromString("probe-port"), Path: "readyz?exclude=etcd", HTTPHeaders: []corev1.HTTPHeader{{Name: "x-probe", Value: "yes"}}}}))
	require.NoError(t, look(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: "::1", Port: intstr.FromInt32(7443)}}))
	require.ErrorContains(t, look(corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromString("absent")}}), `port "absent"`)
	require.ErrorIs(t, look(corev1.ProbeHandler{}), wait.ErrNoProbe)
}

func TestAWaitForNothingFailsAtOnce(t *testing.T) {
	opts := wait.Options{Dial: newNode(t).dial}
	require.ErrorContains(t, wait.ControlPlane(t.Context(), nil, opts), "no pods")
	require.ErrorIs(t, wait.Component(t.Context(), &corev1.Pod{}, opts), wait.ErrNoProbe)
	require.ErrorIs(t, wait.APIServer(t.Context(), endpoint.Endpoint{}, opts), endpoint.ErrInvalid)
}

func TestOptionsDoNotPrintTheClientKey(t *testing.T) {
	identity := issue(t, newCA(t), pki.ClientAuth)
	opts := wait.Options{ClientCertificate: identity}
	var out strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
		fmt.Fprintf(&out, verb+verb, opts, struct{ opts wait.Options }{opts})
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "opts", opts)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "opts", opts)
	der, err := x509.MarshalPKCS8PrivateKey(identity.PrivateKey)
	require.NoError(t, err)
	// The scalar of a P-256 key lies at a fixed place in its encoding.
	assert.NotContains(t, out.String(), new(big.Int).SetBytes(der[36:68]).String())
}
