package upsert_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/upsert"
)

// pipes is a listener that runs on synctest's clock.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p pipes) Close() error   { close(p.closed); return nil }

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// overEachClient runs test over HTTP/1 and HTTP/2, with and without client-go's rate limiter.
func overEachClient(t *testing.T, test func(t *testing.T, serve func(http.HandlerFunc) kubernetes.Interface)) {
	for _, http2 := range []bool{false, true} {
		for _, qps := range []float32{-1, 0} {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(handler http.HandlerFunc) kubernetes.Interface {
					var protocols http.Protocols
					protocols.SetHTTP1(!http2)
					protocols.SetUnencryptedHTTP2(http2)
					listener := pipes{make(chan net.Conn, 1), make(chan struct{})}
					server := &http.Server{Handler: handler, Protocols: &protocols}
					go func() { _ = server.Serve(listener) }()
					t.Cleanup(func() { _ = server.Close() })
					transport := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
						near, far := net.Pipe()
						listener.conns <- far
						return near, nil
					}}
					return kubernetes.NewForConfigOrDie(&rest.Config{Host: "http://127.0.0.1:1", QPS: qps, Transport: transport})
				})
			})
		}
	}
}

// A real client waits out Retry-After by itself, and keeps the reply to itself.
func TestAnOverloadedServerIsAskedWhenItSaysAndNamedInTheError(t *testing.T) {
	for _, wait := range []time.Duration{7 * time.Second, 32 * time.Second} {
		overEachClient(t, func(t *testing.T, serve func(http.HandlerFunc) kubernetes.Interface) {
			var mu sync.Mutex
			var times []time.Time
			client := serve(func(w http.ResponseWriter, _ *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				times = append(times, time.Now())
				w.Header().Set("Retry-After", wait.String()[:len(wait.String())-1])
				http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
			})
			_, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Regexp(t, "(?i)too many requests", err.Error())
			mu.Lock()
			defer mu.Unlock()
			require.Greater(t, len(times), 3)
			for i := 1; i < len(times); i++ {
				assert.InDelta(t, wait, times[i].Sub(times[i-1]), float64(time.Second))
			}
		})
	}
}

func TestSilenceAfterAnAnswerIsNeitherOverloadNorCancellation(t *testing.T) {
	overEachClient(t, func(t *testing.T, serve func(http.HandlerFunc) kubernetes.Interface) {
		var creates atomic.Int32
		client := serve(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				http.NotFound(w, r)
				return
			}
			creates.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		})
		_, err := upsert.Objects(t.Context(), client, configMap("a", "1"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.NotContains(t, err.Error(), "429")
		assert.EqualValues(t, 8, creates.Load(), "one every 15 seconds")
	})
}
