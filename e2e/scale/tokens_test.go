//go:build linux

package scale_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

func numberedToken(i int) token.Token {
	return token.MustParse(fmt.Sprintf("%06d.0123456789abcdef", i))
}

func BenchmarkTokens(b *testing.B) {
	w, held := newWorld(b, staticpod.APIServer), 0
	publish := func(b *testing.B) { must(discovery.Publish(b.Context(), w.Client, w.Endpoint, w.CA.Bundle())) }
	// Each run makes the same token anew, so that their number stays.
	fresh := token.Options{Token: token.MustParse("latest.0123456789abcdef")}
	forget := func(b *testing.B) {
		must(token.Delete(b.Context(), w.Client, fresh.Token.ID()))
		_, _, err := upsert.Edit(b.Context(), w.Client.CoreV1().ConfigMaps(discovery.Namespace), discovery.ConfigMapName, func(info *corev1.ConfigMap) error {
			delete(info.Data, discovery.SignaturePrefix+fresh.Token.ID())
			return nil
		})
		require.NoError(b, err)
	}
	atSizes(b, w, []int{10, 1000, 10_000}, func(s *series) {
		w.store(b, "secrets", held, s.size, func(i int) upsert.Object { return must(token.ToSecret(token.Options{Token: numberedToken(i)})) })
		held = s.size
		publish(b)

		s.library("list", func(b *testing.B) { require.Len(b, must(token.List(b.Context(), w.Client)), s.size) }, forget)
		s.library("publish", publish, func(b *testing.B) {
			require.NoError(b, w.Client.CoreV1().ConfigMaps(discovery.Namespace).Delete(b.Context(), discovery.ConfigMapName, metav1.DeleteOptions{}))
		})
		s.library("publish-again", publish)
		s.library("create", func(b *testing.B) { must(token.Create(b.Context(), w.Client, fresh)) }, forget)
		s.library("invite", func(b *testing.B) { must(discovery.Invite(b.Context(), w.Client, fresh)) }, forget)
		s.library("fetch", func(b *testing.B) {
			must(discovery.Fetch(b.Context(), w.Endpoint, numberedToken(s.size-1), discovery.Options{Pins: (&discovery.Cluster{CA: w.CA.Bundle()}).Pins()}))
		})
		s.installer("list", numberedToken(s.size-1).ID(), fixed("token", "list", "--kubeconfig", w.Kubeconfig))
		s.installer("invite", "join", func(b *testing.B) []string {
			forget(b)
			return []string{"token", "create", fresh.Token.Reveal(), "--print-join-command", "--kubeconfig", w.Kubeconfig}
		})
	})
}
