package faultytest_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/internal/faultytest"
)

func TestRulesApplyInOrderAndRunOut(t *testing.T) {
	var served atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	defer server.Close()
	var faults faultytest.Faults
	client := &http.Client{Transport: faults.Transport(server.Client().Transport)}
	send := func(ctx context.Context, method, path string) (string, error) {
		request, err := http.NewRequestWithContext(ctx, method, server.URL+path, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return response.Status + "/" + response.Header.Get("Retry-After"), nil
	}
	faults.Add(
		faultytest.Rule{Method: "PUT", Fault: faultytest.Hang()},
		faultytest.Rule{Path: "/a", Times: 1, Fault: faultytest.Refuse()},
		faultytest.Rule{Path: "/a", Times: 1, Fault: faultytest.Status(429, 3)},
		faultytest.Rule{Path: "watch=true", Times: 1, Fault: faultytest.LoseReply()},
	)

	_, err := send(t.Context(), "GET", "/a")
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	status, _ := send(t.Context(), "GET", "/a")
	assert.Equal(t, "429 Too Many Requests/3", status)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = send(ctx, "PUT", "/b")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Zero(t, served.Load())

	_, err = send(t.Context(), "GET", "/a?watch=true")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.EqualValues(t, 1, served.Load(), "the server acts on a request whose reply is lost")

	faults.Clear()
	status, _ = send(t.Context(), "PUT", "/b")
	assert.Equal(t, "200 OK/", status)
	assert.Equal(t, 4, faults.Hits())
	assert.Equal(t, []string{"GET /a", "GET /a", "PUT /b", "GET /a", "PUT /b"}, faults.Requests())
}
