package discovery_test

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/discovery/discoverytest"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

const secretHalf = "0123456789abcdef"

var sample = token.MustParse("abcdef." + secretHalf)

func newCA(t testing.TB) *pki.CA {
	ca, err := pki.NewCA(pki.CAOptions{Name: "kubernetes", KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	return ca
}

func pinsOf(cas ...*pki.CA) (pins []pki.Pin) {
	for _, ca := range cas {
		pins = append(pins, pki.PinOf(ca.Cert))
	}
	return pins
}

// fetchAtOnce is a Fetch that gives up as soon as it would wait.
func fetchAtOnce(t *testing.T, server endpoint.Endpoint, tok token.Token, opts discovery.Options) (*discovery.Cluster, error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts.OnWait = func(reason error) {
		t.Errorf("waited for: %v", reason)
		cancel()
	}
	return discovery.Fetch(ctx, server, tok, opts)
}

// dialInTurn sends each connection to the next server, whatever its address.
func dialInTurn(servers ...endpoint.Endpoint) endpoint.Dialer {
	var dials atomic.Int32
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		server := servers[min(int(dials.Add(1)), len(servers))-1]
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}
}

// answerFirst has the given handlers answer the first requests, one each.
func answerFirst(handlers ...http.HandlerFunc) func(http.Handler) http.Handler {
	var requests atomic.Int32
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if i := int(requests.Add(1)) - 1; i < len(handlers) && handlers[i] != nil {
				handlers[i](w, r)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

func status(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if len(headers) == 2 {
			w.Header().Set(headers[0], headers[1])
		}
		w.WriteHeader(code)
	}
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for chunk := make([]byte, 1<<16); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func assertNeverSawToken(t *testing.T, server *discoverytest.Server) {
	t.Helper()
	require.NotEmpty(t, server.Requests())
	for _, request := range server.Requests() {
		assert.NotContains(t, request, server.Token.ID())
		assert.NotContains(t, request, "Authorization")
	}
}
