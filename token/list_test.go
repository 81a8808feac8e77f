package token_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/token"
)

// manyTokens serves count tokens in pages. Its snapshot expires once, on the third request.
func manyTokens(tb testing.TB, count int) kubernetes.Interface {
	secrets := make([]corev1.Secret, count)
	for i := range secrets {
		secret, err := token.ToSecret(token.Options{Token: token.MustParse(fmt.Sprintf("%06d.%s", i, secretHalf))})
		require.NoError(tb, err)
		secret.DeepCopyInto(&secrets[i])
	}
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if requests.Add(1) == 3 {
			w.WriteHeader(http.StatusGone)
			fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)
			return
		}
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		if !assert.Equal(tb, 500, limit) {
			limit = count
		}
		page := &corev1.SecretList{Items: secrets[from:min(from+limit, count)]}
		if from+limit < count {
			page.Continue = strconv.Itoa(from + limit)
		}
		assert.NoError(tb, json.NewEncoder(w).Encode(page))
	}))
	tb.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
}

func TestListReadsTenThousandTokensOnceEachThoughItsSnapshotExpires(t *testing.T) {
	infos, err := token.List(t.Context(), manyTokens(t, 10_000))
	require.NoError(t, err)
	require.Len(t, infos, 10_000)
	for i, info := range infos {
		require.Equal(t, fmt.Sprintf("%06d", i), info.Token.ID())
	}
}

func BenchmarkListTenThousand(b *testing.B) {
	client := manyTokens(b, 10_000)
	for b.Loop() {
		_, err := token.List(b.Context(), client)
		require.NoError(b, err)
	}
}
