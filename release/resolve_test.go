package release_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, handler http.HandlerFunc) release.ResolveOptions {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return release.ResolveOptions{BaseURL: server.URL, Timeout: time.Minute}
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func TestALabelIsLookedUp(t *testing.T) {
	opts := serve(t, func(w http.ResponseWriter, r *http.Request) {
		answer(map[string]string{"/stable.txt": "v1.38.2\n", "/stable-1.34.txt": "\ufeffv1.34.11\r\n", "/latest-1.txt": "v1.39.0-beta.0"}[r.URL.Path])(w, r)
	})
	for label, want := range map[string]string{"stable": "v1.38.2", " Stable-1.34 ": "v1.34.11", "latest-1": "v1.39.0-beta.0"} {
		assert.True(t, release.IsLabel(label))
		got, err := release.Resolve(t.Context(), label, opts)
		require.NoError(t, err)
		assert.Equal(t, release.Resolution{Version: release.MustParse(want)}, got)
	}
}

func TestOnlyALabelUsesTheNetwork(t *testing.T) {
	opts := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Error("requested", r.URL) })
	got, err := release.Resolve(t.Context(), "1.33.4", opts)
	require.NoError(t, err)
	assert.Equal(t, release.Resolution{Version: release.MustParse("1.33.4")}, got)

	for _, input := range []string{"", "stabel", "stable-1.34/../x", "1.34"} {
		_, err := release.Resolve(t.Context(), input, opts)
		assert.ErrorIs(t, err, release.ErrInvalid, input)
	}
}

func TestAFailedLookUpFallsBackWithinTheMinorAndSaysWhy(t *testing.T) {
	for cause, handler := range map[string]http.HandlerFunc{
		"404 Not Found": http.NotFound,
		"three numbers": answer("<html>Sign in to use this network</html>"),
		"another minor": answer("v1.35.0"),
		"4 MiB": func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, strings.Repeat("v", 1<<16))
			}
		},
	} {
		got, err := release.Resolve(t.Context(), "stable-1.34", serve(t, handler))
		require.NoError(t, err)
		assert.Equal(t, 34, got.Version.Minor())
		assert.ErrorContains(t, got.Fallback, cause)
		assert.ErrorContains(t, got.Fallback, got.Version.String())
	}
}

func TestASilentServerTimesOutToTheNewest(t *testing.T) {
	opts := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	opts.Timeout = 20 * time.Millisecond
	got, err := release.Resolve(t.Context(), "stable", opts)
	require.NoError(t, err)
	assert.Equal(t, release.Newest().Minor(), got.Version.Minor())
	assert.ErrorIs(t, got.Fallback, context.DeadlineExceeded)
}

func TestAFallbackIsNoOlderThanTheReleasesThatAreTested(t *testing.T) {
	opts := serve(t, http.NotFound)
	for _, tested := range releasetest.All() {
		got, err := release.Resolve(t.Context(), fmt.Sprint("stable-1.", tested.Minor()), opts)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, got.Version.Patch(), tested.Patch(), tested.String())
	}
}

func TestEveryKnownMinorHasAFallbackAndNoOtherDoes(t *testing.T) {
	opts := serve(t, http.NotFound)
	for _, v := range []release.Version{release.Oldest(), release.Newest()} {
		got, err := release.Resolve(t.Context(), "stable-"+strings.TrimSuffix(v.String()[1:], ".0"), opts)
		require.NoError(t, err)
		assert.Equal(t, v.Minor(), got.Version.Minor())
	}
	_, err := release.Resolve(t.Context(), "stable-1.99", opts)
	assert.ErrorContains(t, err, "404")
}

func TestCancellingIsAnErrorNotAFallback(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := release.Resolve(ctx, "stable", serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	assert.ErrorIs(t, err, context.Canceled)
}
