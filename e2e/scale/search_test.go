//go:build linux

package scale_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// BenchmarkLargeSecrets has Secrets of half a mebibyte, as a large Helm release is.
func BenchmarkLargeSecrets(b *testing.B) {
	w, held := newWorld(b, staticpod.APIServer), 0
	data := map[string][]byte{"release": append(bytes.Repeat([]byte("Filler, "), mebibyte/16), firstEndpoint.URL()...)}
	atSizes(b, w, []int{3, 30, 300}, func(s *series) {
		for ; held < s.size; held++ { // one at a time, for the limit on a transaction's size
			w.store(b, "secrets", held, held+1, func(i int) upsert.Object {
				return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("release-", i)}, Data: data}
			})
		}
		s.library("endpoint-search", func(b *testing.B) {
			require.Greater(b, len(must(repair.MentionQuery{Endpoint: firstEndpoint}.InCluster(b.Context(), w.Client))), s.size)
		})
	})
}
