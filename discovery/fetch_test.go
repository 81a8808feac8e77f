package discovery_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/discovery/discoverytest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

func TestFetchGivesAKubeconfigForThePublishedEndpoint(t *testing.T) {
	published := endpoint.MustParse("[2001:db8::1]:8443")
	server := discoverytest.New(t, discoverytest.Options{Token: sample, Endpoint: published})
	cluster, err := fetchAtOnce(t, server.Endpoint, sample, discovery.Options{Pins: pinsOf(newCA(t), server.CA)})
	require.NoError(t, err)
	assert.Equal(t, published, cluster.Endpoint)
	assert.Equal(t, server.Pins, cluster.Pins())
	config, err := cluster.Kubeconfig.REST()
	require.NoError(t, err)
	assert.Equal(t, "https://[2001:db8::1]:8443", config.Host)
	assert.Equal(t, sample.Reveal(), config.BearerToken)
	assert.Len(t, server.Requests(), 2)
	assertNeverSawToken(t, server)
	assert.NotContains(t, secrettest.Printed(cluster)+secrettest.Printed(*cluster), secretHalf)
}

func TestMidRotationTheWholeBundleIsTrusted(t *testing.T) {
	old, next := newCA(t), newCA(t)
	for _, serving := range []*pki.CA{old, next} {
		server := discoverytest.New(t, discoverytest.Options{CA: serving, Bundle: []*x509.Certificate{old.Cert, next.Cert}})
		cluster, err := fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{Pins: pinsOf(serving)})
		require.NoError(t, err)
		assert.Equal(t, pinsOf(old, next), cluster.Pins())
	}
}

func TestNoPinIsAnErrorUnlessUnsafeIsChosen(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	_, err := fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{})
	require.ErrorIs(t, err, discovery.ErrNoPins)
	assert.Empty(t, server.Requests())
	_, err = fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{UnsafeSkipPins: true})
	require.NoError(t, err)
	_, err = fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{UnsafeSkipPins: true, Pins: pinsOf(newCA(t))})
	assert.ErrorIs(t, err, discovery.ErrWrongPin)
}

func TestWrongPinFailsAtOnceEvenIfTheTokenIsUnknownToo(t *testing.T) {
	server, want := discoverytest.New(t, discoverytest.Options{}), pinsOf(newCA(t))
	for _, tok := range []token.Token{server.Token, sample} {
		_, err := fetchAtOnce(t, server.Endpoint, tok, discovery.Options{Pins: want})
		wrong, ok := errors.AsType[*discovery.PinError](err)
		require.True(t, ok, err)
		assert.Equal(t, &discovery.PinError{Want: want, Got: server.Pins}, wrong)
		assert.ErrorContains(t, err, want[0].String())
	}
}

func TestWrongSecretFailsAtOnce(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{Token: token.MustParse("abcdef.fedcba9876543210")})
	for _, opts := range []discovery.Options{{Pins: server.Pins}, {UnsafeSkipPins: true}} {
		_, err := fetchAtOnce(t, server.Endpoint, sample, opts)
		require.ErrorIs(t, err, discovery.ErrWrongSecret)
		assert.NotContains(t, err.Error(), secretHalf)
	}
}

func TestMissingSignatureIsReportedAtOnceAndWaitedFor(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	_, err := discovery.Fetch(t.Context(), server.Endpoint, sample, discovery.Options{Pins: server.Pins, OnWait: func(reason error) {
		assert.ErrorIs(t, reason, discovery.ErrUnsigned)
		assert.Len(t, server.Requests(), 1)
		server.Sign(sample)
	}})
	require.NoError(t, err)

	server.Revoke(sample)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = discovery.Fetch(ctx, server.Endpoint, sample, discovery.Options{Pins: server.Pins, OnWait: func(error) { cancel() }})
	assert.ErrorIs(t, err, discovery.ErrUnsigned)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestImpostorWithTheTokenIsRefusedAndNeverReceivesIt(t *testing.T) {
	genuine, forged := newCA(t), newCA(t)
	for name, c := range map[string]struct {
		bundle []*x509.Certificate
		want   error
	}{
		"its own CA":          {forged.Bundle(), discovery.ErrWrongPin},
		"the genuine CA":      {genuine.Bundle(), discovery.ErrUntrusted},
		"its CA riding along": {[]*x509.Certificate{genuine.Cert, forged.Cert}, discovery.ErrUntrusted},
	} {
		impostor := discoverytest.New(t, discoverytest.Options{CA: forged, Bundle: c.bundle, Token: sample})
		_, err := fetchAtOnce(t, impostor.Endpoint, sample, discovery.Options{Pins: pinsOf(genuine)})
		assert.ErrorIs(t, err, c.want, name)
		assertNeverSawToken(t, impostor)
	}
}

func TestImpostorThatAnswersOnlyTheFirstFetchIsRefused(t *testing.T) {
	genuine, forged := discoverytest.New(t, discoverytest.Options{Token: sample}), newCA(t)
	impostor := discoverytest.New(t, discoverytest.Options{
		CA: forged, Bundle: []*x509.Certificate{genuine.CA.Cert, forged.Cert}, Endpoint: genuine.Endpoint, Token: sample,
	})
	_, err := discovery.Fetch(t.Context(), genuine.Endpoint, sample, discovery.Options{Pins: genuine.Pins, Dial: dialInTurn(impostor.Endpoint, genuine.Endpoint)})
	assert.ErrorIs(t, err, discovery.ErrUntrusted)
	assertNeverSawToken(t, impostor)
}

func TestAnHonestChangeBetweenTheFetchesIsRiddenOut(t *testing.T) {
	var server *discoverytest.Server
	var requests atomic.Int32
	server = discoverytest.New(t, discoverytest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 2 {
				server.Edit(func(info *corev1.ConfigMap) { info.Data[discovery.KubeconfigKey] += "# edited\n" })
				server.Sign(server.Token)
			}
			next.ServeHTTP(w, r)
		})
	}})
	_, err := discovery.Fetch(t.Context(), server.Endpoint, server.Token, discovery.Options{Pins: server.Pins})
	assert.NoError(t, err)
}

func TestANameThatTheCertificateLacksIsNamed(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	_, err := fetchAtOnce(t, endpoint.MustParse("api.example.com"), server.Token, discovery.Options{Pins: server.Pins, Dial: dialInTurn(server.Endpoint)})
	require.ErrorIs(t, err, discovery.ErrUntrusted)
	assert.ErrorAs(t, err, new(x509.HostnameError))
	assert.ErrorContains(t, err, "certSANs")
}

func TestOutagesAreRiddenOutAndEachReasonIsToldOnce(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{Wrap: answerFirst(
		status(http.StatusForbidden), status(http.StatusNotFound), status(http.StatusNotFound),
		nil, status(http.StatusInternalServerError),
		nil, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		status(http.StatusTooManyRequests, "Retry-After", "1"),
	)})
	var dials atomic.Int32
	var reasons []error
	var lastTold time.Time
	_, err := discovery.Fetch(t.Context(), server.Endpoint, server.Token, discovery.Options{
		Pins:   server.Pins,
		OnWait: func(reason error) { reasons, lastTold = append(reasons, reason), time.Now() },
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) < 3 {
				return nil, errors.New("tunnel is down")
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	})
	require.NoError(t, err)
	require.Len(t, reasons, 6)
	assert.ErrorContains(t, reasons[0], "tunnel is down")
	assert.ErrorIs(t, reasons[1], discovery.ErrNotPublished)
	assert.ErrorContains(t, reasons[5], "429")
	assert.GreaterOrEqual(t, time.Since(lastTold), time.Second, "Retry-After")
}

func TestRepliesThatWillNotHealFailAtOnce(t *testing.T) {
	for want, handler := range map[error]http.HandlerFunc{
		discovery.ErrAnonymousRefused: status(http.StatusUnauthorized),
		discovery.ErrInvalid:          func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		text.ErrTooLarge:              endless,
	} {
		server := discoverytest.New(t, discoverytest.Options{Wrap: answerFirst(handler)})
		_, err := fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{Pins: server.Pins})
		assert.ErrorIs(t, err, want)
	}
	server := discoverytest.New(t, discoverytest.Options{Wrap: answerFirst(status(http.StatusFound, "Location", "/elsewhere"))})
	_, err := fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{Pins: server.Pins})
	assert.ErrorContains(t, err, "302")
	assert.Len(t, server.Requests(), 1)
}

func TestTheCallersProxyIsAsked(t *testing.T) {
	server := discoverytest.New(t, discoverytest.Options{})
	var asked []string
	_, err := fetchAtOnce(t, server.Endpoint, server.Token, discovery.Options{Pins: server.Pins, Proxy: func(r *http.Request) (*url.URL, error) {
		asked = append(asked, r.URL.Host)
		return nil, nil
	}})
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(strings.Repeat(server.Endpoint.String()+" ", 2)), asked)
}

func TestCancellingDuringASilentHandshakeLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	near, far := net.Pipe()
	defer far.Close()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for buffer := make([]byte, 4096); ; cancel() {
			if _, err := far.Read(buffer); err != nil {
				return
			}
		}
	}()
	_, err := discovery.Fetch(ctx, endpoint.MustParse("127.0.0.1"), sample, discovery.Options{
		UnsafeSkipPins: true,
		Dial:           func(context.Context, string, string) (net.Conn, error) { return near, nil },
	})
	assert.ErrorIs(t, err, context.Canceled)
	select {
	case <-closed:
	case <-time.After(10 * time.Second): // sooner than the handshake's own time-out
		t.Error("the connection was left open")
	}
}

func BenchmarkFetch(b *testing.B) {
	server := discoverytest.New(b, discoverytest.Options{})
	for b.Loop() {
		_, err := discovery.Fetch(b.Context(), server.Endpoint, server.Token, discovery.Options{Pins: server.Pins})
		require.NoError(b, err)
	}
}
